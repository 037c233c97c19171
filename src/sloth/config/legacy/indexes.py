"""Search indexes of format 1, which do not record the config of the model that wrote them."""

from collections.abc import Callable, Sequence

import numpy as np

PROBE_COUNT = 8
PROBE_TOLERANCE = 2e-6


def is_from_this_model(
    texts: Sequence[str], vectors: np.ndarray, rows: np.ndarray, embed: Callable[[list[str]], np.ndarray]
) -> bool:
    """Tell whether a model wrote an index, by encoding a few of its documents again.

    Args:
        texts: The documents of the corpus.
        vectors: The index's vectors.
        rows: Each document's row in `vectors`, or -1 if it is not there.
        embed: The model's way of turning documents into vectors.
    """
    present = np.flatnonzero(rows >= 0).tolist()
    probes = present[:: len(present) // PROBE_COUNT + 1]
    if present:
        longest = max(present, key=lambda index: len(texts[index]))
        probes.append(longest)  # which shows a change of max_length
    fresh_vectors = embed([texts[index] for index in probes])
    return np.allclose(fresh_vectors, vectors[rows[probes]], rtol=0, atol=PROBE_TOLERANCE)
