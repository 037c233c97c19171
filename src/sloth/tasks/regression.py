"""A score on any scale."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.examples import Label, TaskSpec
from sloth.data.scores import Scores
from sloth.tasks.task import Task

TOP_SCORE = 5.0  # every scale is mapped onto STS's, so losses and radii mean the same on any data
CLOSE_ENOUGH = 0.2


class Regression(Task):
    size = 1

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.unit = (spec.high - spec.low) / TOP_SCORE

    def targets(self, labels: Sequence[Label]) -> Tensor:
        return self._to_our_scale(torch.tensor(labels, dtype=torch.float64)).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(self._scores(outputs)[:, 0], targets)

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        return F.mse_loss(self._scores(outputs), self._scores(others))

    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        return F.mse_loss(self._scores(outputs), self._to_our_scale(estimates))

    def estimate(self, outputs: Tensor, temperature: float = 1.0) -> Tensor:
        scores = self._scores(outputs.double())
        return self.spec.low + self.unit * (scores if self.spec.activation else scores.clamp(0, TOP_SCORE))

    def decode(self, estimates: Tensor, threshold: float = 0.5) -> list[Label]:
        return estimates[:, 0].tolist()

    def metrics(self, estimates: Tensor, labels: Sequence[Label]) -> Scores:
        from torchmetrics import functional as metrics

        truth = torch.tensor(labels, dtype=torch.float64)
        guess, gold = self._to_our_scale(estimates[:, 0]), self._to_our_scale(truth)
        both_vary = guess.max() - guess.min() > 1e-5 and gold.max() > gold.min()
        called_similar, similar = guess >= TOP_SCORE / 2, gold >= TOP_SCORE / 2
        hits = int((called_similar & similar & ((guess - gold).abs() <= CLOSE_ENOUGH + 1e-9)).sum())
        calls, positives = int(called_similar.sum()), int(similar.sum())
        correlations = {
            "pearson": metrics.pearson_corrcoef(guess, gold).item() if both_vary else None,
            "spearman": metrics.spearman_corrcoef(guess, gold).item() if both_vary else None,
        }
        if self.spec.activation == "identity":  # the labels may be on any other scale
            return correlations
        return correlations | {
            "mse": metrics.mean_squared_error(estimates[:, 0].contiguous(), truth).item(),
            "precision": hits / max(calls, 1),
            "recall": hits / max(positives, 1),
            "f1": 2 * hits / max(calls + positives, 1),
        }

    def _scores(self, outputs: Tensor) -> Tensor:
        return TOP_SCORE * outputs.sigmoid() if self.spec.activation == "sigmoid" else outputs

    def _to_our_scale(self, scores: Tensor) -> Tensor:
        return (scores - self.spec.low) / self.unit
