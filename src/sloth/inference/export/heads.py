"""A task's head as an export holds and describes it."""

from typing import Any

from torch import Tensor
from torch.nn import functional as F

from sloth.models.tasks import ClassTask, Task
from sloth.models.tasks.classification import Binary, Classification
from sloth.models.tasks.regression import Regression
from sloth.runtime.calibration import Calibration, Threshold
from sloth.runtime.decoding import TOP_SCORE


def problem_type(task: Task) -> str | None:
    """Return Transformers' name for a task's head, or None if Transformers has no such head."""
    if not task.decoder.has_standard_head:
        return None
    if task.has_sets:
        return "multi_label_classification"
    if task.has_classes:
        return "single_label_classification"
    return "regression"


def decoding_settings(task: Task, threshold: Threshold) -> dict[str, Any]:
    """Return the keys of `sloth.json` that a program needs to turn an export's outputs into answers."""
    spec = task.spec
    if not isinstance(task, ClassTask):
        return {"low": spec.low, "high": spec.high, "activation": spec.activation}
    if task.has_sets or task.is_binary or isinstance(threshold, list):
        return {"classes": spec.classes, "threshold": threshold}
    return {"classes": spec.classes}


def decoding_code(task: Task, threshold: Threshold) -> str:
    """Return the expression in an export's README that turns its `outputs` into answers."""
    if task.has_sets:
        return (
            '[np.array(model.about["classes"])[row].tolist() for row in outputs > model.about["threshold"]]'
        )
    if isinstance(task, Binary):
        return '[model.about["classes"][int(p > model.about["threshold"])] for p in outputs[:, 1]]'
    if isinstance(threshold, list):
        return '[model.about["classes"][index] for index in (outputs / model.about["threshold"]).argmax(1)]'
    if task.has_classes:
        return '[model.about["classes"][index] for index in outputs.argmax(1)]'
    return "outputs[:, 0]"


def fold_output_layer(
    task: Task, weight: Tensor, bias: Tensor, calibration: Calibration
) -> tuple[Tensor, Tensor]:
    """Fold the temperature or the user's scale into a head's last linear layer, as other libraries need it.

    Args:
        task: The task that the head answers.
        weight: The layer's weight, [task.size, inputs].
        bias: The layer's bias, [task.size].
        calibration: The task's calibration.

    Returns:
        The weight and the bias of a layer that gives a calibrated logit for each class, or a score on the
        user's scale.
    """
    if isinstance(task, Regression):
        if task.spec.activation == "sigmoid":  # the scale comes after the sigmoid, so it cannot be folded
            return weight, bias
        return task.unit * weight, task.unit * bias + task.spec.low
    if isinstance(task, Binary):  # the first class's logit is always 0
        weight = F.pad(weight, (0, 0, 1, 0))
        bias = F.pad(bias, (1, 0))
    return weight / calibration.temperature, bias / calibration.temperature


def traceable_predict_proba(task: Task, outputs: Tensor, calibration: Calibration) -> Tensor:
    """Compute the decoder's `predict_proba` in torch, so that it can be traced into an ONNX graph.

    Every export is checked against the decoder before it is kept, so the two cannot drift apart unnoticed.

    Args:
        task: The task that the head answers.
        outputs: The head's outputs, [rows, task.size].
        calibration: The task's calibration.

    Returns:
        [rows, classes] probabilities, or [rows, 1] scores on the user's scale, in float64.
    """
    outputs = outputs.double()
    if isinstance(task, Regression):
        return _scores(task, outputs)
    if not isinstance(task, Classification):
        return (outputs / calibration.temperature).sigmoid()

    probabilities = task.tempered_log_probabilities(outputs, calibration.temperature).exp()
    correction = calibration.familiarity
    if correction is None:
        return probabilities
    in_distribution = ((outputs.amax(-1, keepdim=True) - correction.half_at) / correction.width).sigmoid()
    return in_distribution * probabilities + (1 - in_distribution) / len(task.spec.classes)


def _scores(task: Regression, outputs: Tensor) -> Tensor:
    spec = task.spec
    if spec.activation:
        return spec.low + task.unit * task.activate(outputs)
    scores = spec.low + task.unit * outputs.clamp(0, TOP_SCORE)
    # The exporter rounds Python's floats to fp32, which could carry a score just past its scale's end.
    return scores.clamp(scores.new_tensor(spec.low), scores.new_tensor(spec.high))
