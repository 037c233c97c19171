"""Row weights and soft labels as arrays, for the losses, the heads and the baselines."""

import numpy as np
import torch
from torch import Tensor

from sloth.data.examples import Examples
from sloth.models.tasks.classes import ClassTask
from sloth.models.tasks.task import Task


def normalized_weights(examples: Examples) -> np.ndarray | None:
    """Scale the rows' weights to a mean of 1, so that their unit changes no learning rate or penalty.

    Args:
        examples: The training rows.

    Returns:
        A weight for each row, or None if the rows have none.
    """
    if not examples.weights:
        return None
    weights = np.array(examples.weights, dtype=np.float64)
    weights /= weights.max()  # so that their sum cannot overflow
    return weights / weights.mean()


def class_probabilities(task: Task, examples: Examples) -> np.ndarray | None:
    """Lay the rows' soft labels out as a matrix.

    Args:
        task: The task, which orders the classes.
        examples: The training rows.

    Returns:
        [rows, classes], or None if the rows have no soft labels.
    """
    if not examples.soft_labels:
        return None
    class_indices = task.label_kind.class_indices
    probabilities = np.zeros((len(examples), len(task.spec.classes)))
    for row, soft_label in enumerate(examples.soft_labels):
        for label, probability in soft_label.probabilities.items():
            probabilities[row, class_indices[label]] = probability
    return probabilities


def label_weights(task: Task, examples: Examples) -> np.ndarray | None:
    """Compute how much each row counts, and with soft labels how much it counts for each class.

    Args:
        task: The task.
        examples: The training rows.

    Returns:
        None for plain rows, and [rows] for weighted ones. With soft labels it is [rows, classes], in which
        each row's weight is divided among its classes.
    """
    weights = normalized_weights(examples)
    probabilities = class_probabilities(task, examples)
    if probabilities is None:
        return weights
    if weights is None:
        return probabilities
    return probabilities * weights[:, None]


def class_memberships(task: ClassTask, examples: Examples) -> Tensor:
    """Compute how much each row counts towards the mean vector of each class.

    Args:
        task: A task with classes.
        examples: The training rows.

    Returns:
        [rows, classes] in float32. For plain rows, it is 1 where a row has a class, and otherwise 0.
    """
    one_hot = task.one_hot(task.targets(examples.labels or [])).numpy()
    weights = label_weights(task, examples)
    if weights is None:
        weights = one_hot
    elif weights.ndim == 1:
        weights = one_hot * weights[:, None]
    return torch.from_numpy(weights).float()
