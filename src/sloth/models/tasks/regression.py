"""Learning a score on any scale."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from sloth.data.metrics import pearson_scorer, spearman_scorer, unweighted
from sloth.data.scores import Scores
from sloth.models.tasks.task import Task
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec

DISAGREEMENT_GAP = 0.25  # an estimate speaks against a label that is further off than this share of the scale
MIN_SPREAD = 1e-5  # predictions that span less of the 0 to 5 scale differ only by rounding


class Regression(Task):
    """One score for each row, learnt by mean squared error.

    The head works on a scale of 0 to 5, whatever the labels' own.

    Args:
        spec: The task's kind and scale.

    Attributes:
        unit: How much of the user's scale one step of the head's scale is.
    """

    start_bias = TOP_SCORE / 2
    siamese_join = "cosine"

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.unit = (self.spec.high - self.spec.low) / TOP_SCORE

    def activate(self, outputs: Tensor) -> Tensor:
        """Turn outputs into scores from 0 to 5. Only a head that came with a sigmoid changes them."""
        if self.spec.activation == "sigmoid":
            return TOP_SCORE * outputs.sigmoid()
        return outputs

    def _to_head_scale(self, scores: Tensor) -> Tensor:
        return (scores - self.spec.low) / self.unit

    def targets(self, labels: Sequence[Label]) -> Tensor:
        return self._to_head_scale(super().targets(labels)).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(self.activate(outputs)[:, 0], targets)

    def _criterion_inputs(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        return self.activate(outputs)[:, 0], targets

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        return F.mse_loss(self.activate(outputs), self.activate(others))

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        return F.mse_loss(self.activate(outputs), self._to_head_scale(estimates))

    def _built_in_metrics(self, estimates: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> Scores:
        scores: Scores = {"pearson": None, "spearman": None}
        if np.ptp(y_pred) > MIN_SPREAD * self.unit and np.ptp(y_true) > 0:
            scores["pearson"] = unweighted(pearson_scorer(y_true, y_pred), len(y_true))
            scores["spearman"] = unweighted(spearman_scorer(y_true, y_pred), len(y_true))
        if self.spec.activation != "identity":  # where the labels may be on any other scale
            scores["mse"] = float(np.mean((y_pred - y_true) ** 2))
        return scores

    def disagreement(self, estimates: np.ndarray, labels: Sequence[Label]) -> np.ndarray:
        errors = np.abs(estimates[:, 0] - self.label_kind.y_true(labels))
        return errors / (self.spec.high - self.spec.low) - DISAGREEMENT_GAP
