"""Metrics that torchmetrics lacks, for `+metrics.NAME._target_`."""

from typing import Literal

import torch
from torch import Tensor
from torchmetrics.classification import BinaryStatScores


class WithinTolerance(BinaryStatScores):
    """Chin et al.'s precision, recall or F1 for scores, in which the scale's upper half is positive.

    A prediction that is close to its label counts as being on the label's side of the middle.

    Args:
        figure: Which of the three to compute.
        low: The lowest score of the scale.
        high: The highest score of the scale.
        tolerance: How close a prediction must be to its label, as a share of the scale.
    """

    higher_is_better = True

    def __init__(
        self, figure: Literal["precision", "recall", "f1"], low: float, high: float, tolerance: float = 0.2
    ) -> None:
        super().__init__()
        # All three are TP / (TP + errors), and differ in which errors they count.
        self.false_positive_weight = {"precision": 1.0, "recall": 0.0, "f1": 0.5}[figure]
        self.middle = (low + high) / 2
        self.max_error = tolerance * (high - low)

    def update(self, preds: Tensor, target: Tensor) -> None:
        """Count a batch of predicted scores `preds` against the true scores `target`."""
        forgiven = torch.where((preds - target).abs() <= self.max_error, target, preds)
        super().update(forgiven >= self.middle, target >= self.middle)

    def compute(self) -> Tensor:
        """Return the figure over all rows so far, or 0 if it is undefined."""
        true_positives, false_positives, _, false_negatives, _ = super().compute().double()
        errors = false_negatives.lerp(false_positives, self.false_positive_weight)
        return true_positives / (true_positives + errors).clamp(min=0.5)
