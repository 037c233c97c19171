"""Learning any number of classes for a row, as a yes or no for each."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from sloth.models.tasks.classes import ClassTask
from sloth.runtime.labels import Label


class MultiLabel(ClassTask):
    """A logit for each class, learnt by binary cross-entropy.

    Losses are summed over the classes, so that they weigh as much against a regularizer as a softmax's does.
    """

    def one_hot(self, targets: Tensor) -> Tensor:
        return targets

    def prior(self, labels: Sequence[Label], weights: Tensor | None = None) -> Tensor:
        # From even odds, the first epoch would be spent learning that most labels are absent.
        one_hot = self.targets(labels)
        if weights is None:
            return _log_odds(one_hot)
        return _log_odds(one_hot * weights[:, None])  # their mean is 1, so they add up to the number of rows

    def class_biases(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        midpoints = (_masked_mean(logits, one_hot) + _masked_mean(logits, ~one_hot)) / 2
        return _log_odds(one_hot) - midpoints

    def balance(self, labels: Sequence[Label]) -> None:
        self.class_weights = (-self.prior(labels)).exp()  # the negative rows for each positive one

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        class_weights = self.class_weights_on(outputs.device)
        smoothed = targets.to(outputs.dtype) * (1 - self.smoothing) + self.smoothing / 2
        total = F.binary_cross_entropy_with_logits(
            outputs, smoothed, pos_weight=class_weights, reduction="sum"
        )
        return total / len(targets)

    def log_loss(self, outputs: Tensor, targets: Tensor, temperature: float) -> float:
        return F.binary_cross_entropy_with_logits(outputs / temperature, targets.to(outputs.dtype)).item()

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        # KL(p, q) + KL(q, p) of each class's yes or no.
        return ((outputs.sigmoid() - others.sigmoid()) * (outputs - others)).sum(-1).mean()

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        teacher_logits = estimates.logit(eps=1e-7) / temperature
        teacher = teacher_logits.sigmoid()
        cross_entropy = F.binary_cross_entropy_with_logits(outputs / temperature, teacher, reduction="sum")
        entropy = F.binary_cross_entropy_with_logits(teacher_logits, teacher, reduction="sum")
        return (cross_entropy - entropy) / len(outputs) * temperature**2

    def disagreement(self, estimates: np.ndarray, labels: Sequence[Label]) -> np.ndarray:
        worst_errors = np.abs(estimates - self.label_kind.y_true(labels)).max(-1)
        return 2 * worst_errors - 1


def _log_odds(one_hot: Tensor) -> Tensor:
    """Compute each class's log-odds, smoothed so that they stay finite."""
    return ((one_hot.sum(0) + 0.5) / (len(one_hot) + 1)).logit()


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(0) / mask.sum(0).clamp(min=1)
