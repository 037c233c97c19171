"""Measuring drift: how unlike the training rows new rows are, in their words and in each other column."""

import math
import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Base64Bytes, BaseModel

from .rows import RowWithFeatures, Texts, Value, cells_of
from .schema import category_key
from .words import words

BUCKETS = 4096  # so few that each stands for countless words
CHECKED_CHARACTERS = 500  # from the start of a text
SUMMARISED = 5000  # the most training rows that are counted
COMPARED = 200  # the most new rows whose words are counted
FEWEST_ROWS = 10
LIMIT = 0.08  # a data set's own test split has up to 0.05, and another subject 0.09 or more
QUANTILES = np.linspace(0.05, 0.95, 19)  # of a number column
MOST_CATEGORIES = 64
CHANCE_GAP = 1.95  # the Kolmogorov-Smirnov test's critical value at one in a thousand


class Drift(NamedTuple):
    """How unlike the training data some rows are.

    Attributes:
        distance: From 0 to 1.
        is_large: Whether that is more than the number of rows explains.
        column: The column that has moved, or None for the words of the texts.
    """

    distance: float
    is_large: bool
    column: str | None = None

    def __str__(self) -> str:
        if self.column is not None:
            return (
                f"These rows are unlike the model's training data: the column {self.column} has a drift of "
                f"{self.distance:.2f}, where up to {LIMIT} is usual. Check its units, its spelling "
                "and its empty cells, and score the model on some such rows."
            )
        return (
            f"These rows are unlike the model's training data: their words have a drift of "
            f"{self.distance:.2f}, where up to {LIMIT} is usual. Score it on some such rows."
        )


def for_drift(row: Texts) -> Texts:
    """Truncate a row's texts to the part that drift detection reads, so that many rows fit in memory.

    Args:
        row: A model's input.

    Returns:
        The row, with only the start of each text.
    """
    cells = dict(cells_of(row))
    for name, value in cells.items():
        if isinstance(value, str):
            cells[name] = value[:CHECKED_CHARACTERS]
    return RowWithFeatures.of([text[:CHECKED_CHARACTERS] for text in row], cells)


class ColumnShares(BaseModel):
    """How the filled cells of one column were distributed in the training rows.

    Attributes:
        rows: How many cells were counted.
        quantiles: Of a number column, rounded so that they are nobody's exact amount.
        categories: Of a category column, the hashes of the commonest categories.
        shares: The share of cells up to each quantile; or in each category, and then in none of them.
    """

    rows: int
    quantiles: list[float] = []
    categories: list[int] = []
    shares: list[float] = []

    @classmethod
    def of(cls, values: Sequence[Value]) -> Self:
        """Summarise a column.

        Args:
            values: Its filled cells, as the schema has parsed them. There must be at least one.

        Returns:
            The summary.
        """
        summary = cls(rows=len(values))
        if isinstance(values[0], float):
            quantiles = np.quantile(np.array(values), QUANTILES)
            summary.quantiles = sorted({float(f"{quantile:.4g}") for quantile in quantiles})
        else:
            commonest = Counter(map(_category_hash, values)).most_common(MOST_CATEGORIES)
            summary.categories = [category for category, _ in commonest]
        summary.shares = summary._shares_of(values).round(4).tolist()
        return summary

    def distance(self, values: Sequence[Value]) -> float:
        """Compare new cells with the training ones.

        Args:
            values: The filled cells of the new rows.

        Returns:
            The largest gap between a share of theirs and that in training, less what chance explains.
        """
        if min(len(values), self.rows) < FEWEST_ROWS:
            return 0.0
        gap = float(np.abs(self._shares_of(values) - self.shares).max())
        return max(gap - _chance_gap(self.rows, len(values)), 0.0)

    def _shares_of(self, values: Sequence[Value]) -> np.ndarray:
        if self.quantiles:
            numbers = np.sort([value for value in values if isinstance(value, float)])
            return np.searchsorted(numbers, self.quantiles, side="right") / len(values)
        counts = Counter(map(_category_hash, values))
        known = [counts[category] for category in self.categories]
        return np.array([*known, len(values) - sum(known)]) / len(values)


