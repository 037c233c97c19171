"""The base class of a learning problem."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from sloth.data.batch import Batch
from sloth.data.examples import Examples
from sloth.data.labels.kinds import make_label_kind
from sloth.data.scores import Scores
from sloth.errors import SlothError
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.decoding import TOP_SCORE, make_decoder
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Tokenizer

# A row that training draws, with the rows that may come along as its negatives.
Draw = tuple[int, Sequence[int]]

# How metrics.json records a torchmetrics metric's `higher_is_better`.
DIRECTIONS = {True: "max", False: "min"}


class TrainingStep(Protocol):
    """What a task needs of `sloth.losses.term.Step`, which is one batch after its forward pass."""

    outputs: Tensor
    ranking_loss: Callable[[Any], Tensor] | None

    def task_loss(self, outputs: Tensor) -> Tensor:
        """Compute the task's loss of these outputs against the batch's targets."""


class Task(ABC):
    """A learning problem: what a head outputs, the loss that it is trained by, and how it is scored.

    Losses work on tensors. Metrics work on NumPy arrays, as the decoder gives them.

    Args:
        spec: The task's kind, with its classes or its scale.

    Attributes:
        start_bias: The bias of a new head's outputs.
        siamese_join: How a siamese model joins the two vectors of a pair, unless the settings say.
        cosine_start: The first scale and boundary of a cosine head, if it learns them.
        cosine_scale: The fixed scale of a cosine head that does not.
        label_kind: Reads and checks the labels. `metric` and the four flags are copies of its own.
        decoder: Turns outputs into answers.
        size: The number of outputs for a row.
        smoothing: The label smoothing. This and the next three are set by a run, and are not saved.
        criterion: The user's own loss, in place of `loss`.
        added: The user's own torchmetrics metrics, by name.
        picks_by: The one of those that picks the best model, in place of `metric`.
    """

    start_bias: ClassVar[float] = 0.0
    siamese_join: ClassVar[str] = "difference"
    cosine_start: ClassVar[tuple[float, float] | None] = None
    cosine_scale: ClassVar[float] = TOP_SCORE

    def __init__(self, spec: TaskSpec) -> None:
        self.label_kind = make_label_kind(spec)
        self.spec = self.label_kind.spec
        self.decoder = make_decoder(self.spec)
        self.size = self.decoder.size

        self.metric = self.label_kind.metric
        self.has_classes = self.label_kind.has_classes
        self.has_sets = self.label_kind.has_sets
        self.has_queries = self.label_kind.has_queries
        self.reads_tokens = self.label_kind.reads_tokens

        self.smoothing = 0.0
        self.criterion: Callable[[Tensor, Tensor], Tensor] | None = None
        self.added: dict[str, Any] = {}
        self.picks_by: str | None = None

    # Training

    def targets(self, labels: Sequence[Label]) -> Tensor:
        """Encode labels as the tensor that `loss` takes, with one entry or one row for each label."""
        return torch.from_numpy(self.label_kind.y_true(labels))

    def draws(self, examples: Examples) -> Sequence[Draw] | None:
        """List the samples of an epoch, such as a positive with its negatives, or None for plain rows."""
        return None

    def prepare(self, batch: Batch, tokenizer: Tokenizer) -> Batch:
        """Return the batch as the backbone should read it. Masked-language modelling masks it here."""
        return batch

    def prior(self, labels: Sequence[Label], weights: Tensor | None = None) -> Tensor | None:
        """Compute a new head's bias from labels and their rows' weights. None keeps `start_bias`."""
        return None

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute the task's built-in loss, such as cross-entropy or mean squared error.

        With row weights or soft labels it runs under `torch.vmap`, so it must not branch on a tensor's value.

        Args:
            outputs: The head's outputs, [rows, size].
            targets: The result of `targets`.

        Returns:
            The mean loss of a row.
        """

    def training_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute the user's `criterion` if there is one, and otherwise `loss`."""
        if self.criterion is None:
            return self.loss(outputs, targets)
        return self.criterion(*self._criterion_inputs(outputs, targets)).mean()

    def weighted_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Compute `training_loss` against a batch's targets, with its row weights and soft labels.

        A soft label's loss is the mean of its classes' losses, weighted by their probabilities.

        Args:
            outputs: The head's outputs, [rows, size].
            batch: The rows, with their targets.

        Returns:
            The weighted sum of the rows' losses, divided by their number. Dividing by the batch's own weights
            would make the result depend on how an update is split over processes and accumulation steps.
        """
        assert batch.targets is not None
        if batch.soft_targets is not None:
            rows, classes, weights = batch.soft_targets
            losses = self._row_training_losses(outputs[rows], classes)
            if batch.row_weights is not None:
                weights = weights * batch.row_weights[rows]
        elif batch.row_weights is not None:
            weights = batch.row_weights
            losses = self._row_training_losses(outputs, batch.targets)
        else:
            return self.training_loss(outputs, batch.targets)
        return (losses * weights).sum() / len(outputs)

    def row_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute `loss` for each row as a batch of its own, so that a subclass writes only the mean loss."""
        return torch.vmap(self.loss)(outputs.float()[:, None], targets[:, None])

    def _row_training_losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        if self.criterion is None:
            return self.row_losses(outputs, targets)
        losses = self.criterion(*self._criterion_inputs(outputs, targets))
        if losses.shape[:1] != outputs.shape[:1]:
            raise SlothError(
                "Row weights and soft labels need a loss for each row, and loss._target_ gives one for the "
                "whole batch. For one of torch's losses, set loss.reduction=none."
            )
        return losses.reshape(len(outputs), -1).mean(1)

    def _criterion_inputs(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Put outputs and targets in the form that torch's losses take."""
        return outputs, targets.to(outputs.dtype)

    def batch_loss(self, step: TrainingStep) -> Tensor:
        """Compute what a training step minimizes. It sees the whole batch, and so can compare its rows."""
        return step.task_loss(step.outputs)

    @abstractmethod
    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        """Measure how far apart two sets of outputs are. This is the ℓ of SMART and R-Drop.

        Args:
            outputs: The head's outputs, [rows, size].
            others: Outputs for the same rows, from another pass.

        Returns:
            The mean over the rows. Swapping the arguments does not change it.
        """

    @abstractmethod
    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        """Compute a student's loss against its teacher.

        Args:
            outputs: The student's outputs, [rows, size].
            estimates: The teacher's probabilities, or its scores on the user's scale.
            temperature: How much both sides' probabilities are softened.

        Returns:
            The mean loss of a row.
        """

    # Scoring

    def by_row(self, outputs: Tensor, batch: Batch) -> Tensor:
        """Reduce a batch's outputs to what evaluation keeps: one small vector for each row."""
        return outputs

    def predict_proba(self, outputs: Tensor, calibration: Calibration = UNCALIBRATED) -> np.ndarray:
        """Call the decoder's `predict_proba` on a tensor of any device and precision."""
        return self.decoder.predict_proba(outputs.detach().cpu().double().numpy(), calibration)

    def compute_metrics(
        self, estimates: np.ndarray, labels: Sequence[Label], y_pred: np.ndarray | None = None
    ) -> Scores:
        """Compute all of the task's metrics, and those that the user added.

        Args:
            estimates: The result of `predict_proba`.
            labels: Each row's right answer.
            y_pred: The model's answers. By default, those at a threshold of 0.5.

        Returns:
            Each metric's value, or None where it is undefined. The key `metric` names the main one.
        """
        if y_pred is None:
            y_pred = self.decoder.predict_indices(estimates)
        y_true = self.label_kind.y_true(labels)

        scores: Scores = {"metric": self.picks_by or self.metric}
        scores |= self._built_in_metrics(estimates, y_true, y_pred)
        for name, metric in self.label_kind.own_metrics.items():
            scores[name] = _finite_or_none(float(metric(y_true, y_pred)))
        if self.added:
            scores |= self.added_scores(torch.tensor(estimates), torch.from_numpy(y_true))
        return scores

    @abstractmethod
    def _built_in_metrics(self, estimates: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> Scores:
        """Compute the metrics that every task of this class has."""

    def added_scores(self, estimates: Tensor, y_true: Tensor, **arguments: Tensor) -> Scores:
        """Compute the user's torchmetrics metrics on a whole split.

        Every process has all the rows, so each metric is called once and is never synchronized.

        Args:
            estimates: The probabilities or scores.
            y_true: The right answers.
            **arguments: Passed on to each metric, as `indexes` is to a retrieval metric.

        Returns:
            Each metric's value, or None where it is not finite. The key `added` gives their directions.
        """
        if not self.added:
            return {}
        if y_true.dtype == torch.bool:
            y_true = y_true.long()

        scores: Scores = {}
        for name, metric in self.added.items():
            predictions = estimates
            if estimates.ndim > 1 and self.size == 1 and not getattr(metric, "num_classes", None):
                predictions = estimates[:, -1]  # the score, or the probability of the positive class
            scores[name] = _finite_or_none(float(metric(predictions, y_true, **arguments)))
            metric.reset()
        scores["added"] = {
            name: DIRECTIONS.get(metric.higher_is_better) for name, metric in self.added.items()
        }
        return scores

    def details(self, estimates: np.ndarray, y_pred: np.ndarray, labels: Sequence[Label]) -> Scores:
        """Compute the extra results of a final evaluation, such as the score of a constant answer.

        Args:
            estimates: The result of `predict_proba`.
            y_pred: The model's answers.
            labels: Each row's right answer.

        Returns:
            `constant_score`, the best main score of giving every row one answer, unless the user's own
            metric is the main one. A task with classes adds `per_class`.
        """
        if self.picks_by:
            return {}
        return {"constant_score": 0.0}

    @abstractmethod
    def disagreement(self, estimates: np.ndarray, labels: Sequence[Label]) -> np.ndarray:
        """Measure how strongly the model speaks against each row's label.

        Args:
            estimates: The result of `predict_proba`.
            labels: Each row's label.

        Returns:
            A number of at most 1 for each row. It is above 0 where the model disagrees.
        """


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None
