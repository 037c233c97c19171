"""Learning one of several classes."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import SoftTargets
from sloth.data.examples import Examples
from sloth.models.tasks.classes import ClassTask
from sloth.models.tasks.task import Draw
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec

MAX_REPEATS = 4  # of a rare class's rows. A few rows drawn more often would only be learnt by heart


class Classification(ClassTask):
    """One class for each row, learnt by cross-entropy. The divergence is the symmetric KL divergence.

    Args:
        spec: The task's kind and classes.

    Attributes:
        repeats: How often an epoch draws each class's rows, once `oversample` has set it.
    """

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.repeats: Tensor | None = None

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        """Turn [rows, size] outputs into the [rows, classes] log-probabilities that the losses use."""
        return outputs.log_softmax(-1)

    def tempered_log_probabilities(self, outputs: Tensor, temperature: float) -> Tensor:
        """Compute `log_probabilities`, and soften them by a temperature."""
        # Dividing the outputs themselves could reorder the classes, in a subclass where they are not logits.
        return (self.log_probabilities(outputs) / temperature).log_softmax(-1)

    def oversampled_log_probabilities(self, outputs: Tensor) -> Tensor:
        """Compute log-probabilities that are shifted to the class frequencies of oversampled batches.

        A loss on these leaves the outputs themselves at the odds of the train file.
        """
        log_probabilities = self.log_probabilities(outputs)
        if self.repeats is None:
            return log_probabilities
        self.repeats = self.repeats.to(outputs.device)
        return (log_probabilities + self.repeats.log()).log_softmax(-1)

    def one_hot(self, targets: Tensor) -> Tensor:
        return targets[:, None] == torch.arange(len(self.spec.classes))

    def balance(self, labels: Sequence[Label]) -> None:
        counts = self._rows_per_class(labels)
        self.class_weights = len(labels) / (counts.count_nonzero() * counts.clamp(min=1))

    def oversample(self, labels: Sequence[Label]) -> None:
        """Set `repeats` from the train labels, to draw a rare class about half as often as the commonest."""
        counts = self._rows_per_class(labels)
        self.repeats = (counts.max() / (2 * counts.clamp(min=1))).round().clamp(1, MAX_REPEATS)

    def _rows_per_class(self, labels: Sequence[Label]) -> Tensor:
        return self.targets(labels).bincount(minlength=len(self.spec.classes))

    def draws(self, examples: Examples) -> list[Draw] | None:
        if self.repeats is None or examples.labels is None:
            return None
        repeats_of_row = self.repeats.cpu().long()[self.targets(examples.labels)]
        return [(row, ()) for row in torch.repeat_interleave(repeats_of_row).tolist()]

    def soft_targets(self, probabilities: Tensor, targets: Tensor) -> SoftTargets:
        """List the classes that have some probability in each row of a batch.

        Args:
            probabilities: The rows' soft labels, as [rows, classes] on the CPU.
            targets: Their most likely classes.

        Returns:
            The entries that `weighted_loss` sums over.
        """
        if self.repeats is not None:
            # A row is drawn as often as its most likely class asks. The loss expects each class's own rate.
            repeats = self.repeats.cpu()
            probabilities = probabilities * repeats / repeats[targets, None]
        rows, classes = probabilities.nonzero(as_tuple=True)
        return SoftTargets(rows, classes, probabilities[rows, classes])

    def prior(self, labels: Sequence[Label], weights: Tensor | None = None) -> Tensor | None:
        if self.repeats is None:
            return None
        # Even odds, as the loss sees them.
        return self.from_class_logits(-self.repeats.log()[None])[0]

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        total = F.cross_entropy(
            self.oversampled_log_probabilities(outputs),
            targets,
            weight=self.class_weights_on(outputs.device),
            reduction="sum",
            label_smoothing=self.smoothing,
        )
        # Divided by the rows, not by their weights, so that a batch gives the same however it is split.
        return total / len(targets)

    def _criterion_inputs(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self.size < len(self.spec.classes):  # torch's losses want a logit for each class, even of two
            outputs = self.log_probabilities(outputs)
        return outputs, targets

    def log_loss(self, outputs: Tensor, targets: Tensor, temperature: float) -> float:
        return F.nll_loss(self.tempered_log_probabilities(outputs, temperature), targets).item()

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        log_p = self.log_probabilities(outputs)
        log_q = self.log_probabilities(others)
        return ((log_p.exp() - log_q.exp()) * (log_p - log_q)).sum(-1).mean()  # KL(p, q) + KL(q, p)

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        teacher = (estimates.log() / temperature).softmax(-1)
        student = self.tempered_log_probabilities(outputs, temperature)
        return F.kl_div(student, teacher, reduction="batchmean") * temperature**2

    def disagreement(self, estimates: np.ndarray, labels: Sequence[Label]) -> np.ndarray:
        label_probabilities = estimates[np.arange(len(labels)), self.label_kind.y_true(labels)]
        return estimates.max(-1) - label_probabilities


class Binary(Classification):
    """Two classes that share one logit, which makes the loss binary cross-entropy."""

    cosine_start = (10.0, 0.7)

    def from_class_logits(self, logits: Tensor) -> Tensor:
        return logits[:, 1:] - logits[:, :1]

    def log_probabilities(self, outputs: Tensor) -> Tensor:
        return F.pad(outputs, (1, 0)).log_softmax(-1)  # the first class's logit is always 0
