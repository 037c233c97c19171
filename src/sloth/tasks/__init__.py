"""What labels mean. A kind of task is one file here, which subclasses `Task`, and its line in `KINDS`."""

from collections.abc import Sequence

from sloth.data.examples import TaskSpec
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.guessing import guess_kind
from sloth.errors import SlothError
from sloth.tasks.classes import ClassTask
from sloth.tasks.classification import Binary, Classification
from sloth.tasks.masked_language import MaskedLanguage
from sloth.tasks.multilabel import MultiLabel
from sloth.tasks.ranking import Ranking
from sloth.tasks.regression import Regression
from sloth.tasks.task import TOP_SCORE, Task

__all__ = ["KINDS", "TOP_SCORE", "ClassTask", "Task", "infer_task", "kind_named", "make_task"]

KINDS: dict[str, type[Task]] = {
    "binary": Binary,
    "multiclass": Classification,
    "multilabel": MultiLabel,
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
