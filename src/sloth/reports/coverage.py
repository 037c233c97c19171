"""Declining to answer: how accuracy rises as the least confident rows are left out."""

from typing import Any, NamedTuple

import numpy as np

TARGETS = (0.95, 0.99)
SHARES = (1.0, 0.9, 0.75, 0.5, 0.25)


class Curve(NamedTuple):
    """A point for each distinct confidence, from the highest: all rows at or above it are answered."""

    confidence: np.ndarray
    answered: np.ndarray
    accuracy: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, is_right: np.ndarray) -> "Curve":
        values, places, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
        return cls(-values, counts.cumsum(), np.bincount(places, is_right).cumsum() / counts.cumsum())

    def point(self, place: int) -> dict[str, float]:
        return {
            "min_confidence": float(self.confidence[place]),
            "coverage": float(self.answered[place] / self.answered[-1]),
            "accuracy": float(self.accuracy[place]),
        }

    def reaching(self, target: float) -> dict[str, float] | None:
        """The widest coverage that is so accurate. Fewer rows than allow one mistake prove nothing."""
        (places,) = np.nonzero((self.accuracy >= target) & (self.answered >= round(1 / (1 - target))))
        return self.point(int(places[-1])) if len(places) else None

    def at(self, min_confidence: float) -> dict[str, float | None]:
        count = int(np.count_nonzero(self.confidence >= min_confidence))
        found = self.point(count - 1) if count else {"coverage": 0.0, "accuracy": None}
        return {**found, "min_confidence": min_confidence}

    def summary(self) -> dict[str, Any]:
        places = dict.fromkeys(self.answered.searchsorted(np.multiply(SHARES, self.answered[-1])))
        return {
            "curve": [self.point(place) for place in places],
            "for_accuracy": {f"{target:g}": self.reaching(target) for target in TARGETS},
        }
