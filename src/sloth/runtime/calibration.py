"""How a model's outputs are blended and calibrated, as model.json stores it."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat

Probability = Annotated[float, Field(ge=0, le=1)]
Threshold = Probability | list[Probability]  # on the second of two classes, or on each of several labels


class OutOfDistributionCalibration(BaseModel):
    """How a row's top logit compares with those of rows that belong to a class: a sigmoid of it."""

    half_at: float
    width: PositiveFloat


class Calibration(BaseModel):
    model_config = ConfigDict(frozen=True)
    temperature: PositiveFloat = 1.0
    threshold: Threshold = 0.5
    familiarity: OutOfDistributionCalibration | None = None
    bm25_weight: Probability = 0.5  # in a hybrid search
    fitted_on: str | None = None  # the checksum of the rows


UNCALIBRATED = Calibration()


ENCODER = "encoder"  # its name among the parts of a blend


class Blend(BaseModel):
    """How a task is answered: by a weighted sum of the outputs of the encoder and of baselines."""

    weights: dict[str, float]
    text_weights: dict[str, float]  # for a row with no categories or numbers
    reason: str = ""
    score: float | None = None  # on the held-out rows
    # Of the encoder as an export holds it: alone, and reading only a text's start.
    export_calibration: Calibration = UNCALIBRATED
    export_score: float | None = None

    @property
    def baselines(self) -> list[str]:
        return [name for name in self.weights | self.text_weights if name != ENCODER]

    def mix(self, outputs: Mapping[str, Any], has_cells: Any) -> Any:
        """From each part's tensor to the model's."""
        nothing = 0 * outputs[ENCODER].float()
        full, bare = (
            sum((weight * outputs[name].float() for name, weight in weights.items()), nothing)
            for weights in (self.weights, self.text_weights)
        )
        return full.where(has_cells[:, None], bare)
