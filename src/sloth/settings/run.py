"""The settings of a whole run."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

from sloth.errors import SlothError
from sloth.settings.dataset import DatasetSettings
from sloth.settings.module import BackboneSettings, HeadSettings, OptimSettings, PairSettings, TermSettings
from sloth.settings.section import Section, describe
from sloth.settings.trainer import TrainerSettings

# These say where and how a run is recorded, never what it learns.
BOOKKEEPING = {
    **dict.fromkeys(["output_dir", "resume", "overwrite", "wandb", "checkpoint", "presets"], True),
    "trainer": {"enable_progress_bar", "enable_checkpointing", "log_every_n_steps", "profiler"},
}


class ModelSettings(Section):
    name: Literal["cross", "sbert"]


class CheckpointSettings(Section):
    every_n_steps: PositiveInt | None


class WandbSettings(Section):
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None
    group: str | None
    name: str | None
    tags: list[str]
    log_tables: bool
    log_model: bool


class Settings(Section):
    presets: dict[str, str | None]
    model: ModelSettings
    backbone: BackboneSettings
    dataset: DatasetSettings
    head: HeadSettings
    reg: dict[str, TermSettings]
    aux: dict[str, TermSettings]
    objective: Literal["labels", "mlm"]
    task_weight: NonNegativeFloat
    pairs: PairSettings
    optim: OptimSettings
    trainer: TrainerSettings
    batch_size: PositiveInt
    max_length: Annotated[int, Field(ge=8)] | None
    seed: NonNegativeInt
    init_from: str | None
    output_dir: str
    resume: bool
    overwrite: bool
    checkpoint: CheckpointSettings
    wandb: WandbSettings

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.model.name == "cross" and self.head.pair != "auto":
            raise ValueError(
                f"head.pair={self.head.pair} joins two sentence vectors, and a cross-encoder makes only "
                "one vector for a pair. Use model=sbert, or leave head.pair out"
            )
        if self.resume and self.overwrite:
            raise ValueError("resume=true keeps a run and overwrite=true deletes it. Choose one")
        return self

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)

    def recipe(self) -> dict[str, Any]:
        """Everything that decides the result. A key added later, with its default, leaves it as it was."""
        return self.model_dump(mode="json", exclude=BOOKKEEPING, exclude_defaults=True)  # type: ignore[arg-type]


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def parse_settings(config: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        raise SlothError(describe(error)) from None
