"""What labels mean: the loss, divergence, decoding and metrics of each kind of task.

A head gives `outputs`: logits, or a score on the 0 to 5 scale. A task turns them into `estimates`,
class probabilities or a score on the user's scale, which can be averaged across models.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import Batch
from sloth.data.examples import Label, TaskSpec
from sloth.data.scores import Scores

TOP_SCORE = 5.0  # every scale is mapped onto STS's, so losses and radii mean the same on any data
CLOSE_ENOUGH = 0.2


class Task(ABC):
    size: int  # of a head's output

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec

    @abstractmethod
    def targets(self, labels: Sequence[Label]) -> Tensor: ...

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        """How far apart two outputs are, symmetrically, averaged over the batch."""

    @abstractmethod
    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        """The loss against another model's estimates."""

    @abstractmethod
    def estimate(self, outputs: Tensor, temperature: float = 1.0) -> Tensor: ...

    @abstractmethod
    def decode(self, estimates: Tensor, threshold: float = 0.5) -> list[Label]: ...

    @abstractmethod
    def metrics(self, estimates: Tensor, labels: Sequence[Label]) -> Scores: ...

    def by_row(self, outputs: Tensor, batch: Batch) -> Tensor:
        """What evaluation keeps of a batch's outputs: one small vector for each row."""
        return outputs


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


class Regression(Task):
    size = 1

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.unit = (spec.high - spec.low) / TOP_SCORE

    def targets(self, labels: Sequence[Label]) -> Tensor:
        return self._to_our_scale(torch.tensor(labels, dtype=torch.float64)).float()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.mse_loss(outputs[:, 0], targets)

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        return F.mse_loss(outputs, others)

    def imitation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        return F.mse_loss(outputs, self._to_our_scale(estimates))

    def estimate(self, outputs: Tensor, temperature: float = 1.0) -> Tensor:
        return self.spec.low + self.unit * outputs.double().clamp(0, TOP_SCORE)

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
        return {
            "pearson": metrics.pearson_corrcoef(guess, gold).item() if both_vary else None,
            "spearman": metrics.spearman_corrcoef(guess, gold).item() if both_vary else None,
            "mse": metrics.mean_squared_error(estimates[:, 0].contiguous(), truth).item(),
            "precision": hits / max(calls, 1),
            "recall": hits / max(positives, 1),
            "f1": 2 * hits / max(calls + positives, 1),
        }

    def _to_our_scale(self, scores: Tensor) -> Tensor:
        return (scores - self.spec.low) / self.unit


class MaskedLanguage(Classification):
    """Classification of each masked token over the vocabulary. The batch brings its own targets."""

    def by_row(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Each row's masked tokens: how many, how many right, and their summed loss."""
        assert batch.targets is not None and batch.masked is not None
        losses = F.cross_entropy(outputs, batch.targets, reduction="none")
        totals = torch.stack([torch.ones_like(losses), outputs.argmax(-1) == batch.targets, losses], dim=1)
        rows = torch.bucketize(batch.masked, batch.row_offsets, right=True) - 1
        return totals.new_zeros(len(batch.rows), 3).index_add(0, rows, totals)

    def estimate(self, outputs: Tensor, temperature: float = 1.0) -> Tensor:
        return outputs.double()

    def metrics(self, estimates: Tensor, labels: Sequence[Label]) -> Scores:
        count, right, loss = estimates.sum(0).tolist()
        return {"accuracy": right / count, "loss": loss / count}


def make_task(spec: TaskSpec) -> Task:
    return {"regression": Regression, "mlm": MaskedLanguage}.get(spec.kind, Classification)(spec)
