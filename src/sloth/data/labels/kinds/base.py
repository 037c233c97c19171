"""What every kind of task says about its labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from sloth.data.examples import Examples
from sloth.data.labels.column import LabelColumn
from sloth.data.scores import METRIC_ALIASES
from sloth.errors import SlothError, suggest
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

MAX_LISTED_CLASSES = 20


class LabelKind(ABC):
    """Reads and checks the labels of one task, and says what its rows and its metrics are.

    Other code asks for the flags below, and never for the kind's name.

    Args:
        spec: The task, with its classes or its scale.

    Attributes:
        has_classes: Whether the spec lists classes, and the model gives a probability for each.
        has_sets: Whether a label is any number of those classes.
        is_binary: Whether the second of two classes is the positive one. Precision, recall, F1, average
            precision and AUROC are then that class's, rather than means over the classes.
        has_queries: Whether a row is a query and a document, which is scored among the query's other rows.
        reads_tokens: Whether the head answers for tokens, so that there is no answer for a row.
        default_text_columns: The text columns of a task that is written by hand and names none.
        metric_names: What `metric` may name, the default first. Each is at most 1, and better when higher.
        own_metrics: The functions of those metrics that sloth does not have built in. Each is called as
            `f(y_true, y_pred, sample_weight=)`, and so gets intervals and significance tests too.
        metric: The main metric, which picks the best model and the thresholds.
        class_indices: The index of each class in the spec.

    Raises:
        SlothError: If the kind does not have the spec's metric.
    """

    has_classes: ClassVar[bool] = False
    has_sets: ClassVar[bool] = False
    is_binary: ClassVar[bool] = False
    has_queries: ClassVar[bool] = False
    reads_tokens: ClassVar[bool] = False
    default_text_columns: ClassVar[tuple[str, ...]] = ("text",)
    metric_names: ClassVar[tuple[str, ...]]
    own_metrics: ClassVar[Mapping[str, Callable[..., float]]] = {}

    def __init__(self, spec: TaskSpec) -> None:
        self.spec = spec
        self.class_indices: dict[Label, int] = {label: index for index, label in enumerate(spec.classes)}
        metric = spec.metric or self.metric_names[0]
        self.metric = METRIC_ALIASES.get(metric, metric)
        if self.metric not in self.metric_names:
            raise SlothError(
                f"metric={self.metric} does not fit {spec.name}, a {spec.kind} task. "
                + suggest("", self.metric_names)
            )

    @classmethod
    @abstractmethod
    def infer_spec(cls, spec: TaskSpec, column: LabelColumn) -> TaskSpec:
        """Complete a task with the classes or the scale that a train file's labels have.

        Args:
            spec: The task's name, kind and columns.
            column: The file's labels.

        Returns:
            A copy of `spec` with its `classes`, or its `low` and `high`.

        Raises:
            SlothError: If the labels do not suit this kind, or are all the same.
        """

    @classmethod
    def requirements(cls, spec: TaskSpec) -> dict[str, bool]:
        """Map a description of each requirement on a hand-written `TaskSpec` to whether it is met."""
        return {f"the classes of a {spec.kind} task": bool(spec.classes) == cls.has_classes}

    @abstractmethod
    def read_column(self, column: LabelColumn) -> list[Label | None]:
        """Convert a file's labels into the task's classes or scores.

        Args:
            column: The file's labels.

        Returns:
            Each row's label, or None where it has none.

        Raises:
            SlothError: If a cell is no label of this task.
        """

    @abstractmethod
    def read_label(self, label: Any) -> Label:
        """Check and convert one label from a user's own DataLoader, or raise a `SlothError`."""

    def read_labels(self, labels: Sequence[Any]) -> list[Label]:
        """Check and convert a batch's labels. The result is empty if the batch is only to be predicted."""
        if all(label is None for label in labels):
            return []
        return [self.read_label(label) for label in labels]

    @abstractmethod
    def y_true(self, labels: Sequence[Label]) -> np.ndarray:
        """Encode labels in the form that metrics take, which is that of `Decoder.predict_indices`.

        Args:
            labels: A label for each row.

        Returns:
            [rows] class indices, [rows, classes] booleans for a multi-label task, or [rows] scores.
        """

    @abstractmethod
    def summary(self) -> str:
        """Describe the kind of task for a log line, with how its labels were read in brackets."""

    def can_read(self, other: TaskSpec) -> bool:
        """Return whether every row of the other task is a valid row of this one too."""
        kinds = {self.spec.kind, other.kind}
        if len(kinds) > 1 and kinds != {"binary", "multiclass"}:
            return False
        return self.spec.is_pair == other.is_pair and set(other.classes) <= set(self.spec.classes)

    def conflict(self, labels: Sequence[Label]) -> bool:
        """Return whether these labels, which belong to rows with the same texts, contradict each other."""
        return len(set(labels)) > 1

    @staticmethod
    def scored_unit(row: Texts) -> Texts:
        """Return the texts that identify what a metric counts once: the row, or a ranking's query."""
        return row

    def can_score(self, examples: Examples) -> bool:
        """Return whether the task's metrics are defined on these rows."""
        return True

    @property
    def match_label(self) -> Label | None:
        """The label which says that the two texts of a pair belong together, if the task has one."""
        return None

    def better_metric(self, labels: Sequence[Label]) -> str | None:
        """Suggest another main metric if the default would mislead on these labels, or else return None."""
        return None

    @property
    def always_tunes_threshold(self) -> bool:
        """Whether the task always answers at a fitted threshold, without first testing that against 0.5."""
        return False

    def list_classes(self, quote: Callable[[object], str]) -> str:
        """List the first few classes for a reader, each written by `quote`, and count the rest."""
        listed = ", ".join(quote(label) for label in self.spec.classes[:MAX_LISTED_CLASSES])
        remaining = len(self.spec.classes) - MAX_LISTED_CLASSES
        if remaining > 0:
            return f"{listed} and {remaining:,} more"
        return listed
