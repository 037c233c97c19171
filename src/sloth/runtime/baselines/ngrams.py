"""A linear model on the TF-IDF of word and character n-grams. They are hashed, so it stores no text."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..rows import Texts
from ..task_spec import TaskSpec
from ..tokenizer import characters_in, in_chunks
from .baseline import Baseline
from .hashing import NgramCounts, count_ngrams

MAX_CHARACTERS = 100_000  # that are read of a text
COSINE_SCALE = 3.0  # a pair's cosine says more than any one n-gram, so it is penalised less


class SparseBlock(NamedTuple):
    """Some columns of a sparse matrix, with the entries sorted by row and then by column."""

    rows: np.ndarray
    columns: np.ndarray
    values: np.ndarray
    width: int


class SparseFeatures(NamedTuple):
    """A sparse matrix in the compressed sparse row format, as SciPy has it."""

    values: np.ndarray
    columns: np.ndarray
    row_offsets: np.ndarray  # where each row's entries start, and then their number
    width: int


class Ngrams(Baseline):
    """A linear model on n-grams. For a pair with vectors u and v, it reads |u − v|, u × v and their cosine.

    Its arrays are:

    - `KIND` and `KIND_idf`: the sorted buckets that it knows of each kind of n-gram, and their inverse
      document frequencies.
    - `weight`: [features, outputs], and `bias`: [outputs].
    """

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        weight = self.arrays["weight"]
        products = []
        for chunk in in_chunks(rows, characters_in):
            values, columns, row_offsets, _ = self.features(count_row_ngrams(self.task, chunk), len(chunk))
            for start, end in pairwise(row_offsets.tolist()):
                products.append(values[start:end] @ weight.take(columns[start:end], axis=0))
        return np.array(products, np.float32).reshape(len(rows), weight.shape[1]) + self.arrays["bias"]

    def features(self, counts: Mapping[str, NgramCounts], row_count: int) -> SparseFeatures:
        """Compute the features that the linear model reads.

        Args:
            counts: The result of `count_row_ngrams`.
            row_count: The number of rows that were counted.

        Returns:
            The float32 features of each row.
        """
        blocks = []
        for kind, kind_counts in counts.items():
            vectors = _tf_idf(kind_counts, self.arrays[kind], self.arrays[f"{kind}_idf"])
            if self.task.is_pair:
                blocks += _compare_pairs(vectors, row_count)
            else:
                blocks.append(vectors)
        return _side_by_side(blocks, row_count)


def count_row_ngrams(task: TaskSpec, rows: Sequence[Texts]) -> dict[str, NgramCounts]:
    """Count each kind of n-gram in the rows' texts and text fields. A pair is two consecutive texts."""
    return count_ngrams([text[:MAX_CHARACTERS] for row in rows for text in task.full_texts(row)])


def _tf_idf(counts: NgramCounts, known_buckets: np.ndarray, idf: np.ndarray) -> SparseBlock:
    """Weigh each text's known n-grams by sublinear TF-IDF, and scale its vector to length 1."""
    columns = known_buckets.searchsorted(counts.buckets)
    is_known = columns < len(known_buckets)
    is_known[is_known] = known_buckets[columns[is_known]] == counts.buckets[is_known]
    texts = counts.texts[is_known]
    columns = columns[is_known]

    values = (1 + np.log(counts.counts[is_known].astype(np.float32))) * idf[columns]
    lengths = np.sqrt(np.bincount(texts, values**2))
    return SparseBlock(texts, columns, values / lengths[texts], len(known_buckets))


def _compare_pairs(vectors: SparseBlock, pair_count: int) -> list[SparseBlock]:
    """Compute |u − v|, u × v and the scaled cosine of each two consecutive rows, u and v."""
    pairs, sides = np.divmod(vectors.rows, 2)
    stride = max(vectors.width, 1)
    cells, cell_indices = np.unique(pairs * stride + vectors.columns, return_inverse=True)
    rows, columns = np.divmod(cells, stride)

    aligned = np.zeros((2, len(cells)))  # each side's value in every cell that either side has
    aligned[sides, cell_indices] = vectors.values
    u, v = aligned
    cosines = np.bincount(rows, u * v, minlength=pair_count)
    return [
        SparseBlock(rows, columns, np.abs(u - v), vectors.width),
        SparseBlock(rows, columns, u * v, vectors.width),
        SparseBlock(np.arange(pair_count), np.zeros(pair_count, np.int64), COSINE_SCALE * cosines, 1),
    ]


def _side_by_side(blocks: Sequence[SparseBlock], row_count: int) -> SparseFeatures:
    """Stack blocks horizontally, leaving out their zeros."""
    width = 0
    shifted_columns = []
    for block in blocks:
        shifted_columns.append(block.columns + width)
        width += block.width
    columns = np.concatenate(shifted_columns)
    rows = np.concatenate([block.rows for block in blocks])
    values = np.concatenate([block.values for block in blocks], dtype=np.float32)

    order = np.argsort(rows, kind="stable")
    order = order[values[order] != 0]
    row_offsets = rows[order].searchsorted(np.arange(row_count + 1))
    return SparseFeatures(values[order], columns[order], row_offsets, width)
