"""Fitting a classifier's calibration on rows that it was not trained on."""

import math
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from sloth.models.tasks.classes import ClassTask
from sloth.models.tasks.task import Task
from sloth.models.tasks.thresholds import fit_threshold
from sloth.runtime.calibration import UNCALIBRATED, Calibration, OutOfDistributionCalibration
from sloth.runtime.labels import Label

TEMPERATURE_RANGE = (0.25, 10.0)
# A row counts as half in distribution when its top logit is this many standard deviations below the mean.
HALF_AT_DEVIATIONS = 3.0
WIDTH_DEVIATIONS = 0.5  # the width of the sigmoid around that point


def fit_calibration(
    task: Task, outputs: Tensor, labels: Sequence[Label], are_cosines: bool = False
) -> Calibration:
    """Fit the temperature that calibrates a head's probabilities, and its decision thresholds.

    Args:
        task: The task that the head answers.
        outputs: The head's outputs on held-out rows, [rows, task.size].
        labels: Those rows' labels.
        are_cosines: Whether the outputs say how near each class a row lies, as a prototype head's do. A low
            top logit then marks a row of no known class, and the calibration lowers its confidence.

    Returns:
        The calibration. A task without classes has nothing to fit, and gets `UNCALIBRATED`.
    """
    if not isinstance(task, ClassTask):
        return UNCALIBRATED
    temperature = fit_temperature(task, outputs, labels)
    out_of_distribution = None
    if are_cosines and not task.has_sets and task.size == len(task.spec.classes):
        out_of_distribution = _fit_out_of_distribution(outputs)

    calibration = Calibration(temperature=temperature, familiarity=out_of_distribution)
    threshold = fit_threshold(task.label_kind, task.predict_proba(outputs, calibration), labels)
    return calibration.model_copy(update={"threshold": threshold})


def fit_temperature(task: Task, outputs: Tensor, labels: Sequence[Label]) -> float:
    """Find the temperature that minimizes the log loss (Guo et al., 2017).

    Args:
        task: The task that the head answers.
        outputs: The head's outputs on held-out rows, [rows, task.size].
        labels: Those rows' labels.

    Returns:
        A temperature within `TEMPERATURE_RANGE`, or 1 for a task without classes.
    """
    from scipy.optimize import minimize_scalar  # slow to import, and prediction does without it

    if not isinstance(task, ClassTask):
        return 1.0
    outputs = outputs.double()
    targets = task.targets(labels)
    # Rows without a mistake show only that about one in n + 2 is wrong (Laplace), and not that none is.
    lowest_credible_loss = 0.0
    if not task.has_sets:
        lowest_credible_loss = 1 / (len(labels) + 2)

    def objective(log_temperature: float) -> float:
        return abs(task.log_loss(outputs, targets, math.exp(log_temperature)) - lowest_credible_loss)

    best = minimize_scalar(objective, bounds=np.log(TEMPERATURE_RANGE), method="bounded")
    return math.exp(best.x)


def _fit_out_of_distribution(outputs: Tensor) -> OutOfDistributionCalibration | None:
    top_logits = outputs.double().amax(-1)
    spread = top_logits.std(correction=0).item()
    if spread > 1e-3:
        half_at = top_logits.mean().item() - HALF_AT_DEVIATIONS * spread
        return OutOfDistributionCalibration(half_at=half_at, width=WIDTH_DEVIATIONS * spread)
    return None
