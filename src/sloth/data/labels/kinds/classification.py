"""Labels that are one of several classes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from sloth.data.labels.classes import check_varies, find_classes, match_classes, negative_first
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.kinds.base import LabelKind
from sloth.errors import SlothError, setting
from sloth.runtime.cells import cell_text
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec

IMBALANCE_RATIO = 3  # accuracy misleads once the commonest class has this many times the rows of the rarest
MIN_RATING_CLASSES = 5  # so many whole numbers may well be ratings


class MulticlassLabels(LabelKind):
    """One class for each row. Numbers are ordered by value, and words by the alphabet."""

    has_classes = True
    metric_names: ClassVar[tuple[str, ...]] = ("accuracy", "f1", "macro_f1", "matthews", "average_precision")

    @classmethod
    def infer_spec(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        check_varies(column)
        return replace(spec, classes=tuple(find_classes(column)))

    def read_column(self, column: LabelColumn) -> list[Label | None]:
        class_of_text = match_classes(column, self.spec.classes)
        return [class_of_text.get(text) for text in column.texts]

    def read_label(self, label: Any) -> Label:
        if label not in self.spec.classes:
            raise SlothError(
                f"The label {label!r} is none of the classes of {self.spec.name}: "
                f"{list(self.spec.classes)!r:.200}."
            )
        return label

    def y_true(self, labels: Sequence[Label]) -> np.ndarray:
        return np.array([self.class_indices[label] for label in labels], dtype=np.int64)

    def summary(self) -> str:
        classes = self.spec.classes
        may_be_ratings = len(classes) >= MIN_RATING_CLASSES and all(type(label) is int for label in classes)
        hint = ""
        if may_be_ratings and self.spec.kind == "multiclass":
            hint = "; for ordered ratings, consider kind ordinal or regression"
        return f"{self.spec.kind} ({len(classes):,} classes{hint})"

    def better_metric(self, labels: Sequence[Label]) -> str | None:
        counts = Counter(labels).values()
        is_imbalanced = max(counts) >= IMBALANCE_RATIO * min(counts)
        if is_imbalanced and self.metric_names[0] == "accuracy":
            return "macro_f1"
        return None


class BinaryLabels(MulticlassLabels):
    """One of two classes for each row. The negative class comes first in the spec."""

    is_binary = True

    @classmethod
    def infer_spec(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        classes = super().infer_spec(spec, column).classes
        if len(classes) > 2:
            raise SlothError(
                f"A binary task has two classes, and {column.name} has {len(classes):,}. "
                f"Pass {setting('kind', 'multiclass')}."
            )
        return replace(spec, classes=negative_first(*classes))

    @classmethod
    def requirements(cls, spec: TaskSpec) -> dict[str, bool]:
        return {f"the classes of a {spec.kind} task": len(spec.classes) == 2}

    def summary(self) -> str:
        negative, positive = self.spec.classes
        return f"binary ({cell_text(negative)} or {cell_text(positive)}, the positive class)"

    @property
    def match_label(self) -> Label | None:
        if self.spec.is_pair:
            return self.spec.classes[1]
        return None

    def better_metric(self, labels: Sequence[Label]) -> str | None:
        metric = super().better_metric(labels)
        if metric is not None and self.y_true(labels).mean() < 0.5:  # the positive class is the rare one
            return "f1"
        return metric

    @property
    def always_tunes_threshold(self) -> bool:
        return self.metric != "accuracy"  # for which 0.5 is best, unless the model is biased


class MaskedTokens(MulticlassLabels):
    """The rows of masked-language modelling, which have no labels: each batch masks its own tokens."""

    has_classes = False
    reads_tokens = True
    metric_names = ("accuracy",)
