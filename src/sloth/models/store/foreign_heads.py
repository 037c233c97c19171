"""Taking over the output layer of another library's checkpoint, where it answers one of our tasks."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from sloth.models.tasks import make_task
from sloth.models.tasks.classification import Classification
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.labels import Class
from sloth.runtime.task_spec import TaskSpec


def adopt_output_layer(
    spec: TaskSpec, layer: Tensor, labels: list[str], is_regression: bool
) -> tuple[TaskSpec, Tensor] | None:
    """Convert a checkpoint's last linear layer into that of a task's head.

    Args:
        spec: The task that the head is to answer.
        layer: A row for each of the checkpoint's outputs: its weights, and then its bias.
        labels: The checkpoint's name for each of its outputs.
        is_regression: Whether a single output is a score, rather than a logit.

    Returns:
        The task, which may have gained an activation, and the layer in the task's order and on its scale.
        None if the layer answers something else.
    """
    task = make_task(spec)
    if not task.decoder.has_standard_head:
        return None
    if isinstance(task, Classification):
        return _adopt_classifier(task, layer, labels, is_regression)
    if len(layer) != 1:
        return None
    if spec.activation:
        return spec, layer
    if task.has_classes or task.has_queries:  # which have no scale to map the score onto
        return None
    if not is_regression:
        return replace(spec, activation="sigmoid"), layer

    shifted = torch.cat([layer[:, :-1], layer[:, -1:] - spec.low], dim=1)
    return spec, shifted * (TOP_SCORE / (spec.high - spec.low))


def _adopt_classifier(
    task: Classification, layer: Tensor, labels: list[str], is_regression: bool
) -> tuple[TaskSpec, Tensor] | None:
    if task.is_binary and len(layer) == 1:
        if is_regression:
            return None
        return task.spec, layer
    indices = _output_indices(labels, task.spec.classes)
    if indices is None:
        return None
    return task.spec, task.from_class_logits(layer[indices].T).T


def _output_indices(labels: list[str], classes: Sequence[Class]) -> list[int] | None:
    """Find the checkpoint's output for each class: by name, by name in any case, or by number."""
    if len(classes) != len(labels):
        return None
    spellings: list[Callable[[Class], str]] = [str, lambda label: str(label).casefold()]
    for spell in spellings:
        their_names = [spell(label) for label in labels]
        our_names = [spell(label) for label in classes]
        if sorted(their_names) == sorted(our_names):
            return [their_names.index(name) for name in our_names]

    numbers = [str(int(label) if isinstance(label, bool) else label) for label in classes]
    if sorted(numbers) == sorted(map(str, range(len(labels)))):
        return [int(number) for number in numbers]
    return None
