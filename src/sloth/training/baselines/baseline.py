"""What a baseline is. It gives outputs as a head does, and all that it has learnt is arrays."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sloth.models.tasks import ClassTask, Task
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts

Arrays = dict[str, np.ndarray]


class Baseline(ABC):
    def __init__(self, task: Task, arrays: Arrays) -> None:
        self.task, self.arrays = task, arrays

    @classmethod
    def suits(cls, task: Task) -> bool:
        """Whether an output is a logit for a class, or a plain score."""
        return task.decoder.has_standard_head and not (task.has_queries or task.spec.activation)

    @classmethod
    @abstractmethod
    def fit(cls, task: Task, rows: Sequence[Texts], labels: Sequence[Label]) -> Self: ...

    @abstractmethod
    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        """[rows, task.size]"""


class Majority(Baseline):
    """The classes' shares, or the mean score, whatever the row."""

    @classmethod
    def fit(cls, task: Task, rows: Sequence[Texts], labels: Sequence[Label]) -> Self:
        return cls(task, {"bias": np.array([constant(task, each) for each in target_columns(task, labels)])})

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        return np.tile(self.arrays["bias"], (len(rows), 1))


def target_columns(task: Task, labels: Sequence[Label]) -> np.ndarray:
    """[task.size, rows]. Each output is learnt by itself: a class against the rest, or the score."""
    targets = task.targets(labels)
    columns = task.one_hot(targets)[:, -task.size :] if isinstance(task, ClassTask) else targets[:, None]
    return columns.numpy().T


def constant(task: Task, column: np.ndarray) -> float:
    if not task.has_classes:
        return float(column.mean())
    return float(np.log((column.sum() + 0.5) / ((~column).sum() + 0.5)))


def fit_linear(task: Task, features: Any, labels: Sequence[Label], c: float) -> tuple[np.ndarray, np.ndarray]:
    """Logistic or ridge regression: its weights [task.size, features] and its biases."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    columns = target_columns(task, labels)
    weight = np.zeros((task.size, features.shape[1]), dtype=np.float32)
    bias = np.array([constant(task, column) for column in columns], dtype=np.float32)
    balanced = None if task.has_sets else "balanced"  # or the penalty would all but silence a rare class
    solver = {"solver": "liblinear", "dual": True, "tol": 1e-2, "random_state": 0}
    model = (
        LogisticRegression(C=c, class_weight=balanced, **solver) if task.has_classes else Ridge(alpha=10 / c)
    )
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for place, column in enumerate(columns):
            if weight.size and column.min() < column.max():
                model.fit(features, column)
                weight[place], bias[place] = model.coef_.ravel(), np.ravel(model.intercept_)[0]
    return weight, bias
