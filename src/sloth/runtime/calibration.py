"""How a model's outputs are blended and calibrated, as model.json stores it."""

from collections.abc import Mapping
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

Probability = Annotated[float, Field(ge=0, le=1)]
Threshold = Probability | list[Probability]  # on the second of two classes, or on each class

ENCODER = "encoder"  # the neural network's name among the parts of a blend


class OutOfDistributionCalibration(BaseModel):
    """A sigmoid of a row's top logit, which gives the probability that the row belongs to any known class.

    Attributes:
        half_at: The top logit at which that probability is a half.
        width: The change in the top logit that moves its log-odds by 1.
    """

    half_at: float
    width: PositiveFloat


class Calibration(BaseModel):
    """What was fitted on held-out rows to turn one task's outputs into probabilities and answers.

    Attributes:
        temperature: What the logits are divided by.
        threshold: The probability above which the positive class, or each of several labels, is chosen.
            A multiclass task with a list chooses the class whose probability over its threshold is highest.
        familiarity: The correction for rows that are far from every class, if the head can tell.
        bm25_weight: The share of BM25 in the score of a hybrid search.
        fitted_on: The checksum of the rows that it was fitted on.
    """

    model_config = ConfigDict(frozen=True)

    temperature: PositiveFloat = 1.0
    threshold: Threshold = 0.5
    familiarity: OutOfDistributionCalibration | None = None
    bm25_weight: Probability = 0.5
    fitted_on: str | None = None


UNCALIBRATED = Calibration()


class Blend(BaseModel):
    """The weights with which the outputs of the encoder and of the baselines are summed, for one task.

    Attributes:
        weights: Each part's weight, by its name.
        text_weights: The weights for a row that has no categories or numbers.
        reason: Why training chose this blend, in a sentence.
        score: The blend's score on the held-out rows.
        export_calibration: The calibration of the encoder alone, reading only the start of each text.
        export_score: The score of that encoder on the held-out rows.
    """

    weights: dict[str, float]
    text_weights: dict[str, float]
    reason: str = ""
    score: float | None = None
    export_calibration: Calibration = UNCALIBRATED
    export_score: float | None = None

    @property
    def baselines(self) -> list[str]:
        """The names of the parts other than the encoder."""
        return [name for name in self.weights | self.text_weights if name != ENCODER]

    def mix(self, outputs: Mapping[str, ArrayLike], has_cells: ArrayLike) -> np.ndarray:
        """Compute the whole model's outputs from those of its parts.

        Args:
            outputs: The [rows, outputs] logits or scores of the encoder and each baseline, by name.
            has_cells: For each row, whether it has any category or number.

        Returns:
            The weighted sum, in float32.
        """
        with_cells = _weighted_sum(outputs, self.weights)
        if self.text_weights == self.weights:
            return with_cells
        without_cells = _weighted_sum(outputs, self.text_weights)
        return np.where(np.asarray(has_cells, dtype=bool)[:, None], with_cells, without_cells)


def _weighted_sum(outputs: Mapping[str, ArrayLike], weights: Mapping[str, float]) -> np.ndarray:
    total = np.zeros(np.shape(outputs[ENCODER]), dtype=np.float32)
    for name, weight in weights.items():
        total += weight * np.asarray(outputs[name], dtype=np.float32)
    return total
