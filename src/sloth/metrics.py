"""Metrics that torchmetrics lacks, for `+metrics.NAME._target_`."""

from typing import Literal

import torch
from torch import Tensor
from torchmetrics.classification import BinaryStatScores


class WithinTolerance(BinaryStatScores):
    """Chin et al.'s precision, recall or F1 of scores. The upper half of the scale is the positive class.

    A prediction within `tolerance` of its label, as a share of the scale, counts as on the label's side.
    """

    higher_is_better = True

    def __init__(
        self, figure: Literal["precision", "recall", "f1"], low: float, high: float, tolerance: float = 0.2
    ) -> None:
        super().__init__()
        self.on_false_alarms = {"precision": 1.0, "recall": 0.0, "f1": 0.5}[figure]
        self.middle, self.reach = (low + high) / 2, tolerance * (high - low)

    def update(self, preds: Tensor, target: Tensor) -> None:
        forgiven = torch.where((preds - target).abs() <= self.reach, target, preds)
        super().update(forgiven >= self.middle, target >= self.middle)

    def compute(self) -> Tensor:
        hits, false_alarms, _, misses, _ = super().compute().double()
        return hits / (hits + misses.lerp(false_alarms, self.on_false_alarms)).clamp(min=0.5)
