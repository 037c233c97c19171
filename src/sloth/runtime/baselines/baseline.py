"""The base class of baselines, and the simplest of them."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np

from ..rows import Texts
from ..task_spec import TaskSpec

Arrays = dict[str, np.ndarray]


class Baseline(ABC):
    """A fitted model that needs no encoder. It gives outputs as a head does.

    Args:
        task: The task that it answers.
        arrays: All that it has learnt. Every baseline has a `bias`, with an element for each output.
    """

    def __init__(self, task: TaskSpec, arrays: Arrays) -> None:
        self.task = task
        self.arrays = arrays

    @abstractmethod
    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        """Compute each row's logits or score.

        Args:
            rows: Rows as the task's schema reads them.

        Returns:
            The outputs, as [rows, outputs].
        """


class Majority(Baseline):
    """Gives every row the same outputs: the log-odds of each class, or the mean score."""

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        return np.tile(self.arrays["bias"], (len(rows), 1))


def arrays_under(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Select the arrays whose names start with `prefix`, and take it off their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}
