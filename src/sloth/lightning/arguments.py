"""The constructors' plain values, checked. What is left out comes from conf/, as on the command line.

Complete sections, such as a checkpoint's, are taken as they are.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, fields
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sloth.config.composing import compose_plain, compose_settings
from sloth.config.overrides import as_overrides, split_sources
from sloth.config.settings import DatasetSettings, ModuleSettings, describe
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError, suggest
from sloth.models.planning.plan import without_data
from sloth.runtime.task_spec import TaskSpec

Plain = Mapping[str, Any]


def module_settings(model: str, keys: Plain) -> ModuleSettings:
    known = [name for name in ModuleSettings.model_fields if name != "model"]
    for name in {key.lstrip("+").split(".")[0] for key in keys}.difference(known):
        raise SlothError(f"A module has no argument {name}. {suggest(name, known)}")
    with suppress(ValidationError):
        given = {"model": {"name": model}, "max_length": None, "init_from": None, **keys}
        settings = ModuleSettings.model_validate(given)
        if settings.optim.lr and settings.optim.head_lr and settings.head.pooling:  # none is left to choose
            return settings

    composed = without_data(compose_settings([f"model={model}", *as_overrides(keys)]))
    return ModuleSettings.model_validate(composed.model_dump(include=set(ModuleSettings.model_fields)))


def dataset_settings(
    dataset: Any, splits: Sequence[Any], keys: Plain
) -> tuple[DatasetSettings, dict[str, Any]]:
    """The settings, and those splits that are in memory."""
    known = ["train", "dev", "test", "batch_size", "objective", "seed", *DatasetSettings.model_fields]
    for name in {key.split(".")[0] for key in keys}.difference(known):
        raise SlothError(f"SlothDataModule has no argument {name}. {suggest(name, dict.fromkeys(known))}")
    is_preset = isinstance(dataset, str) and dataset.isidentifier()
    if not (dataset is None or is_preset or isinstance(dataset, Mapping)) and splits[0] is None:
        dataset, splits = None, [dataset, *splits[1:]]  # the rows themselves, as `build` takes them
    if not keys and all(split is None for split in splits):
        with suppress(ValidationError):
            return DatasetSettings.model_validate(dataset), {}

    files, in_memory = split_sources(*splits)
    preset = as_overrides({"dataset": dataset} if dataset else {})
    composed = compose_plain([*files, *preset, *as_overrides(keys, "dataset.")])["dataset"]
    try:
        return DatasetSettings.model_validate(composed), in_memory
    except ValidationError as error:
        raise SlothError(describe(error)) from None


def task_specs(tasks: Plain | Sequence[Plain | TaskSpec]) -> list[TaskSpec]:
    listed = [tasks] if isinstance(tasks, Mapping) else tasks
    if not (
        listed and isinstance(listed, list | tuple) and all(isinstance(t, Mapping | TaskSpec) for t in listed)
    ):
        raise SlothError(
            "tasks is data.tasks, or a dict for each task, such as {'classes': ['bad', 'good']}."
        )
    specs = [_task_spec(asdict(task) if isinstance(task, TaskSpec) else task) for task in listed]
    if len({spec.name for spec in specs}) < len(specs):
        raise SlothError("Each task needs a name of its own.")
    return specs


def _task_spec(task: Plain) -> TaskSpec:
    known = [field.name for field in fields(TaskSpec)]
    for key in task.keys() - set(known):
        raise SlothError(f"A task has no key {key}. {suggest(key, known)}")
    if isinstance(task.get("classes"), int | str):
        raise SlothError("A task's classes are a list of its labels, such as [0, 1] or ['bad', 'good'].")
    classes = [scalar(label) for label in task.get("classes", ())]
    kind = task.get("kind", {0: "regression", 2: "binary"}.get(len(classes), "multiclass"))
    texts = kind_named(kind).default_text_columns
    defaults = {"name": "task", "kind": kind, "text_columns": texts, "label_column": "label"}
    try:
        spec = TypeAdapter(TaskSpec).validate_python({**defaults, **task, "classes": classes})
    except ValidationError as error:
        raise SlothError(describe(error, prefix="tasks.")) from None
    needs = {
        "a name with no dot": spec.name and "." not in spec.name,
        "one or two text_columns": len(spec.text_columns) in (1, 2),
        "two or more different classes": len(set(classes)) == len(classes) != 1,
        **kind_named(kind).requirements(spec),
        "low to be less than high": spec.low < spec.high,
    }
    for need in (need for need, is_met in needs.items() if not is_met):
        raise SlothError(f"The task {spec.name!r} needs {need}.")
    return spec


def scalar(value: Any) -> Any:
    """NumPy's and torch's values as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value
