"""What a model makes of rows that it was not trained on, and how that is scored."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from sloth.data.examples import Examples
from sloth.data.scores import Scores
from sloth.models.tasks import Task
from sloth.models.tasks.scoring import calibrate_and_score
from sloth.runtime.labels import Label
from sloth.runtime.predictor import Predictor, Reading


class HeldOutPredictions(NamedTuple):
    """A model's outputs for held-out rows.

    Attributes:
        reading: The outputs as the model gives them, and which rows it truncated.
        truncated_logits: The outputs if it cuts long texts, as an export does.
    """

    reading: Reading
    truncated_logits: Tensor

    @property
    def logits(self) -> Tensor:
        """The model's uncalibrated outputs, as a tensor."""
        return torch.from_numpy(self.reading.outputs)

    @classmethod
    def of(cls, predictor: Predictor, task: str, rows: Examples) -> Self:
        """Run a model on the rows, for the task of this name."""
        reading = predictor.read(task, rows.texts)
        if not predictor.spec.has_windows:
            return cls(reading, torch.from_numpy(reading.outputs))
        return cls(reading, torch.from_numpy(predictor.read(task, rows.texts, in_windows=False).outputs))

    @classmethod
    def concatenate(cls, folds: Sequence[Self]) -> Self:
        """Join the predictions of several folds, in their order."""
        outputs = np.concatenate([fold.reading.outputs for fold in folds])
        truncated = [row for fold in folds for row in fold.reading.truncated]
        return cls(Reading(outputs, truncated), torch.cat([fold.truncated_logits for fold in folds]))


def held_out_scores(task: Task, outputs: Tensor, labels: Sequence[Label]) -> Scores:
    """Score outputs as the end of a run does: calibrated, and at cross-validated thresholds.

    Args:
        task: The task that the outputs answer.
        outputs: [rows, task.size] logits or scores.
        labels: The rows' labels.

    Returns:
        Every metric of the task, and the number of `rows`.
    """
    _, scored = calibrate_and_score(task, outputs, labels)
    return scored.scores


def held_out_answers(task: Task, outputs: Tensor, labels: Sequence[Label]) -> list[Label]:
    """Calibrate outputs for held-out rows, and turn them into a label or a score for each row.

    Args:
        task: The task that the outputs answer.
        outputs: [rows, task.size] logits or scores.
        labels: The rows' labels, which calibrate the outputs.

    Returns:
        An answer for each row.
    """
    _, scored = calibrate_and_score(task, outputs, labels)
    return task.decoder.to_labels(scored.y_pred)
