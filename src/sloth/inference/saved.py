"""The model folder: plain JSON, safetensors and a tokenizer. Nothing in it is ever run as code."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import safetensors.torch
from pydantic import BaseModel, Field, PositiveFloat, PositiveInt, ValidationError
from safetensors import SafetensorError

from sloth.backbones import Architecture
from sloth.data.examples import TaskSpec
from sloth.data.tokenizer import Tokenizer
from sloth.errors import SlothError
from sloth.files import read_versioned_json, replacing, write_json, write_text
from sloth.nn.bert import MinBert
from sloth.nn.encoders import ENCODERS, Encoder
from sloth.nn.weights import load_parameters
from sloth.settings import HeadSettings, describe

MODEL_FORMAT = 1


class Calibration(BaseModel):
    temperature: PositiveFloat = 1.0
    threshold: Annotated[float, Field(ge=0, le=1)] = 0.5  # on the probability of a binary task's second class


class Manifest(BaseModel):
    """model.json"""

    format: int = MODEL_FORMAT
    model: Literal["cross", "sbert"]
    backbone: str  # the checkpoint that training started from
    architecture: Architecture
    head: HeadSettings
    tasks: list[TaskSpec]
    max_length: PositiveInt
    both_orders: bool
    calibration: dict[str, Calibration] = {}


@dataclass
class SavedModel:
    folder: Path
    manifest: Manifest
    encoder: Encoder

    @classmethod
    def of(cls, encoder: Encoder, folder: Path, backbone: str, both_orders: bool = False) -> "SavedModel":
        """An encoder in memory, ready to `write` to `folder`."""
        manifest = Manifest(
            model=encoder.name,
            backbone=backbone,
            architecture=encoder.backbone.architecture,
            head=encoder.head_settings,
            tasks=[task.spec for task in encoder.tasks.values()],
            max_length=encoder.tokenizer.max_length,
            both_orders=both_orders,
        )
        return cls(folder, manifest, encoder)

    @classmethod
    def read(cls, path: str | Path) -> "SavedModel":
        folder = find_model(path)
        manifest = read_manifest(folder)
        tokenizer = Tokenizer.load(folder, manifest.max_length)
        encoder = ENCODERS[manifest.model](
            MinBert(manifest.architecture), tokenizer, manifest.tasks, manifest.head
        )
        weights_file = folder / "model.safetensors"
        try:
            weights = safetensors.torch.load_file(weights_file)
        except (OSError, SafetensorError) as error:
            raise SlothError(
                f"{weights_file} is missing or damaged ({error}). Restore it from a copy."
            ) from error
        load_parameters(encoder, weights, f"The model in {folder}")
        return cls(folder, manifest, encoder.eval())

    def write(self) -> None:
        """Each file is replaced whole and the manifest comes last, so a kill leaves a model that loads."""
        weights = {name: parameter.detach().cpu() for name, parameter in self.encoder.named_parameters()}
        with replacing(self.folder / "model.safetensors") as partial:
            partial.write_bytes(safetensors.torch.save(weights))
        write_text(self.folder / "tokenizer.json", self.encoder.tokenizer.backend.to_str())
        self.write_manifest()

    def write_manifest(self) -> None:
        write_json(self.folder / "model.json", self.manifest.model_dump(mode="json"))

    def calibration(self, task: str) -> Calibration:
        return self.manifest.calibration.get(task, Calibration())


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
