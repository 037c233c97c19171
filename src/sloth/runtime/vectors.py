"""Arithmetic on sentence vectors, and a cache for them."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Sequence

import numpy as np

from .tokenizer import TokenRow

CACHED_VECTORS = 20_000
SHORTEST_LENGTH = 1e-12  # as in torch's `normalize`, so that a vector of zeros stays one
NORMS = {"euclidean": 2, "manhattan": 1}  # the order of the norm behind each distance

SequenceKey = tuple[bytes, ...]


def normalized(vectors: np.ndarray) -> np.ndarray:
    """Scale each row of [vectors, width] to length 1."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(lengths, SHORTEST_LENGTH)[:, None]


def compare_pairs(similarity: str, vectors: np.ndarray) -> np.ndarray:
    """Compute the similarity within each pair of consecutive vectors. A distance is negated.

    Args:
        similarity: "cosine", "dot", "euclidean" or "manhattan". For a cosine, pass normalised vectors.
        vectors: [2 * pairs, width].

    Returns:
        The similarities, as [pairs, 1].
    """
    first = vectors[0::2]
    second = vectors[1::2]
    if similarity in NORMS:
        return -np.linalg.norm(first - second, NORMS[similarity], axis=1, keepdims=True)
    return (first * second).sum(axis=1, keepdims=True)


def mean_of_windows(vectors: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Average the vectors of each text's windows.

    Args:
        vectors: [windows, width].
        offsets: Where each text's windows start, and then their total, as `Tokenizer.windows` gives them.

    Returns:
        [texts, width].
    """
    counts = np.diff(offsets)
    if len(counts) == len(vectors):  # no text was split
        return vectors
    return np.add.reduceat(vectors, offsets[:-1]) / counts[:, None].astype(vectors.dtype)


def sequence_key(sequence: TokenRow) -> SequenceKey:
    """Return a hashable value that is equal for sequences with the same tokens."""
    return tuple([token_ids.tobytes() for token_ids in sequence])


class VectorCache:
    """The vectors of the sequences that were encoded most recently. Threads can share it."""

    def __init__(self) -> None:
        self._vectors: OrderedDict[SequenceKey, np.ndarray] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._vectors)

    def clear(self) -> None:
        """Forget every vector."""
        with self._lock:
            self._vectors.clear()

    def encode(
        self, sequences: Sequence[TokenRow], encode: Callable[[list[TokenRow]], np.ndarray], remember: bool
    ) -> np.ndarray:
        """Encode sequences, reusing cached vectors and encoding a repeated sequence once.

        Args:
            sequences: At least one sequence.
            encode: Computes the vectors of the sequences that are not in the cache.
            remember: Whether to keep these sequences' vectors for later calls.

        Returns:
            A new array of [sequences, width].
        """
        keys = list(map(sequence_key, sequences))
        with self._lock:
            vectors = {key: self._vectors.pop(key) for key in keys if key in self._vectors}
        missing = {key: sequence for key, sequence in zip(keys, sequences, strict=True) if key not in vectors}
        if missing:
            encoded = encode(list(missing.values()))
            # Each row is copied, because a view would keep its whole batch alive.
            vectors.update(zip(missing, map(np.ndarray.copy, encoded), strict=True))

        if remember:
            with self._lock:
                self._vectors.update(vectors)
                while len(self._vectors) > CACHED_VECTORS:
                    self._vectors.popitem(last=False)
        return np.array([vectors[key] for key in keys])
