"""A score on any scale."""

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, ClassVar

from sloth.data.labels.classes import check_varies, nothing_to_learn
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.numbers import read_scores
from sloth.data.scores import Scores
from sloth.data.tables import count_of
from sloth.errors import SlothError
from sloth.models.tasks.late import F, Tensor, measures, torch
from sloth.models.tasks.task import TOP_SCORE, Task
from sloth.runtime.calibration import UNCALIBRATED, Calibration, Threshold
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec

MAX_BANDS = 10  # of scores, for a split to keep even
# As shares of the scale: how far apart two labels of one row conflict, and an estimate speaks against one.
CONFLICTING, FAR_OFF = 0.2, 0.25


class Regression(Task):
    metric_names: tuple[str, ...] = ("pearson", "spearman")
    start_bias = TOP_SCORE / 2
    siamese_join = "cosine"
    problem_type: ClassVar[str | None] = "regression"
    decoding_code = "outputs[:, 0]"
    size = 1

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.unit = (spec.high - spec.low) / TOP_SCORE

    @classmethod
    def pose(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        check_varies(column)
        scores = sorted(set(read_scores(column).values()))
        if len(scores) < 2:
            raise nothing_to_learn(column, scores)
        return replace(spec, low=scores[0], high=scores[-1])

    def read_column(self, column: LabelColumn) -> list[Label | None]:
        low, high = self.spec.low, self.spec.high
        scores = read_scores(column, (low, high))
        outside = sum(rows for text, rows in column.counts.items() if not low <= scores[text] <= high)
        if self.spec.activation != "identity" and 2 * outside > column.counts.total():
            column.table.doubt(
                f"found {count_of(outside, 'score')} outside the model's scale of {low:g} to {high:g}"
            )
        return list(map(scores.get, column.texts))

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

    def conflict(self, labels: Sequence[Any]) -> bool:
        return max(labels) - min(labels) > CONFLICTING * (self.spec.high - self.spec.low)

    def summary(self) -> str:
        return f"{self.spec.kind} ({self.spec.low:g} to {self.spec.high:g})"

    def strata(self, labels: Sequence[Any], dev_fraction: float) -> Sequence[Hashable]:
        """Which of some equally full bands each score is in."""
        ranked = sorted(labels)
        bands = max(2, min(MAX_BANDS, int(len(labels) * dev_fraction)))
        # No edge may be higher, or scores that are mostly the highest one would all fall in one band.
        below_top = ranked[max(0, bisect_left(ranked, ranked[-1]) - 1)]
        edges = [min(ranked[len(ranked) * band // bands - 1], below_top) for band in range(1, bands)]
        return [bisect_left(edges, score) for score in labels]

    def truth(self, labels: Sequence[Label]) -> Tensor:
        return torch.tensor(labels, dtype=torch.float64)

    def targets(self, labels: Sequence[Label]) -> Tensor:
        return self._to_our_scale(self.truth(labels)).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(self._scores(outputs)[:, 0], targets)

    def for_criterion(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self._scores(outputs)[:, 0], targets

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        return F.mse_loss(self._scores(outputs), self._scores(others))

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        return F.mse_loss(self._scores(outputs), self._to_our_scale(estimates))

    def estimate(self, outputs: Tensor, calibration: Calibration = UNCALIBRATED) -> Tensor:
        scores = self._scores(outputs.double())
        return self.spec.low + self.unit * (scores if self.spec.activation else scores.clamp(0, TOP_SCORE))

    def choose(self, estimates: Tensor, threshold: Threshold = 0.5) -> Tensor:
        return estimates[:, 0]

    def name(self, choices: Tensor) -> list[Label]:
        return choices.tolist()

    def figures(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        from scipy.stats import rankdata  # torchmetrics ranks in fp32

        truth = self.truth(labels)
        guess, gold = self._to_our_scale(choices), self._to_our_scale(truth)
        both_vary = guess.max() - guess.min() > 1e-5 and gold.max() > gold.min()
        correlations = {
            name: measures.pearson_corrcoef(*map(of, (guess, gold))).item() if both_vary else None
            for name, of in (("pearson", _standardised), ("spearman", lambda x: torch.tensor(rankdata(x))))
        }
        if self.spec.activation == "identity":  # the labels may be on any other scale
            return correlations
        return correlations | {"mse": measures.mean_squared_error(choices.contiguous(), truth).item()}

    def disagreement(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        return (self._to_our_scale(estimates[:, 0]) - self.targets(labels)).abs() / TOP_SCORE - FAR_OFF

    @classmethod
    def adopt(
        cls, spec: TaskSpec, layer: Tensor, labels: list[str], is_regression: bool
    ) -> tuple[TaskSpec, Tensor] | None:
        if len(layer) > 1 or spec.activation or cls.has_queries:  # which have no scale to map it to
            return super().adopt(spec, layer, labels, is_regression)
        if not is_regression:
            return replace(spec, activation="sigmoid"), layer
        shifted = torch.cat([layer[:, :-1], layer[:, -1:] - spec.low], dim=1)
        return spec, shifted * (TOP_SCORE / (spec.high - spec.low))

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


def _standardised(scores: Tensor) -> Tensor:
    """torchmetrics gives up on a small variance."""
    return (scores - scores.mean()) / scores.std()
