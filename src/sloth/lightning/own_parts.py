"""A task's loss and further metrics, from the classes that the settings name."""

import warnings
from collections.abc import Iterable, Mapping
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
    """The user's, one for each task. Their parameters are to be trained and checkpointed."""
    for task in tasks.values():
        task.smoothing = settings.label_smoothing
    if not (keys := settings.loss):
        return nn.ModuleList()
    chosen = _named(tasks, keys, "loss")
    if len({(task.has_classes, task.has_sets) for task in chosen}) > 1:
        raise SlothError(f"One loss cannot suit all of {', '.join(tasks)}. Say which with +loss.tasks=[...].")
    losses = nn.ModuleList()
    for task in chosen:
        if task.has_queries:
            raise SlothError("A ranking's loss compares rows: write it as a loss term, with task_weight=0.")
        task.criterion = loss = instantiate(keys, "loss", nn.Module, **_shape(task))
        losses.append(loss)
        if not task.reads_tokens:
            labels = _some_labels(task)
            try:
                task.training_loss(torch.zeros(len(labels), task.size), task.targets(labels))
            except Exception as error:  # anyone's class
                given = "a logit for each class" if task.has_classes else "scores"
                raise SlothError(
                    f"loss: {keys.target} fails on {given} and their targets: {error}"
                ) from error
    return losses


def add_metrics(tasks: Mapping[str, Task], settings: ModuleSettings, is_whole_run: bool = True) -> None:
    """Each goes to the tasks that it names, or else to those that it can score."""
    for name, keys in settings.metrics.items():
        key, refusals = f"metrics.{name}", []
        if name in DETAILS or "/" in name:
            raise SlothError(f"A metric cannot be named {name}.")
        chosen = _named(tasks, keys, key) if is_whole_run else list(tasks.values())
        for task in (each for each in chosen if each.spec.name in (keys.tasks or tasks)):
            if refusal := _add(task, name, keys):
                refusals.append(f"{key} cannot score {task.spec.name}: {refusal}")
            elif name == settings.metric:
                if task.has_queries:
                    known = ", ".join(task.label_kind.metric_names)
                    raise SlothError(f"A ranking's best model is picked by one of {known}.")
                if task.added[name].higher_is_better is None:
                    raise SlothError(
                        f"metric={name}: {keys.target} does not say which way is better. "
                        "Give its class higher_is_better = True or False."
                    )
                task.picks_by = name
        if is_whole_run and refusals and (keys.tasks or len(refusals) == len(tasks)):
            raise SlothError("\n".join(refusals))


def _add(task: Task, name: str, keys: ForTasks) -> str | None:
    """Why not, if it fails on some made-up rows."""
    if task.reads_tokens:
        return "it has no answers for rows."
    labels = _some_labels(task)
    estimates = task.predict_proba(torch.linspace(0, 4, len(labels) * task.size).view(len(labels), -1))
    taken_names = set(task.label_kind.metric_names)
    if not task.has_queries:
        taken_names = set(figures(task.compute_metrics(estimates, labels)))
    if name in taken_names:
        return "it has a metric of that name already. Choose another name."
    try:
        task.added[name] = instantiate(keys, f"metrics.{name}", Metric, **_shape(task))  # type: ignore[type-abstract]
        with warnings.catch_warnings(action="ignore"):
            if task.has_queries:
                task.added_scores(
                    torch.from_numpy(estimates[:, 0]),
                    torch.arange(len(labels)) % 2,
                    indexes=torch.zeros(len(labels)).long(),
                )
            else:
                task.compute_metrics(estimates, labels)
    except Exception as error:  # anyone's class
        task.added.pop(name, None)
        return f"it must give one number, and failed with: {error}"
    return None


def _named(tasks: Mapping[str, Task], keys: ForTasks, key: str) -> list[Task]:
    names: Iterable[str] = keys.tasks or tasks
    for name in set(names) - tasks.keys():
        raise SlothError(f"{key}.tasks: this run has no task {name}. {suggest(name, tasks)}")
    return [tasks[name] for name in names]


def _shape(task: Task) -> dict[str, Any]:
    """Under torchmetrics' names."""
    if not (count := len(task.spec.classes)):
        return {"low": task.spec.low, "high": task.spec.high}
    if task.has_sets:
        return {"task": "multilabel", "num_labels": count}
    return {"task": "binary" if task.size == 1 else "multiclass", "num_classes": count}


def _some_labels(task: Task) -> list[Label]:
    spec = task.spec
    if not spec.classes:
        return torch.linspace(spec.low, spec.high, PROBE_ROWS, dtype=torch.float64).tolist()
    classes = (spec.classes * PROBE_ROWS)[:PROBE_ROWS]
    return [LabelSet([each]) if task.has_sets else each for each in classes]
