"""Any number of classes to a row: a yes or no for each."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

from sloth.data.labels.classes import check_varies, find_classes, match_classes
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.several import parts_of, separate
from sloth.data.scores import Scores
from sloth.errors import SlothError
from sloth.models.tasks.classes import ClassTask, best_f1, most_accurate
from sloth.models.tasks.late import F, Tensor, measures, torch
from sloth.runtime.calibration import UNCALIBRATED, Calibration, Threshold
from sloth.runtime.labels import Label, LabelSet, classes_in
from sloth.runtime.task_spec import TaskSpec

MAX_LABELS = 5000  # since targets and scores are dense
FEWEST_POSITIVES = 5  # a label with fewer takes the threshold that is best for all labels together


class MultiLabel(ClassTask):
    """Losses are summed over labels, so that they weigh against a term as a softmax's does."""

    has_sets = True
    metric_names = ("macro_f1", "micro_f1", "f1", "accuracy", "average_precision")
    problem_type = "multi_label_classification"
    decoding_code = (
        '[np.array(model.about["classes"])[row].tolist() for row in outputs > model.about["threshold"]]'
    )

    @classmethod
    def pose(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        check_varies(column := separate(column, parts_of(column)))
        if len(classes := find_classes(column)) > MAX_LABELS:
            raise SlothError(
                f"The column {column.name} of {column.table.name} has {len(classes):,} different labels, "
                f"and the limit is {MAX_LABELS:,}. Leave the rarest out."
            )
        return replace(spec, classes=tuple(classes))

    def read_column(self, column: LabelColumn) -> list[Label | None]:
        parts = parts_of(column, self.spec.classes)
        classes = match_classes(separate(column, parts), self.spec.classes)
        sets = {
            own: LabelSet(sorted({classes[part] for part in own}, key=self.places.__getitem__))
            for own in set(parts)
        }
        return [
            sets[own] if text or row in column.without_classes else None
            for row, (text, own) in enumerate(zip(column.texts, parts, strict=True))
        ]

    def read_label(self, label: Any) -> Label:
        if not isinstance(label, list | tuple | set) or any(each not in self.spec.classes for each in label):
            raise SlothError(
                f"The label {label!r} is not a list of the classes of {self.spec.name}: "
                f"{list(self.spec.classes)!r:.200}."
            )
        return LabelSet(each for each in self.spec.classes if each in label)

    def summary(self) -> str:
        return f"{self.spec.kind} ({self.size:,} labels, any number to a row)"

    def targets(self, labels: Sequence[Label]) -> Tensor:
        cells = [(row, self.places[each]) for row, label in enumerate(labels) for each in classes_in(label)]
        targets = torch.zeros(len(labels), self.size, dtype=torch.bool)
        targets[torch.tensor(cells, dtype=torch.int64).view(-1, 2).unbind(1)] = True
        return targets

    def marks(self, targets: Tensor) -> Tensor:
        return targets

    def prior(self, labels: Sequence[Label]) -> Tensor:
        """From even odds, the first epoch would go on learning that most labels are absent."""
        return _log_odds(self.targets(labels))

    def class_biases(self, logits: Tensor, marks: Tensor) -> Tensor:
        inside, outside = ((logits * side).sum(0) / side.sum(0).clamp(min=1) for side in (marks, ~marks))
        return _log_odds(marks) - (inside + outside) / 2

    def balance(self, labels: Sequence[Label]) -> None:
        self.class_weights = (-self.prior(labels)).exp()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        weights = self.weights_on(outputs.device)
        smoothed = targets.to(outputs.dtype) * (1 - self.smoothing) + self.smoothing / 2
        losses = F.binary_cross_entropy_with_logits(outputs, smoothed, pos_weight=weights, reduction="sum")
        return losses / len(targets)

    def log_loss(self, outputs: Tensor, targets: Tensor, temperature: float) -> float:
        return F.binary_cross_entropy_with_logits(outputs / temperature, targets.to(outputs.dtype)).item()

    def divergence(self, outputs: Tensor, others: Tensor) -> Tensor:
        return ((outputs.sigmoid() - others.sigmoid()) * (outputs - others)).sum(-1).mean()

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        teacher = estimates.logit(eps=1e-7) / temperature
        cross_entropy, entropy = (
            F.binary_cross_entropy_with_logits(logits, teacher.sigmoid(), reduction="sum")
            for logits in (outputs / temperature, teacher)
        )
        return (cross_entropy - entropy) / len(outputs) * temperature**2

    def estimate(self, outputs: Tensor, calibration: Calibration = UNCALIBRATED) -> Tensor:
        return (outputs.double() / calibration.temperature).sigmoid()

    def choose(self, estimates: Tensor, threshold: Threshold = 0.5) -> Tensor:
        return estimates > estimates.new_tensor(threshold)

    def name(self, choices: Tensor) -> list[Label]:
        return [LabelSet(compress(self.spec.classes, row)) for row in choices.tolist()]

    def confidence(self, estimates: Tensor, choices: Tensor) -> Tensor:
        return torch.where(choices, estimates, 1 - estimates).prod(-1)

    def fit_threshold(self, estimates: Tensor, labels: Sequence[Label]) -> Threshold:
        probabilities, truth = estimates.numpy().T, self.targets(labels).numpy().T
        fit = most_accurate if self.metric == "accuracy" else best_f1
        shared = fit(probabilities.ravel(), truth.ravel())
        return [
            shared if self.metric == "micro_f1" or marks.sum() < FEWEST_POSITIVES else fit(own, marks)
            for own, marks in zip(probabilities, truth, strict=True)
        ]

    @property
    def is_scored_at_threshold(self) -> bool:
        return True

    def figures(self, estimates: Tensor, choices: Tensor, labels: Sequence[Label]) -> Scores:
        hits, false_alarms, misses = self.counts(choices, self.targets(labels)).sum(1).tolist()
        micro_f1 = 2 * hits / max(2 * hits + false_alarms + misses, 1)
        return super().figures(estimates, choices, labels) | {"micro_f1": micro_f1}

    def _stat_scores(self, choices: Tensor, targets: Tensor) -> Tensor:
        return measures.stat_scores(
            choices, targets, "multilabel", num_labels=self.size, average="none", validate_args=False
        )

    def disagreement(self, estimates: Tensor, labels: Sequence[Label]) -> Tensor:
        return 2 * (estimates - self.targets(labels).double()).abs().amax(-1) - 1

    def about(self, threshold: Threshold) -> dict[str, Any]:
        return {"classes": self.spec.classes, "threshold": threshold}

    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        return f"any of {self.listed(quote)}, each above a threshold of its own"


def _log_odds(marks: Tensor) -> Tensor:
    return ((marks.sum(0) + 0.5) / (len(marks) + 1)).logit()
