"""model.json: what a saved model is. Read without importing torch."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError

from sloth.data.examples import TaskSpec
from sloth.data.pretrained import Architecture
from sloth.errors import SlothError
from sloth.files import read_versioned_json
from sloth.settings import HeadSettings, describe

MODEL_FORMAT = 2  # adds head._target_. A model without one is written as format 1, which any release opens


class Calibration(BaseModel):
    temperature: PositiveFloat = 1.0
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5  # on the probability of a binary task's second class


class Manifest(BaseModel):
    format: int = MODEL_FORMAT
    model: Literal["cross", "sbert"]
    backbone: str  # the checkpoint that training started from
    architecture: Architecture
    head: HeadSettings
    tasks: list[TaskSpec]
    max_length: PositiveInt
    both_orders: bool
    calibration: dict[str, Calibration] = {}


def find_model(path: str | Path) -> Path:
    """The model folder, given it or its run folder."""
    path = Path(path).expanduser()
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file():
            return folder
    cause = "has no model.json and no model/model.json" if path.is_dir() else "is not a folder"
    raise SlothError(f"{path} {cause}. Give the output_dir of a run that has saved a model, or its model/.")


def read_manifest(folder: Path) -> Manifest:
    path = folder / "model.json"
    try:
        return Manifest.model_validate(read_versioned_json(path, MODEL_FORMAT))
    except ValidationError as error:
        raise SlothError(f"{path} is damaged. Restore it from a copy.\n{describe(error)}") from None
