"""model.json: what a saved model is. Read without importing torch."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt, ValidationError

from sloth.data.examples import TaskSpec
from sloth.data.scores import Calibration
from sloth.errors import SlothError
from sloth.files import read_versioned_json
from sloth.nn.architecture import Architecture
from sloth.nn.pipeline import Pipeline
from sloth.settings import HeadSettings, describe
from sloth.store.hub import locate, presets

MODEL_FORMAT = 2


class ModelSpec(BaseModel):
    format: int = MODEL_FORMAT
    model: Literal["cross", "sbert"]
    backbone: str  # the checkpoint that training started from
    architecture: Architecture
    head: HeadSettings
    tasks: list[TaskSpec]
    max_length: PositiveInt
    both_orders: bool
    calibration: dict[str, Calibration] = {}
    pipeline: Pipeline | None = None
    head_code: str | None = None  # a checksum of a head of the user's own

    @property
    def oldest_format(self) -> int:
        """A model is written in the oldest format that can hold it, so that more releases open it."""
        is_bert = self.architecture.model_type in ("bert", "roberta", "xlm-roberta")
        is_bert &= self.architecture.get("hidden_act", "gelu") in (
            "gelu",
            "gelu_new",
            "gelu_pytorch_tanh",
            "relu",
        )
        is_plain = not (self.head.own_class or self.head.prototypes or self.pipeline)
        is_plain &= not any(task.activation or task.kind in ("multilabel", "ranking") for task in self.tasks)
        return 1 if is_bert and is_plain else 2


def find_model(path: str | Path) -> Path:
    """The model folder, given it or its run folder."""
    path = Path(path).expanduser()
    for folder in (path, path / "model"):
        if (folder / "model.json").is_file():
            return folder
    cause = "has no model.json and no model/model.json" if path.is_dir() else "is not a folder"
    raise SlothError(f"{path} {cause}. Give the output_dir of a run that has saved a model, or its model/.")


def find_any_model(name: str | Path) -> Path:
    """As `find_model`, or else a checkpoint: a folder, a backbone's preset or a hub id."""
    path = Path(name).expanduser()
    if (path / "config.json").is_file() and not (path / "model.json").is_file():
        return locate(str(path))
    # A typing mistake in runs/NAME is not worth asking the hub about.
    is_path = os.path.lexists(path) or len(path.parts) not in (1, 2) or Path(path.parts[0]).is_dir()
    return find_model(path) if is_path else locate(presets().get(str(name), path.as_posix()))


def read_spec(folder: Path) -> ModelSpec:
    path = folder / "model.json"
    try:
        return ModelSpec.model_validate(read_versioned_json(path, MODEL_FORMAT))
    except ValidationError as error:
        raise SlothError(f"{path} is damaged. Restore it from a copy.\n{describe(error)}") from None


def ranked_columns(tasks: Sequence[TaskSpec]) -> tuple[str | None, str | None]:
    """Those of the query and of the document, in the file that a ranker was trained on."""
    return next(((task.text_columns[0], task.text_columns[1]) for task in tasks if task.ranks), (None, None))
