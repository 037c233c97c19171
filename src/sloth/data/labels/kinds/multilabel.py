"""Labels that are sets of classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sloth.data.labels.classes import check_varies, find_classes, match_classes
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.kinds.base import LabelKind
from sloth.data.labels.several import parts_of, separate
from sloth.errors import SlothError
from sloth.runtime.labels import Label, LabelSet, classes_in
from sloth.runtime.task_spec import TaskSpec

MAX_LABELS = 5000  # since targets and probabilities are dense arrays


class MultiLabels(LabelKind):
    """Any number of classes for each row, including none."""

    has_classes = True
    has_sets = True
    metric_names = ("macro_f1", "micro_f1", "f1", "accuracy", "average_precision")

    @classmethod
    def infer_spec(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        column = separate(column, parts_of(column))
        check_varies(column)
        classes = find_classes(column)
        if len(classes) > MAX_LABELS:
            raise SlothError(
                f"The column {column.name} of {column.table.name} has {len(classes):,} different labels, "
                f"and the limit is {MAX_LABELS:,}. Leave the rarest out."
            )
        return replace(spec, classes=tuple(classes))

    def read_column(self, column: LabelColumn) -> list[Label | None]:
        parts_by_row = parts_of(column, self.spec.classes)
        class_of_part = match_classes(separate(column, parts_by_row), self.spec.classes)
        label_sets = {}
        for parts in set(parts_by_row):
            classes = {class_of_part[part] for part in parts}
            label_sets[parts] = LabelSet(sorted(classes, key=self.class_indices.__getitem__))

        labels: list[Label | None] = []
        for row, (text, parts) in enumerate(zip(column.texts, parts_by_row, strict=True)):
            if text or row in column.without_classes:
                labels.append(label_sets[parts])
            else:
                labels.append(None)
        return labels

    def read_label(self, label: Any) -> Label:
        classes = self.spec.classes
        if not isinstance(label, list | tuple | set) or any(name not in classes for name in label):
            raise SlothError(
                f"The label {label!r} is not a list of the classes of {self.spec.name}: "
                f"{list(classes)!r:.200}."
            )
        return LabelSet(name for name in classes if name in label)

    def y_true(self, labels: Sequence[Label]) -> np.ndarray:
        multi_hot = np.zeros((len(labels), len(self.spec.classes)), dtype=bool)
        for row, label in enumerate(labels):
            for name in classes_in(label):
                multi_hot[row, self.class_indices[name]] = True
        return multi_hot

    def summary(self) -> str:
        return f"{self.spec.kind} ({len(self.spec.classes):,} labels, any number to a row)"

    @property
    def always_tunes_threshold(self) -> bool:
        return True
