"""What labels mean. Each kind of task is one file."""

from sloth.data.examples import TaskSpec
from sloth.tasks.classes import ClassTask
from sloth.tasks.classification import Binary, Classification
from sloth.tasks.masked_language import MaskedLanguage
from sloth.tasks.multilabel import MultiLabel
from sloth.tasks.ranking import Ranking
from sloth.tasks.regression import Regression
from sloth.tasks.task import TOP_SCORE, Task

__all__ = ["KINDS", "TOP_SCORE", "ClassTask", "Task", "make_task"]

KINDS: dict[str, type[Task]] = {
    "binary": Binary,
    "multiclass": Classification,
    "multilabel": MultiLabel,
    "regression": Regression,
    "ranking": Ranking,
    "mlm": MaskedLanguage,
}


def make_task(spec: TaskSpec) -> Task:
    return KINDS[spec.kind](spec)
