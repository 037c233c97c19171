"""The kinds of task, as far as their labels go: how they are read and checked, and what they are scored by.

Nothing here needs torch. The loss of each kind is in `sloth.models.tasks`, and the way from a head's outputs
to answers is in `sloth.runtime.decoding`.
"""

from collections.abc import Sequence
from dataclasses import replace

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.guessing import guess_kind
from sloth.data.labels.kinds.base import LabelKind
from sloth.data.labels.kinds.classification import BinaryLabels, MaskedTokens, MulticlassLabels
from sloth.data.labels.kinds.multilabel import MultiLabels
from sloth.data.labels.kinds.ordinal import OrdinalLabels
from sloth.data.labels.kinds.regression import RankingLabels, RegressionLabels
from sloth.data.scores import METRIC_ALIASES
from sloth.errors import SlothError, suggest
from sloth.runtime.task_spec import TaskSpec

__all__ = ["KINDS", "LabelKind", "infer_task", "kind_named", "make_label_kind", "with_metric"]

KINDS: dict[str, type[LabelKind]] = {
    "binary": BinaryLabels,
    "multiclass": MulticlassLabels,
    "multilabel": MultiLabels,
    "ordinal": OrdinalLabels,
    "regression": RegressionLabels,
    "ranking": RankingLabels,
    "mlm": MaskedTokens,
}


def kind_named(name: str, labelled: bool = False) -> type[LabelKind]:
    """Look up a kind of task by its name.

    Args:
        name: A value of `dataset.kind` or of `TaskSpec.kind`.
        labelled: Whether to refuse masked-language modelling, which has no labels.

    Returns:
        The class that reads that kind's labels.

    Raises:
        SlothError: If there is no such kind.
    """
    if name not in KINDS or (labelled and KINDS[name].reads_tokens):
        known = ", ".join(name for name, kind in KINDS.items() if not kind.reads_tokens)
        raise SlothError(f"{name!r} is no kind of task. Choose from: {known}.")
    return KINDS[name]


def make_label_kind(spec: TaskSpec) -> LabelKind:
    """Build the reader of a task's labels.

    Args:
        spec: The task, with its classes or its scale.

    Returns:
        An instance of the task's kind.

    Raises:
        SlothError: If the kind is unknown, or does not have the spec's metric.
    """
    return kind_named(spec.kind)(spec)


def infer_task(column: LabelColumn, text_columns: Sequence[str], kind: str | None = None) -> TaskSpec:
    """Work out the task from the labels of a train file.

    Args:
        column: The file's labels.
        text_columns: The names of the one or two columns of text.
        kind: The kind of task. By default it is guessed from the labels.

    Returns:
        A task named `file`, with the classes or the scale that the labels have.

    Raises:
        SlothError: If the labels do not suit the kind, or there is nothing to learn from them.
    """
    kind = kind or guess_kind(column)
    spec = TaskSpec("file", kind, tuple(text_columns), column.name)
    return kind_named(kind).infer_spec(spec, column)


def with_metric(specs: Sequence[TaskSpec], metric: str) -> list[TaskSpec]:
    """Set the main metric of each task that has it. The other tasks keep their own.

    Args:
        specs: The tasks of a run.
        metric: The metric's name, or `auto` to change nothing.

    Returns:
        The tasks, in the same order.

    Raises:
        SlothError: If none of the tasks has the metric.
    """
    metric = METRIC_ALIASES.get(metric, metric)
    known = dict.fromkeys(name for spec in specs for name in KINDS[spec.kind].metric_names)
    if metric != "auto" and metric not in known:
        kinds = " or ".join(dict.fromkeys(spec.kind for spec in specs))
        raise SlothError(f"metric={metric} does not fit a {kinds} task. {suggest(metric, known)}")

    updated = []
    for spec in specs:
        if metric in KINDS[spec.kind].metric_names:
            spec = replace(spec, metric=metric)
        updated.append(spec)
    return updated
