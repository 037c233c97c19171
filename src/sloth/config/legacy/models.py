"""What the model.json of earlier releases lacks.

Most keys that it gained need nothing here, only a default in `ModelSpec` that means the old behaviour.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from sloth.files import damage_explained
from sloth.runtime.calibration import Blend
from sloth.runtime.schema import InputColumn
from sloth.runtime.task_spec import TaskSpec

TREES_FILE = "baselines.safetensors"
NUMBER_MARKER = -1  # in place of a category's hash
LEAST_AMOUNT = 100  # a column that stays below it may be measurements, padded with zeros as in 1.250


def with_column_types(tasks: Sequence[TaskSpec], blends: Mapping[str, Blend], folder: Path) -> list[TaskSpec]:
    """Add the column types that a model saved in format 3 lacks, by reading them from its boosted trees.

    Args:
        tasks: The model's tasks, as model.json has them.
        blends: The blend of each task that has one.
        folder: The model folder.

    Returns:
        The tasks, in which each column is parsed as the model's trees learnt it.

    Raises:
        SlothError: If the file of the trees is missing or damaged.
    """
    typed_tasks = []
    for task in tasks:
        has_trees = task.name in blends and "trees" in blends[task.name].baselines
        if has_trees and not task.typed_fields:
            task = replace(task, typed_fields=_columns_of_trees(task, folder / TREES_FILE))
        typed_tasks.append(task)
    return typed_tasks


def _columns_of_trees(task: TaskSpec, file: Path) -> tuple[InputColumn, ...]:
    with damage_explained(file, SafetensorError), safe_open(file, "numpy") as arrays:
        fields = arrays.get_tensor(f"{task.name}/trees/fields")
        categories = arrays.get_tensor(f"{task.name}/trees/categories")
        is_split = arrays.get_tensor(f"{task.name}/trees/is_leaf") == 0
        split_fields = fields[arrays.get_tensor(f"{task.name}/trees/feature_idx")[is_split]]
        thresholds = arrays.get_tensor(f"{task.name}/trees/num_threshold")[is_split]

    columns = []
    for index, name in enumerate(task.table_fields):
        if NUMBER_MARKER in categories[fields == index]:
            column = InputColumn(name, type="number", percent="ignored")
            if _split_amounts(thresholds[split_fields == index]):
                column = replace(column, three_decimals_mark=None)
            columns.append(column)
        else:
            columns.append(InputColumn(name, type="category"))
    return tuple(columns)


def _split_amounts(thresholds: np.ndarray) -> bool:
    """Tell from the trees' thresholds whether a column held large numbers with at most two decimals."""
    # A threshold is halfway between two training values, so twice it has no more decimals than they have.
    sums = 2 * thresholds[np.isfinite(thresholds)]
    has_large_numbers = np.any(np.abs(sums) >= 2 * LEAST_AMOUNT)
    return bool(has_large_numbers and np.allclose(sums, sums.round(2), rtol=1e-9, atol=0))
