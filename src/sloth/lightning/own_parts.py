"""Giving tasks the user's own loss and metrics, from `loss._target_` and `metrics.NAME._target_`.

Each is tried on a few made-up rows, so that one that does not suit its task fails before training.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torchmetrics import Metric

from sloth.config.instantiating import instantiate
from sloth.config.settings import ModuleSettings
from sloth.config.settings.module import ForTasks
from sloth.data.scores import DETAILS, figures
from sloth.errors import SlothError, suggest
from sloth.models.tasks import Task
from sloth.runtime.labels import Label, LabelSet

PROBE_ROWS = 12


def add_losses(tasks: Mapping[str, Task], settings: ModuleSettings) -> nn.ModuleList:
    """Set each task's label smoothing, and replace its loss with the user's if the settings name one.

    Args:
        tasks: A module's tasks, by name.
        settings: The module's settings.

    Returns:
        The user's loss of each task that got one. The module holds them, to train and save their parameters.

    Raises:
        SlothError: If the loss does not suit a task that it is for.
    """
    for task in tasks.values():
        task.smoothing = settings.label_smoothing
    losses = nn.ModuleList()
    component = settings.loss
    if component is None:
        return losses

    _check_task_names(tasks, component, "loss")
    chosen = [tasks[name] for name in component.tasks or tasks]
    if len({(task.has_classes, task.has_sets) for task in chosen}) > 1:
        raise SlothError(f"One loss cannot suit all of {', '.join(tasks)}. Say which with +loss.tasks=[...].")
    for task in chosen:
        if task.has_queries:
            raise SlothError("A ranking's loss compares rows: write it as a loss term, with task_weight=0.")
        task.criterion = instantiate(component, "loss", nn.Module, **_task_arguments(task))
        losses.append(task.criterion)
        if not task.reads_tokens:
            _check_loss_runs(task, component)
    return losses


def _check_loss_runs(task: Task, component: ForTasks) -> None:
    labels = _probe_labels(task)
    try:
        task.training_loss(torch.zeros(len(labels), task.size), task.targets(labels))
    except Exception as error:  # anyone's class
        given = "a logit for each class" if task.has_classes else "scores"
        raise SlothError(f"loss: {component.target} fails on {given} and their targets: {error}") from error


def add_metrics(tasks: Mapping[str, Task], settings: ModuleSettings, is_whole_run: bool = True) -> None:
    """Give each of the user's metrics to the tasks that it names, or else to those that it can score.

    Args:
        tasks: Tasks by name.
        settings: The module's settings.
        is_whole_run: Whether these are all of a run's tasks. If not, a metric need not suit any of them.

    Raises:
        SlothError: If a metric suits no task, or not one that it names, or cannot pick the best model.
    """
    for name, component in settings.metrics.items():
        key = f"metrics.{name}"
        if name in DETAILS or "/" in name:
            raise SlothError(f"A metric cannot be named {name}.")
        if is_whole_run:
            _check_task_names(tasks, component, key)

        refusals = []
        for task in tasks.values():
            if component.tasks and task.spec.name not in component.tasks:
                continue
            reason = _try_adding_metric(task, name, component)
            if reason:
                refusals.append(f"{key} cannot score {task.spec.name}: {reason}")
            elif name == settings.metric:
                _select_models_by(task, name, component)
        suits_no_task = len(refusals) == len(tasks)
        if is_whole_run and refusals and (component.tasks or suits_no_task):
            raise SlothError("\n".join(refusals))


def _try_adding_metric(task: Task, name: str, component: ForTasks) -> str | None:
    """Add a metric to a task and return None, or return the reason why it cannot score that task."""
    if task.reads_tokens:
        return "it has no answers for rows."
    labels = _probe_labels(task)
    outputs = torch.linspace(0, 4, len(labels) * task.size).view(len(labels), -1)
    estimates = task.predict_proba(outputs)
    if task.has_queries:
        built_in = set(task.label_kind.metric_names)
    else:
        built_in = set(figures(task.compute_metrics(estimates, labels)))
    # Earlier releases had no Matthews' correlation, and their runs may bring one of that name.
    if name in built_in - {"matthews"}:
        return "it has a metric of that name already. Choose another name."
    try:
        task.added[name] = instantiate(component, f"metrics.{name}", Metric, **_task_arguments(task))  # type: ignore[type-abstract]
        with warnings.catch_warnings(action="ignore"):
            if task.has_queries:
                is_relevant = torch.arange(len(labels)) % 2
                scores = torch.from_numpy(estimates[:, 0])
                task.added_scores(scores, is_relevant, indexes=torch.zeros(len(labels)).long())
            else:
                task.compute_metrics(estimates, labels)
    except Exception as error:  # anyone's class
        task.added.pop(name, None)
        return f"it must give one number, and failed with: {error}"
    return None


def _select_models_by(task: Task, name: str, component: ForTasks) -> None:
    """Make a user's metric the one that picks a task's best model."""
    if task.has_queries:
        known = ", ".join(task.label_kind.metric_names)
        raise SlothError(f"A ranking's best model is picked by one of {known}.")
    if task.added[name].higher_is_better is None:
        raise SlothError(
            f"metric={name}: {component.target} does not say which way is better. "
            "Give its class higher_is_better = True or False."
        )
    task.picks_by = name


def _check_task_names(tasks: Mapping[str, Task], component: ForTasks, key: str) -> None:
    for name in component.tasks or ():
        if name not in tasks:
            raise SlothError(f"{key}.tasks: this run has no task {name}. {suggest(name, tasks)}")


def _task_arguments(task: Task) -> dict[str, Any]:
    """Describe a task to a loss's or a metric's constructor, under the names that torchmetrics uses."""
    class_count = len(task.spec.classes)
    if class_count == 0:
        return {"low": task.spec.low, "high": task.spec.high}
    if task.has_sets:
        return {"task": "multilabel", "num_labels": class_count}
    return {"task": "binary" if task.size == 1 else "multiclass", "num_classes": class_count}


def _probe_labels(task: Task) -> list[Label]:
    """Make up a few labels that cover the task's classes or its scale."""
    spec = task.spec
    if not spec.classes:
        return torch.linspace(spec.low, spec.high, PROBE_ROWS, dtype=torch.float64).tolist()
    classes = (spec.classes * PROBE_ROWS)[:PROBE_ROWS]
    return [LabelSet([label]) if task.has_sets else label for label in classes]
