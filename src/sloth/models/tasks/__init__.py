"""The learning problem of each kind of task: its targets, loss, divergence and metrics.

A kind's labels are read in `sloth.data.labels.kinds`, and its outputs become answers in
`sloth.runtime.decoding`.
"""

from sloth.data.labels.kinds import kind_named
from sloth.models.tasks.classes import ClassTask
from sloth.models.tasks.classification import Binary, Classification
from sloth.models.tasks.masked_language import MaskedLanguage
from sloth.models.tasks.multilabel import MultiLabel
from sloth.models.tasks.ordinal import Ordinal
from sloth.models.tasks.ranking import Ranking
from sloth.models.tasks.regression import Regression
from sloth.models.tasks.task import Task
from sloth.runtime.task_spec import TaskSpec

__all__ = ["TASKS", "ClassTask", "Task", "make_task"]

# One for each name in sloth.data.labels.kinds.KINDS.
TASKS: dict[str, type[Task]] = {
    "binary": Binary,
    "multiclass": Classification,
    "multilabel": MultiLabel,
    "ordinal": Ordinal,
    "regression": Regression,
    "ranking": Ranking,
    "mlm": MaskedLanguage,
}


def make_task(spec: TaskSpec) -> Task:
    """Build the learning problem that a spec describes.

    Args:
        spec: The task's kind, with its classes or its scale.

    Returns:
        A new task, with no class weights, smoothing or added metrics yet.

    Raises:
        SlothError: If the kind is unknown, or does not have the spec's metric.
    """
    kind_named(spec.kind)  # which explains an unknown kind
    return TASKS[spec.kind](spec)
