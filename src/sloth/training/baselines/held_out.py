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

RECENTRING_ROWS = 50  # the same rows are read before and after, so a few give a precise mean difference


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

    def recentred(self, later: Predictor, task: str, rows: Examples) -> Self:
        """Shift the outputs by how far the model's mean output has moved since it gave them.

        In mid-training, a model's leaning towards one class swings from step to step. A threshold or a blend
        that was fitted to one step's leaning would be wrong for the model that is saved. The later model has
        trained on these rows, so only its mean is used: every row gets the same shift, whatever its label.

        Args:
            later: The same model after further training.
            task: The task's name.
            rows: The rows that the outputs are for.
        """
        sample = np.unique(np.linspace(0, len(rows) - 1, RECENTRING_ROWS, dtype=int)).tolist()
        later_outputs = later.read(task, rows.take(sample).texts).outputs
        shift = (later_outputs - self.reading.outputs[sample]).mean(axis=0)
        return type(self)(
            Reading(self.reading.outputs + shift, self.reading.truncated),
            self.truncated_logits + torch.from_numpy(shift),
        )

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
