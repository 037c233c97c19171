"""Selective prediction: how accuracy rises when the model declines to answer its least confident rows."""

from typing import Any, NamedTuple

import numpy as np

TARGET_ACCURACIES = (0.95, 0.99)
REPORTED_COVERAGES = (1.0, 0.9, 0.75, 0.5, 0.25)


class Curve(NamedTuple):
    """Accuracy against coverage, with a point for each distinct confidence from the highest down.

    Attributes:
        confidence: The lowest confidence that is answered at each point.
        answered: The number of rows with at least that confidence.
        accuracy: The accuracy on those rows.
    """

    confidence: np.ndarray
    answered: np.ndarray
    accuracy: np.ndarray

    @classmethod
    def of(cls, confidence: np.ndarray, is_right: np.ndarray) -> "Curve":
        """Build the curve of a model's answers.

        Args:
            confidence: The model's confidence in each answer.
            is_right: Whether each answer is right.
        """
        negated, point_of_row, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
        answered = counts.cumsum()
        right = np.bincount(point_of_row, is_right).cumsum()
        return cls(-negated, answered, right / answered)

    def point(self, index: int) -> dict[str, float]:
        """Return the `min_confidence`, `coverage` and `accuracy` of the point at an index."""
        return {
            "min_confidence": float(self.confidence[index]),
            "coverage": float(self.answered[index] / self.answered[-1]),
            "accuracy": float(self.accuracy[index]),
        }

    def reaching(self, target: float) -> dict[str, float] | None:
        """Return the point of widest coverage whose accuracy is at least `target`, or None if none is."""
        min_rows = round(1 / (1 - target))  # fewer rows than allow for one mistake prove nothing
        (indices,) = np.nonzero((self.accuracy >= target) & (self.answered >= min_rows))
        if len(indices) == 0:
            return None
        return self.point(int(indices[-1]))

    def at(self, min_confidence: float) -> dict[str, float | None]:
        """Return the coverage and accuracy when only rows with at least this confidence are answered."""
        points = int(np.count_nonzero(self.confidence >= min_confidence))
        if points == 0:
            return {"coverage": 0.0, "accuracy": None, "min_confidence": min_confidence}
        return {**self.point(points - 1), "min_confidence": min_confidence}

    def summary(self) -> dict[str, Any]:
        """Return the few points that metrics.json stores: some coverages, and the target accuracies."""
        indices = self.answered.searchsorted(np.multiply(REPORTED_COVERAGES, self.answered[-1]))
        return {
            "curve": [self.point(index) for index in dict.fromkeys(indices)],
            "for_accuracy": {f"{target:g}": self.reaching(target) for target in TARGET_ACCURACIES},
        }
