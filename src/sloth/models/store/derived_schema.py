"""The column types of a model of format 3, which only the arrays of its trees record."""

from dataclasses import replace
from pathlib import Path

from safetensors import SafetensorError, safe_open

from sloth.files import damage_explained
from sloth.models.spec import ModelSpec
from sloth.runtime.schema import InputColumn
from sloth.runtime.task_spec import TaskSpec

TREES_FILE = "baselines.safetensors"
NUMBER_MARKER = -1  # in place of a category's hash


def with_derived_schemas(spec: ModelSpec, folder: Path) -> ModelSpec:
    """Give a type to the columns of a model that was saved without any.

    Args:
        spec: The model's spec, as model.json has it.
        folder: The model folder.

    Returns:
        The spec, in which each column is parsed as the model's trees learnt it.

    Raises:
        SlothError: If the file of the trees is missing or damaged.
    """
    tasks = []
    for task in spec.tasks:
        has_trees = task.name in spec.blends and "trees" in spec.blends[task.name].baselines
        if has_trees and not task.typed_fields:
            task = replace(task, typed_fields=_columns_of_trees(task, folder / TREES_FILE))
        tasks.append(task)
    return spec.replace(tasks=tasks)


def _columns_of_trees(task: TaskSpec, file: Path) -> tuple[InputColumn, ...]:
    with damage_explained(file, SafetensorError), safe_open(file, "numpy") as arrays:
        fields = arrays.get_tensor(f"{task.name}/trees/fields")
        categories = arrays.get_tensor(f"{task.name}/trees/categories")

    columns = []
    for index, name in enumerate(task.table_fields):
        if NUMBER_MARKER in categories[fields == index]:
            columns.append(InputColumn(name, type="number", percent="ignored"))
        else:
            columns.append(InputColumn(name, type="category"))
    return tuple(columns)
