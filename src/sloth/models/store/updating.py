"""Carrying a head over to a task whose classes have changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sloth.console import log
from sloth.data.tables import cell_text
from sloth.errors import SlothError
from sloth.models.heads import DenseHead, Head, PrototypeHead
from sloth.models.spec import ModelSpec
from sloth.models.tasks import ClassTask, make_task
from sloth.runtime.labels import Class
from sloth.runtime.task_spec import TaskSpec


def earlier_tasks(
    start: ModelSpec, tasks: Sequence[TaskSpec], rename: Mapping[str, str]
) -> dict[str, TaskSpec]:
    """By this run's names, with their classes renamed. A lone task's name may differ."""
    known = {cell_text(label) for task in start.tasks for label in task.classes}

    def renamed(task: TaskSpec) -> TaskSpec:
        own = set(map(cell_text, task.classes))
        return task.renamed({old: new for old, new in rename.items() if old in own or old not in known})

    found = {task.name: renamed(task) for task in start.tasks}
    for name in set(rename.values()) - {cell_text(label) for task in tasks for label in task.classes}:
        raise SlothError(f"dataset.rename: this data has no class {name}.")
    if len(found) == len(tasks) == 1 and shared_classes(only := next(iter(found.values())), tasks[0]):
        return {tasks[0].name: only}
    return found


def shared_classes(old: TaskSpec, new: TaskSpec) -> dict[int, int]:
    """The old place of each new class that has one, if the two tasks are otherwise alike."""
    if not make_task(replace(old, classes=new.classes)).can_read(new):
        return {}
    places = {cell_text(label): place for place, label in enumerate(old.classes)}
    return {
        place: places[cell_text(label)]
        for place, label in enumerate(new.classes)
        if cell_text(label) in places
    }


@torch.no_grad()
def carry_over(old: Head, new: Head, task: ClassTask, shared: Mapping[int, int]) -> bool:
    """Copy the shared classes' rows, and any hidden layers. False for a head that has no such rows."""
    ours, theirs = list(shared), list(shared.values())
    if isinstance(old, PrototypeHead) and isinstance(new, PrototypeHead):
        new.prototypes[ours], new.bias[ours] = old.prototypes[theirs], old.bias[theirs]
    elif isinstance(old, DenseHead) and isinstance(new, DenseHead) and task.problem_type:
        new.hidden.load_state_dict(old.hidden.state_dict())
        layer = _by_class(torch.column_stack([old.output.weight, old.output.bias]))
        # A new class starts as the mean of the old ones, and so is never the answer until it has learnt.
        rows = layer.mean(0).repeat(len(task.spec.classes), 1)
        rows[:, :-1] *= not task.has_sets
        rows[ours] = layer[theirs]
        rows = task.from_class_logits(rows.T).T
        new.output.weight.copy_(rows[:, :-1])
        new.output.bias.copy_(rows[:, -1])
    else:
        return False
    new.known_classes = ours
    return True


def _by_class(layer: Tensor) -> Tensor:
    return torch.cat([-layer, layer]) / 2 if len(layer) == 1 else layer


def tell_of_changes(old: TaskSpec, new: TaskSpec) -> None:
    def lacking(ours: TaskSpec, theirs: TaskSpec) -> list[Class]:
        names = set(map(cell_text, theirs.classes))
        return [label for label in ours.classes if cell_text(label) not in names]

    added, dropped = lacking(new, old), lacking(old, new)
    if added:
        log.info(f"{new.name}: new classes: {', '.join(map(str, added)):.1000}.")
    if dropped:
        cure = (
            "If one has a new name, set dataset.rename.OLD=NEW." if added else "To keep one, add rows of it."
        )
        log.warning(
            f"{new.name}: the model will no longer answer {', '.join(map(str, dropped)):.1000}, "
            f"which this data lacks. {cure}"
        )
