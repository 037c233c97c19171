"""A score on any scale."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.examples import Label, TaskSpec
from sloth.data.scores import UNCALIBRATED, Calibration, Scores, Threshold
from sloth.errors import SlothError
from sloth.tasks.task import TOP_SCORE, Task

FAR_OFF = 0.25  # of the scale


class Regression(Task):
    metric_names: tuple[str, ...] = ("pearson", "spearman")
    start_bias = TOP_SCORE / 2
    siamese_join = "cosine"
    problem_type = "regression"
    decoding_code = "outputs[:, 0]"
    size = 1

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.unit = (spec.high - spec.low) / TOP_SCORE

    def read_label(self, label: Any) -> Label:
        low, high = self.spec.low, self.spec.high
        slack = 1e-6 * (high - low)  # for scores that were float32
        if not (
            isinstance(label, int | float) and math.isfinite(label) and low - slack <= label <= high + slack
        ):
            raise SlothError(
                f"The label {label!r} is not a score from {low:g} to {high:g}, "
                f"the low and high of {self.spec.name}."
            )
        return label

    def targets(self, labels: Sequence[Label]) -> Tensor:
        return self._to_our_scale(torch.tensor(labels, dtype=torch.float64)).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(self._scores(outputs)[:, 0], targets)

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        return F.mse_loss(self._scores(outputs), self._scores(others))

    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        return F.mse_loss(self._scores(outputs), self._to_our_scale(estimates))

    def estimate(self, outputs: Tensor, calibration: Calibration = UNCALIBRATED) -> Tensor:
        scores = self._scores(outputs.double())
        return self.spec.low + self.unit * (scores if self.spec.activation else scores.clamp(0, TOP_SCORE))

    def choose(self, estimates: Tensor, threshold: Threshold = 0.5) -> Tensor:
        return estimates[:, 0]

    def name(self, choices: Tensor) -> list[Label]:
        return choices.tolist()

    def figures(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        from scipy.stats import pearsonr, spearmanr

        truth = torch.tensor(labels, dtype=torch.float64)
        guess, gold = self._to_our_scale(choices), self._to_our_scale(truth)
        both_vary = guess.max() - guess.min() > 1e-5 and gold.max() > gold.min()
        correlations = {
            name: float(correlation(guess.numpy(), gold.numpy()).statistic) if both_vary else None
            for name, correlation in (("pearson", pearsonr), ("spearman", spearmanr))
        }
        if self.spec.activation == "identity":  # the labels may be on any other scale
            return correlations
        return correlations | {"mse": F.mse_loss(choices, truth).item()}

    def disagreement(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        return (self._to_our_scale(estimates[:, 0]) - self.targets(labels)).abs() / TOP_SCORE - FAR_OFF

    def fold(self, weight: Tensor, bias: Tensor, calibration: Calibration) -> tuple[Tensor, Tensor]:
        if self.spec.activation == "sigmoid":  # the scale comes after it
            return weight, bias
        return self.unit * weight, self.unit * bias + self.spec.low

    def about(self, threshold: Threshold) -> dict[str, Any]:
        return {"low": self.spec.low, "high": self.spec.high, "activation": self.spec.activation}

    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        return f"a score from {self.spec.low:g} to {self.spec.high:g}"

    def _scores(self, outputs: Tensor) -> Tensor:
        return TOP_SCORE * outputs.sigmoid() if self.spec.activation == "sigmoid" else outputs

    def _to_our_scale(self, scores: Tensor) -> Tensor:
        return (scores - self.spec.low) / self.unit
