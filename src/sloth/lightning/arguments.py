"""Checking the arguments of modules and DataModules, and filling in their defaults from conf/."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sloth.config.composing import make_settings
from sloth.config.keywords import config_from_keywords
from sloth.config.presets import is_checkpoint
from sloth.config.settings import DatasetSettings, ModuleSettings, describe
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError, suggest
from sloth.models.planning.plan import without_data
from sloth.runtime.task_spec import TaskSpec

Plain = Mapping[str, Any]

MODULE_GROUPS = ("backbone", "head", "reg", "aux")  # the arguments that may name presets


def module_settings(owner: str, model: str, arguments: Plain) -> ModuleSettings:
    """Turn a module's arguments into complete settings.

    Args:
        owner: The name of the module's class, for messages.
        model: The module's preset in conf/model/.
        arguments: Its keyword arguments. None stands for the default.

    Returns:
        The settings. Complete arguments, such as a checkpoint's, are taken as they are, whatever the
        defaults have become since.

    Raises:
        SlothError: If an argument is unknown or invalid.
    """
    keys = {key: value for key, value in arguments.items() if value is not None}
    _check_names(owner, keys, known=[name for name in ModuleSettings.model_fields if name != "model"])
    with suppress(ValidationError):
        complete = {"model": {"name": model}, "max_length": None, "init_from": None, **keys}
        settings = ModuleSettings.model_validate(complete)
        if settings.optim.lr and settings.optim.head_lr and settings.head.pooling:  # none is left to choose
            return settings

    backbone = keys.get("backbone")
    if isinstance(backbone, str | os.PathLike) and is_checkpoint(os.fspath(backbone)):
        keys["backbone"] = {"name": backbone}
    presets = {"model": model}
    for group in MODULE_GROUPS:
        if isinstance(keys.get(group), str | os.PathLike | list | tuple):
            presets[group] = keys.pop(group)
    planned = without_data(make_settings(config_from_keywords(presets, keys)))
    return ModuleSettings.model_validate(planned.model_dump(include=set(ModuleSettings.model_fields)))


def dataset_settings(
    dataset: Any, train: Any, dev: Any, test: Any, unlabelled: Any, keys: Plain
) -> tuple[DatasetSettings, dict[str, Any]]:
    """Turn the arguments of a `SlothDataModule`, which describes them, into complete settings.

    Returns:
        The settings, and by name those splits that are lists or DataFrames and so have no place in them.

    Raises:
        SlothError: If an argument is unknown or invalid.
    """
    known = [name for name in DatasetSettings.model_fields if name != "target"]
    _check_names("SlothDataModule", keys, known=[*known, "batch_size", "objective", "seed", "collator"])
    is_preset = isinstance(dataset, str) and dataset.isidentifier()
    if train is None and not (is_preset or isinstance(dataset, Mapping)):  # it is the rows, as for `build`
        train = dataset
        dataset = None

    given = {"train": train, "dev": dev, "test": test, "unlabelled": unlabelled}
    splits = {name: rows for name, rows in given.items() if rows is not None}
    if not keys and not splits:
        with suppress(ValidationError):
            return DatasetSettings.model_validate(dataset), {}

    files = {name: rows for name, rows in splits.items() if isinstance(rows, str | os.PathLike)}
    in_memory = {name: rows for name, rows in splits.items() if name not in files}
    presets = {}
    if splits.keys() - {"unlabelled"}:
        presets["dataset"] = "file"
    if isinstance(dataset, Mapping):
        keys = {**dataset, **keys}
    elif dataset is not None:
        presets["dataset"] = dataset
    config = config_from_keywords(presets, {"dataset": {**files, **keys}})
    try:
        return DatasetSettings.model_validate(config["dataset"]), in_memory
    except ValidationError as error:
        raise SlothError(describe(error)) from None


def task_specs(tasks: Plain | Sequence[Plain | TaskSpec]) -> list[TaskSpec]:
    """Turn a module's first argument into a checked spec for each task, or raise `SlothError`."""
    if isinstance(tasks, Mapping):
        tasks = [tasks]
    is_list = isinstance(tasks, list | tuple) and len(tasks) > 0
    if not (is_list and all(isinstance(task, Mapping | TaskSpec) for task in tasks)):
        raise SlothError(
            "tasks is data.tasks, or a dict for each task, such as {'classes': ['bad', 'good']}."
        )
    specs = [_task_spec(asdict(task) if isinstance(task, TaskSpec) else task) for task in tasks]
    if len({spec.name for spec in specs}) < len(specs):
        raise SlothError("Each task needs a name of its own.")
    return specs


def to_python(value: Any) -> Any:
    """Convert a NumPy or torch value to Python's own types, and leave any other as it is."""
    return value.tolist() if hasattr(value, "tolist") else value


def _check_names(owner: str, keys: Iterable[str], known: list[str]) -> None:
    for key in keys:
        name = key.lstrip("+").split(".")[0]
        if name not in known:
            raise SlothError(f"{owner} has no argument {name}. {suggest(name, known)}")


def _task_spec(task: Plain) -> TaskSpec:
    known = [field.name for field in fields(TaskSpec)]
    for key in task:
        if key not in known:
            raise SlothError(f"A task has no key {key}. {suggest(key, known)}")
    if isinstance(task.get("classes"), int | str):
        raise SlothError("A task's classes are a list of its labels, such as [0, 1] or ['bad', 'good'].")

    classes = [to_python(label) for label in task.get("classes", ())]
    kind = task.get("kind", _default_kind(len(classes)))
    text_columns = kind_named(kind).default_text_columns
    defaults = {"name": "task", "kind": kind, "text_columns": text_columns, "label_column": "label"}
    try:
        spec = TypeAdapter(TaskSpec).validate_python({**defaults, **task, "classes": classes})
    except ValidationError as error:
        raise SlothError(describe(error, prefix="tasks.")) from None

    requirements = {
        "a name with no dot": spec.name and "." not in spec.name,
        "one or two text_columns": len(spec.text_columns) in (1, 2),
        "two or more different classes": len(classes) != 1 and len(set(classes)) == len(classes),
        **kind_named(kind).requirements(spec),
        "low to be less than high": spec.low < spec.high,
    }
    for requirement, is_met in requirements.items():
        if not is_met:
            raise SlothError(f"The task {spec.name!r} needs {requirement}.")
    return spec


def _default_kind(class_count: int) -> str:
    if class_count == 0:
        return "regression"
    if class_count == 2:
        return "binary"
    return "multiclass"
