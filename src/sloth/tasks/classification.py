"""One of several classes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.examples import Label, TaskSpec
from sloth.data.scores import Scores
from sloth.tasks.task import Task


class Classification(Task):
    """Two classes share one logit, which makes the loss binary cross-entropy."""

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.size = 1 if spec.kind == "binary" else len(spec.classes)
        self.class_weights: Tensor | None = None

    def targets(self, labels: Sequence[Label]) -> Tensor:
        index = {label: place for place, label in enumerate(self.spec.classes)}
        return torch.tensor([index[label] for label in labels], dtype=torch.int64)

    def balance(self, labels: Sequence[Label]) -> None:
        """Weigh the loss so that every class among `labels` counts the same."""
        counts = self.targets(labels).bincount(minlength=len(self.spec.classes))
        self.class_weights = len(labels) / (counts.count_nonzero() * counts.clamp(min=1))

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return (F.pad(outputs, (1, 0)) if self.size == 1 else outputs).log_softmax(-1)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        weights = self.class_weights
        if weights is not None:
            weights = self.class_weights = weights.to(outputs.device)
        # Divided by the rows, not by their weights, so that a batch gives the same however it is split.
        return F.nll_loss(self.log_probabilities(outputs), targets, weights, reduction="sum") / len(targets)

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        p, q = self.log_probabilities(outputs), self.log_probabilities(others)
        return ((p.exp() - q.exp()) * (p - q)).sum(-1).mean()  # KL(p, q) + KL(q, p)

    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        teacher = (estimates.log() / temperature).softmax(-1)
        student = self.log_probabilities(outputs / temperature)
        return F.kl_div(student, teacher, reduction="batchmean") * temperature**2

    def estimate(self, outputs: Tensor, temperature: float = 1.0) -> Tensor:
        return self.log_probabilities(outputs.double() / temperature).exp()

    def choose(self, estimates: Tensor, threshold: float = 0.5) -> Tensor:
        return (estimates[:, 1] > threshold).long() if self.size == 1 else estimates.argmax(-1)

    def decode(self, estimates: Tensor, threshold: float = 0.5) -> list[Label]:
        return [self.spec.classes[place] for place in self.choose(estimates, threshold).tolist()]

    def metrics(self, estimates: Tensor, labels: Sequence[Label]) -> Scores:
        from torchmetrics import functional as metrics

        pair = self.choose(estimates), self.targets(labels)
        kind: dict[str, Any] = {"task": self.spec.kind, "num_classes": len(self.spec.classes)}
        return {
            "accuracy": metrics.accuracy(*pair, **kind, average="micro").item(),
            "precision": metrics.precision(*pair, **kind, average="macro").item(),
            "recall": metrics.recall(*pair, **kind, average="macro").item(),
            "f1": metrics.f1_score(*pair, **kind, average="macro").item(),
        }
