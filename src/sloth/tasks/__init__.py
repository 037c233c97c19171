"""What labels mean. Each kind of task is one file."""

from sloth.data.examples import TaskSpec
from sloth.tasks.classification import Classification
from sloth.tasks.masked_language import MaskedLanguage
from sloth.tasks.regression import TOP_SCORE, Regression
from sloth.tasks.task import Task

__all__ = ["TOP_SCORE", "Classification", "MaskedLanguage", "Regression", "Task", "make_task"]

KINDS: dict[str, type[Task]] = {
    "binary": Classification,
    "multiclass": Classification,
    "regression": Regression,
    "mlm": MaskedLanguage,
}


def make_task(spec: TaskSpec) -> Task:
    return KINDS[spec.kind](spec)
