"""Whether rows are like a model's training rows, by how often they have each word."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from pydantic import Base64Bytes, BaseModel

from sloth.runtime.rows import Texts
from sloth.runtime.words import words

BUCKETS = 4096  # so few that each stands for countless words
LOOKED_AT = 500  # characters of a text
SUMMARISED, COMPARED, FEWEST_ROWS = 5000, 200, 10
LIMIT = 0.08  # a data set's own test split has up to 0.05, and another subject 0.09 or more


class Drift(NamedTuple):
    distance: float  # from 0 to 1
    is_large: bool

    def __str__(self) -> str:
        return (
            f"These rows are unlike the model's training data: their words have a drift of "
            f"{self.distance:.2f}, where up to {LIMIT} is usual. Score it on some such rows."
        )


class WordCounts(BaseModel):
    """How many rows have a word of each bucket. It keeps no word, no order and no row."""

    rows: int
    counts: Base64Bytes

    @classmethod
    def of(cls, rows: Sequence[Texts]) -> Self:
        count, counts = _counted(rows, SUMMARISED)
        return cls.model_construct(rows=count, counts=counts.astype("<u2").tobytes())

    def drift(self, rows: Sequence[Texts]) -> Drift | None:
        """One less the cosine of the two, with common words weighed down. None for too few rows."""
        if min(len(rows), self.rows) < FEWEST_ROWS:
            return None
        (n, ours), (m, theirs) = (
            (self.rows, np.frombuffer(self.counts, "<u2").astype(float)),
            _counted(rows, COMPARED),
        )
        weights = 1 / (ours / max(ours.sum(), 1) + theirs / max(theirs.sum(), 1) + 8 / BUCKETS)
        # No row is paired with itself, so that few rows do not seem further off than many.
        lengths = (
            weights @ (own * (own - 1)) / (size * (size - 1)) for size, own in ((n, ours), (m, theirs))
        )
        cosine = weights @ (ours * theirs) / (n * m) / max(np.sqrt(np.prod(list(lengths))), 1e-9)
        distance = float(np.clip(1 - cosine, 0, 1))
        return Drift(distance, distance > LIMIT + 2 / n + 2 / m)


def _counted(rows: Sequence[Texts], most: int) -> tuple[int, np.ndarray]:
    counts, places = np.zeros(BUCKETS), np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)
    for row in map(rows.__getitem__, places.tolist()):
        counts[[zlib.crc32(word.encode()) % BUCKETS for text in row for word in words(text[:LOOKED_AT])]] += 1
    return len(places), counts
