"""The base class of what fits a baseline, and the pieces of fitting that several baselines share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from sloth.models.tasks import ClassTask, Task
from sloth.runtime.baselines import Baseline, Majority
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts


def baselines_suit(task: Task) -> bool:
    """Tell whether any baseline can answer a task, whose outputs must be class logits or a plain score."""
    return task.decoder.has_standard_head and not (task.has_queries or task.spec.activation)


class Learner(ABC):
    """Fits one kind of baseline."""

    def suits(self, task: Task) -> bool:
        """Tell whether this baseline can answer a task."""
        return baselines_suit(task)

    @abstractmethod
    def fit(self, task: Task, rows: Sequence[Texts], labels: Sequence[Label]) -> Baseline:
        """Fit the baseline.

        Args:
            task: A task that it suits.
            rows: The training rows.
            labels: Each row's label.

        Returns:
            The fitted baseline.
        """


class MajorityLearner(Learner):
    """Learns the share of each class, or the mean score."""

    def fit(self, task: Task, rows: Sequence[Texts], labels: Sequence[Label]) -> Majority:
        return Majority(task.spec, {"bias": constant_outputs(task, targets_by_output(task, labels))})


def targets_by_output(task: Task, labels: Sequence[Label]) -> np.ndarray:
    """Turn labels into [outputs, rows] targets, since a baseline fits each output separately.

    Args:
        task: The task.
        labels: Each row's label.

    Returns:
        [outputs, rows], with whether each row has that output's class, or with each row's score.
    """
    targets = task.targets(labels)
    if isinstance(task, ClassTask):
        return task.one_hot(targets)[:, -task.size :].numpy().T  # a binary task has no first output
    return targets.numpy()[None]


def constant_outputs(task: Task, targets: np.ndarray) -> np.ndarray:
    """Compute the best outputs that ignore the row: each class's smoothed log-odds, or the mean score.

    Args:
        task: The task.
        targets: The result of `targets_by_output`.

    Returns:
        A float64 value for each output.
    """
    if not task.has_classes:
        return targets.mean(1).astype(np.float64)
    return np.log((targets.sum(1) + 0.5) / ((~targets).sum(1) + 0.5))


def fit_linear(task: Task, features: Any, labels: Sequence[Label], c: float) -> tuple[np.ndarray, np.ndarray]:
    """Fit a logistic regression for each class against the rest, or a ridge regression for a score.

    Args:
        task: The task.
        features: A dense or sparse matrix, [rows, features].
        labels: Each row's label.
        c: The inverse strength of the L2 penalty.

    Returns:
        The weights, [outputs, features], and the biases. An output whose target never varies has only a bias.
    """
    from sklearn.exceptions import ConvergenceWarning

    targets = targets_by_output(task, labels)
    weight = np.zeros((task.size, features.shape[1]), dtype=np.float32)
    bias = constant_outputs(task, targets).astype(np.float32)
    model = _linear_model(task, c)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for output, target in enumerate(targets):
            if weight.size and target.min() < target.max():
                model.fit(features, target)
                weight[output] = model.coef_.ravel()
                bias[output] = np.ravel(model.intercept_)[0]
    return weight, bias


def _linear_model(task: Task, c: float) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    if not task.has_classes:
        return Ridge(alpha=10 / c)
    class_weight = None if task.has_sets else "balanced"  # or the penalty would all but silence a rare class
    return LogisticRegression(
        C=c, class_weight=class_weight, solver="liblinear", dual=True, tol=1e-2, random_state=0
    )
