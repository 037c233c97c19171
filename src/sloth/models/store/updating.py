"""Matching an earlier model's tasks to a run's, and carrying a head over where the classes have changed."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sloth.console import log
from sloth.data.labels.classes import meaning
from sloth.data.labels.kinds import make_label_kind
from sloth.data.tables import cell_text
from sloth.errors import SlothError
from sloth.models.heads import DenseHead, Head, PrototypeHead
from sloth.models.spec import ModelSpec
from sloth.models.tasks import ClassTask
from sloth.runtime.labels import Class
from sloth.runtime.task_spec import TaskSpec


def earlier_tasks(
    start: ModelSpec, tasks: Sequence[TaskSpec], rename: Mapping[str, str]
) -> dict[str, TaskSpec]:
    """List the tasks of the model that a run starts from, with their classes renamed.

    Args:
        start: The earlier model.
        tasks: The run's tasks.
        rename: The new name of each renamed class. Two classes may get the same one.

    Returns:
        The earlier tasks, by their names in this run. Where each side has one task and the two share
        classes, they match whatever they are called.

    Raises:
        SlothError: If the model lacks an old name, or the run lacks a new one.
    """
    all_classes = {cell_text(name) for task in start.tasks for name in task.classes}
    renamed = {}
    for task in start.tasks:
        classes = set(map(cell_text, task.classes))
        # A name that no task has stays in, so that `renamed` reports it.
        names = {old: new for old, new in rename.items() if old in classes or old not in all_classes}
        renamed[task.name] = task.renamed(names)

    new_classes = {_key(name) for task in tasks for name in task.classes}
    missing = [name for name in rename.values() if _key(name) not in new_classes]
    if missing:
        raise SlothError(f"dataset.rename: this data has no class {missing[0]}.")

    if len(renamed) == len(tasks) == 1:
        (earlier,) = renamed.values()
        if shared_classes(earlier, tasks[0]):
            return {tasks[0].name: earlier}
    return renamed


def shared_classes(old: TaskSpec, new: TaskSpec) -> dict[int, list[int]]:
    """Find the classes that two tasks have in common.

    Args:
        old: The earlier task, with its classes renamed.
        new: The run's task.

    Returns:
        For the index of each shared class in `new`, its indices in `old`: several, if classes were merged.
        It is empty if the tasks differ in more than their classes.
    """
    if not make_label_kind(replace(old, classes=new.classes)).can_read(new):
        return {}
    old_indices: dict[Hashable, list[int]] = {}
    for index, name in enumerate(old.classes):
        old_indices.setdefault(_key(name), []).append(index)
    keys = list(map(_key, new.classes))
    return {index: old_indices[key] for index, key in enumerate(keys) if key in old_indices}


@torch.no_grad()
def carry_over(old: Head, new: Head, task: ClassTask, shared: Mapping[int, list[int]]) -> bool:
    """Copy a head's hidden layers and its weights for the shared classes. Merged classes get their mean.

    Args:
        old: The earlier head.
        new: A head of the same shape for the new classes, which is changed in place.
        task: The new head's task.
        shared: What `shared_classes` gives.

    Returns:
        False if the head has no weights for each class, and so nothing was copied.
    """
    if isinstance(old, PrototypeHead) and isinstance(new, PrototypeHead):
        for index, old_indices in shared.items():
            new.prototypes[index] = old.prototypes[old_indices].mean(0)
            new.bias[index] = old.bias[old_indices].mean()
    elif isinstance(old, DenseHead) and isinstance(new, DenseHead) and task.decoder.has_standard_head:
        new.hidden.load_state_dict(old.hidden.state_dict())
        old_rows = class_rows(old)
        # A new class starts as the mean of the old ones, and so is never the answer until it has learnt.
        rows = old_rows.mean(0).repeat(len(task.spec.classes), 1)
        if task.has_sets:
            rows[:, :-1] = 0
        for index, old_indices in shared.items():
            rows[index] = old_rows[old_indices].mean(0)
        set_class_rows(new, task, rows)
    else:
        return False
    new.known_classes = list(shared)
    return True


def class_rows(head: DenseHead) -> Tensor:
    """Return a head's output layer as [classes, inputs + 1], with the bias last, even for two classes."""
    rows = torch.column_stack([head.output.weight, head.output.bias]).detach()
    if len(rows) == 1:
        return torch.cat([-rows, rows]) / 2
    return rows


@torch.no_grad()
def set_class_rows(head: DenseHead, task: ClassTask, rows: Tensor) -> None:
    """Set the output layer of a task's head from rows in the form that `class_rows` gives."""
    layer = task.from_class_logits(rows.T).T
    head.output.weight.copy_(layer[:, :-1])
    head.output.bias.copy_(layer[:, -1])


def log_class_changes(old: TaskSpec, new: TaskSpec) -> None:
    """Name the classes that a run adds, and warn of those that it drops.

    Args:
        old: The earlier task, with its classes renamed.
        new: The run's task.
    """
    added = _classes_only_in(new, old)
    dropped = _classes_only_in(old, new)
    if added:
        log.info(f"{new.name}: new classes: {', '.join(map(str, added)):.1000}.")
    if dropped:
        hint = "To keep one, add rows of it."
        if added:
            hint = "If one has a new name, set dataset.rename.OLD=NEW."
        log.warning(
            f"{new.name}: the model will no longer answer {', '.join(map(str, dropped)):.1000}, "
            f"which this data lacks. {hint}"
        )


def _classes_only_in(task: TaskSpec, other: TaskSpec) -> list[Class]:
    other_keys = set(map(_key, other.classes))
    return [name for name in task.classes if _key(name) not in other_keys]


def _key(name: Class) -> Hashable:
    return meaning(cell_text(name))
