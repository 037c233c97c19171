"""Labels that are ordered classes, such as one to five stars."""

from typing import ClassVar

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.kinds.classification import MulticlassLabels
from sloth.data.labels.numbers import read_numbers
from sloth.data.metrics import quadratic_kappa
from sloth.errors import setting
from sloth.runtime.cells import cell_text
from sloth.runtime.task_spec import TaskSpec


class OrdinalLabels(MulticlassLabels):
    """One of several ordered classes for each row. Each class is one step from the next.

    The labels must be numbers, since the alphabet's order of words is seldom the right one.
    """

    metric_names = ("quadratic_kappa", *MulticlassLabels.metric_names)
    own_metrics: ClassVar = {"quadratic_kappa": quadratic_kappa}

    @classmethod
    def infer_spec(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        numbers = read_numbers(column)
        for text in column.counts:
            if text not in numbers:
                raise column.refuse(
                    text,
                    "is not a number, so its place in the order is unknown. Write the labels as numbers, "
                    f"such as 1, 2 and 3, or pass {setting('kind', 'multiclass')}. "
                    f"If it means no label, pass {setting('missing', [text])}.",
                )
        return super().infer_spec(spec, column)

    def summary(self) -> str:
        return f"{self.spec.kind} (in the order {self.list_classes(cell_text)})"
