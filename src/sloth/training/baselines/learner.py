"""The base class of what fits a baseline, and the pieces of fitting that several baselines share."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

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
    def fit(
        self, task: Task, rows: Sequence[Texts], labels: Sequence[Label], weights: np.ndarray | None = None
    ) -> Baseline:
        """Fit the baseline.

        Args:
            task: A task that it suits.
            rows: The training rows.
            labels: Each row's label.
            weights: The rows' weights and soft labels, as `label_weights` gives them. None if they have none.

        Returns:
            The fitted baseline.
        """


class MajorityLearner(Learner):
    """Learns the share of each class, or the mean score."""

    def fit(
        self, task: Task, rows: Sequence[Texts], labels: Sequence[Label], weights: np.ndarray | None = None
    ) -> Majority:
        bias = constant_outputs(task, targets_by_output(task, labels), weights)
        return Majority(task.spec, {"bias": bias})


class OutputRows(NamedTuple):
    """What scikit-learn fits one output on.

    Attributes:
        rows: The indices of the rows. One with a soft label comes twice: with the class, and without it.
        targets: For each of those, whether it has the output's class, or its score.
        weights: The `sample_weight` of each, or None if they count equally.
    """

    rows: np.ndarray | slice
    targets: np.ndarray
    weights: np.ndarray | None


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


def rows_by_output(task: Task, targets: np.ndarray, weights: np.ndarray | None) -> Iterator[OutputRows]:
    """Turn row weights and soft labels into weighted rows with plain targets, for each output in turn.

    Args:
        task: The task.
        targets: The result of `targets_by_output`.
        weights: The result of `label_weights`.

    Yields:
        The rows to fit each output on.
    """
    if weights is None or weights.ndim == 1:
        for output_targets in targets:
            yield OutputRows(slice(None), output_targets, weights)
        return

    row_weights = weights.sum(1)
    for with_class in weights[:, -task.size :].T:
        sides = np.stack([row_weights - with_class, with_class], axis=1)  # [rows, without and with the class]
        rows, has_class = np.nonzero(sides > 0)
        yield OutputRows(rows, has_class.astype(bool), sides[rows, has_class])


def constant_outputs(task: Task, targets: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Compute the best outputs that ignore the row: each class's smoothed log-odds, or the mean score.

    Args:
        task: The task.
        targets: The result of `targets_by_output`.
        weights: The result of `label_weights`.

    Returns:
        A float64 value for each output.
    """
    if not task.has_classes:
        return np.average(targets, axis=1, weights=weights).astype(np.float64)
    totals = np.array(
        [np.bincount(output.targets, output.weights, 2) for output in rows_by_output(task, targets, weights)]
    )  # [outputs, without and with the class]
    return np.log((totals[:, 1] + 0.5) / (totals[:, 0] + 0.5))


def fit_linear(
    task: Task, features: Any, labels: Sequence[Label], c: float, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Fit a logistic regression for each class against the rest, or a ridge regression for a score.

    Args:
        task: The task.
        features: A dense or sparse matrix, [rows, features].
        labels: Each row's label.
        c: The inverse strength of the L2 penalty.
        weights: The result of `label_weights`.

    Returns:
        The weights, [outputs, features], and the biases. An output whose target never varies has only a bias.
    """
    from sklearn.exceptions import ConvergenceWarning

    targets = targets_by_output(task, labels)
    weight = np.zeros((task.size, features.shape[1]), dtype=np.float32)
    bias = constant_outputs(task, targets, weights).astype(np.float32)
    model = _linear_model(task, c)
    class_weights = []
    if weights is not None and task.has_classes and not task.has_sets:
        class_weights = _balancing_weights(targets, weights)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for output, (rows, target, sample_weight) in enumerate(rows_by_output(task, targets, weights)):
            if weight.size and target.min() < target.max():
                if class_weights:
                    model.set_params(class_weight=class_weights[output])
                output_features = features if isinstance(rows, slice) else features[rows]  # which would copy
                model.fit(output_features, target, sample_weight=sample_weight)
                weight[output] = model.coef_.ravel()
                bias[output] = np.ravel(model.intercept_)[0]
    return weight, bias


def _balancing_weights(targets: np.ndarray, weights: np.ndarray) -> list[dict[bool, float]]:
    """Balance each class against the rest. scikit-learn would go by the rows' weights, and so undo them."""
    row_count = targets.shape[1]
    class_rows = targets.sum(1)
    if weights.ndim == 2:
        probabilities = weights / weights.sum(1, keepdims=True)
        class_rows = probabilities.sum(0)[-len(targets) :]
    return [
        {False: row_count / (2 * max(row_count - count, 1)), True: row_count / (2 * max(count, 1))}
        for count in class_rows.tolist()
    ]


def _linear_model(task: Task, c: float) -> Any:
    from sklearn.linear_model import LogisticRegression, Ridge

    if not task.has_classes:
        return Ridge(alpha=10 / c)
    class_weight = None if task.has_sets else "balanced"  # or the penalty would all but silence a rare class
    return LogisticRegression(
        C=c, class_weight=class_weight, solver="liblinear", dual=True, tol=1e-2, random_state=0
    )
