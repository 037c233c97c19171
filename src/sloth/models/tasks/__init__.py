"""What labels mean. A kind of task is one file here, which subclasses `Task`, and its line in `KINDS`."""

from collections.abc import Sequence
from dataclasses import replace

from sloth.data.labels.column import LabelColumn
from sloth.data.labels.guessing import guess_kind
from sloth.data.scores import METRIC_ALIASES
from sloth.errors import SlothError, suggest
from sloth.models.tasks.classes import ClassTask
from sloth.models.tasks.classification import Binary, Classification
from sloth.models.tasks.masked_language import MaskedLanguage
from sloth.models.tasks.multilabel import MultiLabel
from sloth.models.tasks.ordinal import Ordinal
from sloth.models.tasks.ranking import Ranking
from sloth.models.tasks.regression import Regression
from sloth.models.tasks.task import TOP_SCORE, Task
from sloth.runtime.task_spec import TaskSpec

__all__ = ["KINDS", "TOP_SCORE", "ClassTask", "Task", "infer_task", "kind_named", "make_task", "with_metric"]

KINDS: dict[str, type[Task]] = {
    "binary": Binary,
    "multiclass": Classification,
    "multilabel": MultiLabel,
    "ordinal": Ordinal,
    "regression": Regression,
    "ranking": Ranking,
    "mlm": MaskedLanguage,
}


def kind_named(name: str, labelled: bool = False) -> type[Task]:
    if name not in KINDS or (labelled and KINDS[name].reads_tokens):
        known = ", ".join(name for name, kind in KINDS.items() if not kind.reads_tokens)
        raise SlothError(f"{name!r} is no kind of task. Choose from: {known}.")
    return KINDS[name]


def make_task(spec: TaskSpec) -> Task:
    return kind_named(spec.kind)(spec)


def infer_task(column: LabelColumn, text_columns: Sequence[str], kind: str | None = None) -> TaskSpec:
    """The task that a label column poses. `kind` overrides the guess."""
    kind = kind or guess_kind(column)
    return kind_named(kind).pose(TaskSpec("file", kind, tuple(text_columns), column.name), column)


def with_metric(specs: Sequence[TaskSpec], metric: str) -> list[TaskSpec]:
    """Of several tasks, those that do not have the metric keep their own."""
    metric = METRIC_ALIASES.get(metric, metric)
    known = dict.fromkeys(name for spec in specs for name in KINDS[spec.kind].metric_names)
    if metric not in ("auto", *known):
        named = " or ".join(dict.fromkeys(spec.kind for spec in specs))
        raise SlothError(f"metric={metric} does not fit a {named} task. {suggest(metric, known)}")
    return [
        replace(spec, metric=metric) if metric in KINDS[spec.kind].metric_names else spec for spec in specs
    ]
