"""The one way from a model's outputs to its scores.

Validation during training, the choice among baselines, the end of a run, `sloth evaluate` and an export's
check all score rows here, so their figures can be compared. Nothing here changes a model: a calibration
that is fitted is returned, for the caller to store.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sloth.data.scores import Scores
from sloth.models.tasks.calibration import fit_calibration
from sloth.models.tasks.task import Task
from sloth.models.tasks.thresholds import cross_validated_indices
from sloth.runtime.calibration import Calibration, Threshold
from sloth.runtime.labels import Label


class ScoredRows(NamedTuple):
    """A model's scores on some rows, and the answers that earned them.

    Attributes:
        y_pred: Each row's answer, as `Decoder.predict_indices` gives it.
        scores: Every metric of the task, and the number of `rows`.
    """

    y_pred: np.ndarray
    scores: Scores


def score_estimates(
    task: Task, estimates: np.ndarray, labels: Sequence[Label], threshold: Threshold | None
) -> ScoredRows:
    """Decide on each row's answer, and compute the task's metrics.

    Args:
        task: The task.
        estimates: Calibrated probabilities, [rows, classes], or scores, [rows, 1].
        labels: Each row's right answer.
        threshold: The model's threshold, or None if that was fitted on these very rows. Each row is then
            decided at a threshold that was fitted on the others, which does not flatter it.

    Returns:
        The answers and the scores.
    """
    if threshold is None:
        y_pred = cross_validated_indices(task.label_kind, estimates, labels)
    else:
        y_pred = task.decoder.predict_indices(estimates, threshold)
    scores = task.compute_metrics(estimates, labels, y_pred)
    return ScoredRows(y_pred, scores | {"rows": len(labels)})


def calibrate_and_score(
    task: Task, outputs: Tensor, labels: Sequence[Label], are_cosines: bool = False
) -> tuple[Calibration, ScoredRows]:
    """Fit a calibration on held-out rows, and score those rows under it.

    Args:
        task: The task.
        outputs: The model's outputs for rows that it was not trained on, [rows, task.size].
        labels: Each row's right answer.
        are_cosines: Whether the outputs are a prototype head's. See `fit_calibration`.

    Returns:
        The calibration, and the rows' answers and scores at cross-validated thresholds.
    """
    calibration = fit_calibration(task, outputs, labels, are_cosines)
    estimates = task.predict_proba(outputs, calibration)
    return calibration, score_estimates(task, estimates, labels, threshold=None)
