"""Applying the cheap models that can be blended with an encoder: the majority class, n-grams and trees."""

from collections.abc import Iterable, Mapping

import numpy as np

from ..task_spec import TaskSpec
from .baseline import Arrays, Baseline, Majority, arrays_under
from .combined import BASELINES, EARLIER, Combined
from .ngrams import Ngrams
from .similarities import SimilarityTrees
from .trees import Trees

__all__ = [
    "BASELINES",
    "EARLIER",
    "Arrays",
    "Baseline",
    "Combined",
    "Majority",
    "Ngrams",
    "SimilarityTrees",
    "Trees",
    "read_baselines",
    "stored_arrays",
]


def read_baselines(
    arrays: Mapping[str, np.ndarray], task: TaskSpec, names: Iterable[str]
) -> dict[str, Baseline]:
    """Restore the baselines of one task's blend.

    Args:
        arrays: The contents of baselines.safetensors.
        task: The task.
        names: The baselines that its blend has.

    Returns:
        Each baseline, by name.

    Raises:
        LookupError: If a name is unknown, or an array is missing.
    """
    baselines = {}
    for name in names:
        baseline = BASELINES[name](task, arrays_under(f"{task.name}/{name}/", arrays))
        baseline.outputs([("",) * len(task.text_columns)])  # so that a missing array is noticed now
        baselines[name] = baseline
    return baselines


def stored_arrays(baselines: Mapping[str, Mapping[str, Baseline]]) -> Arrays:
    """Collect the contents of baselines.safetensors.

    Args:
        baselines: The baselines of each task's blend, by the task's name and then by their own.

    Returns:
        All their arrays, each under the name `TASK/BASELINE/ARRAY`.
    """
    arrays: Arrays = {}
    for task, task_baselines in baselines.items():
        for name, baseline in task_baselines.items():
            arrays |= {f"{task}/{name}/{key}": array for key, array in baseline.arrays.items()}
    return arrays
