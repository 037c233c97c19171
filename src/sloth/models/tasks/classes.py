"""What the tasks with classes share, whether a row has one class or several."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sloth.data import metrics
from sloth.data.scores import AT_HALF, Scores
from sloth.errors import SlothError
from sloth.models.tasks.task import Task
from sloth.runtime.cells import cell_text
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec

PER_CLASS_METRICS = ("precision", "recall", "f1")


class ClassTask(Task):
    """A task whose model gives a probability for each class.

    Args:
        spec: The task's kind and classes.

    Attributes:
        is_binary: Whether precision, recall, F1, average precision and AUROC are those of the second class,
            rather than means over the classes.
        class_weights: The weight of each class in the loss, once `balance` has set it.
    """

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(spec)
        self.is_binary = self.label_kind.is_binary
        self.class_weights: Tensor | None = None

    @abstractmethod
    def one_hot(self, targets: Tensor) -> Tensor:
        """Turn the result of `targets` into [rows, classes] booleans that say which classes a row has."""

    @abstractmethod
    def balance(self, labels: Sequence[Label]) -> None:
        """Set `class_weights` from the train labels, so that rare classes count as much as common ones."""

    def class_weights_on(self, device: torch.device) -> Tensor | None:
        """Return `class_weights`, after moving them to the device for good."""
        if self.class_weights is not None:
            self.class_weights = self.class_weights.to(device)
        return self.class_weights

    def from_class_logits(self, logits: Tensor) -> Tensor:
        """Turn a logit for each class, as prototypes and oversampling give them, into the task's outputs.

        Args:
            logits: [rows, classes].

        Returns:
            [rows, size].

        Raises:
            SlothError: If the task's outputs are not logits, and its class does not override this method.
        """
        if logits.shape[1] != self.size:
            raise SlothError(
                f"The kind {self.spec.kind} has no logit for each class. "
                "Set head.prototypes=false and dataset.oversample=false."
            )
        return logits

    def class_biases(self, logits: Tensor, one_hot: Tensor) -> Tensor:
        """Compute a bias for each class of a prototype head. By default, they are zero.

        Such a head's logits say only how near each class a row lies.

        Args:
            logits: The train rows' logits without a bias, [rows, classes].
            one_hot: Which classes each of those rows has.

        Returns:
            A bias for each class.
        """
        return logits.new_zeros(one_hot.shape[1])

    @abstractmethod
    def log_loss(self, outputs: Tensor, targets: Tensor, temperature: float) -> float:
        """Compute the mean negative log-likelihood at a temperature, without class weights or smoothing."""

    def details(self, estimates: np.ndarray, y_pred: np.ndarray, labels: Sequence[Label]) -> Scores:
        details: Scores = {}
        if not self.picks_by:
            details["constant_score"] = self._best_constant_score(labels)

        counts = self._class_counts(self.label_kind.y_true(labels), y_pred)
        columns = {name: counts.per_class(name).tolist() for name in PER_CLASS_METRICS}
        columns["rows"] = counts.actual.astype(int).tolist()
        details["per_class"] = {
            cell_text(label): {name: values[index] for name, values in columns.items()}
            for label, index in self.label_kind.class_indices.items()
        }
        return details

    def scores_at_half(self, estimates: np.ndarray, y_true: np.ndarray) -> Scores:
        """Compute F1 and the main metric at a threshold of 0.5, which is how papers nearly always give them.

        For a multiclass task, these are the scores of the likeliest classes.

        Args:
            estimates: The probabilities, [rows, classes].
            y_true: The right answers, as `LabelKind.y_true` gives them.

        Returns:
            The scores, under names such as `f1_at_0.5`.
        """
        at_half = self._metrics_of_answers(y_true, self.decoder.predict_indices(estimates))
        scores = {f"f1{AT_HALF}": at_half["f1"]}
        is_f1 = not self.is_binary and self.metric == "macro_f1"
        if self.metric in at_half and not is_f1:
            scores[f"{self.metric}{AT_HALF}"] = at_half[self.metric]
        return scores

    def _best_constant_score(self, labels: Sequence[Label]) -> float:
        even_odds = np.full((len(labels), len(self.spec.classes)), 0.5)
        commonest, _ = Counter(labels).most_common(1)[0]
        always_commonest = self.label_kind.y_true([commonest] * len(labels))
        always_yes = self.decoder.predict_indices(even_odds, threshold=0.0)  # which F1 rewards
        return max(
            self.compute_metrics(even_odds, labels, y_pred)[self.metric] or 0.0
            for y_pred in (always_commonest, always_yes)
        )

    def _built_in_metrics(self, estimates: np.ndarray, y_true: np.ndarray, y_pred: np.ndarray) -> Scores:
        scores = self._metrics_of_answers(y_true, y_pred) | self._threshold_free_metrics(estimates, y_true)
        if self.label_kind.always_tunes_threshold:
            scores |= self.scores_at_half(estimates, y_true)
        return scores

    def _metrics_of_answers(self, y_true: np.ndarray, y_pred: np.ndarray) -> Scores:
        names = [*PER_CLASS_METRICS, "macro_f1"]
        if self.has_sets:
            names.append("micro_f1")
        else:
            names.append("matthews")
        counts = self._class_counts(y_true, y_pred)
        accuracy = metrics.unweighted(metrics.accuracy_scorer(y_true, y_pred), len(y_true))
        return {"accuracy": accuracy} | {name: float(counts.score(name, self.is_binary)) for name in names}

    def _class_counts(self, y_true: np.ndarray, y_pred: np.ndarray) -> metrics.ClassCounts:
        count = metrics.class_counter(y_true, y_pred, len(self.spec.classes))
        return count(np.ones(len(y_true)))

    def _threshold_free_metrics(self, estimates: np.ndarray, y_true: np.ndarray) -> Scores:
        """Compute mean average precision and AUROC, over the classes with positive and negative rows."""
        indices = metrics.ranked_classes(len(self.spec.classes), self.is_binary)
        precisions = []
        areas = []
        for index in indices:
            is_positive = metrics.has_class(y_true, index)
            if is_positive.all() or not is_positive.any():
                continue
            probabilities = np.ascontiguousarray(estimates[:, index])
            scorer = metrics.binary_average_precision_scorer(is_positive, probabilities)
            precisions.append(metrics.unweighted(scorer, len(y_true)))
            areas.append(metrics.auroc(is_positive, probabilities))

        if not precisions:
            return {"average_precision": None, "auroc": None}
        return {"average_precision": float(np.mean(precisions)), "auroc": float(np.mean(areas))}
