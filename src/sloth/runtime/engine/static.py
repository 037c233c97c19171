"""A static table as a backbone: a text's vector is the mean of its tokens' vectors."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..tokenizer import Joined
from .weights import Weights

STATIC = "static"  # the model type in model.json
STATIC_TABLE = "backbone.embeddings"

SPECIAL_TOKENS = 2  # one before a text and one after it, whose vectors count as zero
BATCH_TOKENS = 512  # few enough that their vectors stay in a core's cache until they are summed


class StaticBackbone:
    """A backbone that is only a table with one vector for each token.

    Args:
        architecture: The table's config, as model.json has it.
        weights: The model's arrays.

    Attributes:
        width: The size of a pooled vector.

    Raises:
        SlothError: If the table is missing or has the wrong shape.
    """

    def __init__(self, architecture: Mapping[str, Any], weights: Weights) -> None:
        self.width: int = architecture["hidden_size"]
        self._table = weights.matrix(STATIC_TABLE, architecture["vocab_size"], self.width)

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, giving [sequences, width]."""
        return self.pool_texts([sequence.ids[1:-1] for sequence in sequences])

    def pool_texts(self, texts: Sequence[np.ndarray]) -> np.ndarray:
        """Encode texts whose token ids have no special tokens around them, giving [texts, width]."""
        vectors = np.empty((len(texts), self.width), dtype=np.float32)
        # Texts of one length make a rectangle, which NumPy sums several times faster than ragged rows.
        indices_by_length = defaultdict(list)
        for index, length in enumerate(map(len, texts)):
            indices_by_length[length].append(index)

        for length, indices in indices_by_length.items():
            ids = np.concatenate([texts[index] for index in indices]).reshape(len(indices), length)
            token_weights = np.full(length, 1 / (length + SPECIAL_TOKENS), np.float32)
            batch_size = BATCH_TOKENS // (length + 1) + 1
            for start in range(0, len(indices), batch_size):
                batch = slice(start, start + batch_size)
                vectors[indices[batch]] = token_weights @ self._table.take(ids[batch])
        return vectors