def _chance_gap(first_count: int, second_count: int) -> float:
    """Compute how far the shares of two samples of these sizes may differ by chance."""
    return CHANCE_GAP * math.sqrt(1 / first_count + 1 / second_count)


def _category_hash(category: Value) -> int:
    return zlib.crc32(category_key(str(category)[:CHECKED_CHARACTERS]).encode())


class WordCounts(BaseModel):
    """How many training rows have a word of each hash bucket. It keeps no word, no order and no row.

    Attributes:
        rows: How many rows were counted.
        counts: One 16-bit count for each bucket.
        columns: The distribution of each category and number column of those rows.
    """

    rows: int
    counts: Base64Bytes
    columns: dict[str, ColumnShares] = {}

    @classmethod
    def of(cls, rows: Sequence[Texts], columns: Sequence[str] = ()) -> Self:
        """Summarise a task's training rows.

        Args:
            rows: The rows. Of many, an even spread is counted.
            columns: The category and number columns that the model reads.

        Returns:
            The summary.
        """
        sample = _even_spread(rows, SUMMARISED)
        shares = {}
        for name in columns:
            values = _filled_cells(sample, name)
            if values:
                shares[name] = ColumnShares.of(values)
        counts = _count_words(sample).astype("<u2").tobytes()
        return cls.model_construct(rows=len(sample), counts=counts, columns=shares)

    def drift(self, rows: Sequence[Texts]) -> Drift | None:
        """Compare new rows with the training rows.

        Args:
            rows: The new rows.

        Returns:
            The largest drift, whether of the words or of a column. None if the rows are too few.
        """
        if min(len(rows), self.rows) < FEWEST_ROWS:
            return None
        drifts = [self._drift_of_words(_even_spread(rows, COMPARED))]
        sample = _even_spread(rows, SUMMARISED)
        for name, shares in self.columns.items():
            filled = _filled_cells(sample, name)
            # The share of filled cells has fallen by this much, beyond what chance explains.
            emptied = (
                shares.rows / self.rows - len(filled) / len(sample) - _chance_gap(self.rows, len(sample))
            )
            distance = max(shares.distance(filled), emptied)
            drifts.append(Drift(distance, distance > LIMIT, name))
        return max(drifts, key=lambda drift: (drift.is_large, drift.distance))

    def _drift_of_words(self, rows: Sequence[Texts]) -> Drift:
        """Compute the cosine distance between the two sets of word counts, with common words weighed down."""
        trained = np.frombuffer(self.counts, "<u2").astype(float)
        new = _count_words(rows)
        weights = 1 / (trained / max(trained.sum(), 1) + new / max(new.sum(), 1) + 8 / BUCKETS)

        def squared_length(counts: np.ndarray, size: int) -> float:
            # No row is paired with itself, so that few rows do not seem further off than many.
            return weights @ (counts * (counts - 1)) / (size * (size - 1))

        lengths = math.sqrt(squared_length(trained, self.rows) * squared_length(new, len(rows)))
        cosine = weights @ (trained * new) / (self.rows * len(rows)) / max(lengths, 1e-9)
        distance = float(np.clip(1 - cosine, 0, 1))
        return Drift(distance, distance > LIMIT + 2 / self.rows + 2 / len(rows))


def _even_spread(rows: Sequence[Texts], most: int) -> list[Texts]:
    indices = np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)
    return [rows[index] for index in indices.tolist()]


def _filled_cells(rows: Sequence[Texts], name: str) -> list[Value]:
    return [cells[name] for cells in map(cells_of, rows) if name in cells]


def _count_words(rows: Sequence[Texts]) -> np.ndarray:
    buckets: list[int] = []
    for row in rows:
        buckets += {
            zlib.crc32(word.encode()) % BUCKETS for text in row for word in words(text[:CHECKED_CHARACTERS])
        }
    return np.bincount(np.array(buckets, dtype=int), minlength=BUCKETS).astype(float)
