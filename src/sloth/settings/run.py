"""The settings of a whole run."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator

from sloth.errors import SlothError
from sloth.settings.components import Component
from sloth.settings.dataset import DatasetSettings
from sloth.settings.module import ModuleSettings
from sloth.settings.section import Section, describe
from sloth.settings.trainer import TrainerSettings

# These say where and how a run is recorded, never what it learns.
BOOKKEEPING = {
    **dict.fromkeys(["output_dir", "resume", "overwrite", "wandb", "loggers", "checkpoint", "presets"], True),
    "trust_code": True,
    "trainer": {"enable_progress_bar", "enable_checkpointing", "log_every_n_steps", "profiler"},
}


class CheckpointSettings(Section):
    every_n_steps: PositiveInt | None


class WandbSettings(Section):
    mode: Literal["offline", "online", "disabled"]
    project: str
    entity: str | None
    group: str | None
    name: str | None
    tags: list[str]
    log_tables: bool | None
    log_model: bool

    @field_validator("mode", mode="before")
    @classmethod
    def _other_values_of_wandb_mode(cls, mode: Any) -> Any:
        return {"": "offline", "dryrun": "offline", "run": "online", "shared": "online"}.get(str(mode), mode)


class DataRecipe(Section):
    """What `planning` may set once the data is read, with the user's own keys in place of the defaults."""

    is_default: bool  # whether the backbone and the head suit prototypes
    lr: float
    head_lr: float
    epochs: int | None  # None where the user has set an end
    least_steps: int
    frozen_steps: int
    pooling: str
    for_ranking: dict[str, dict[str, Any]]  # by section
    typed: list[str]  # the keys with which the user asked for something


class Settings(ModuleSettings):
    presets: dict[str, str | None]
    dataset: DatasetSettings
    objective: Literal["labels", "mlm"]
    metric: str = "auto"
    few_shot: bool | None = None
    data_recipe: DataRecipe | None = Field(None, exclude=True)
    batch_size: PositiveInt
    trainer: TrainerSettings
    callbacks: dict[str, Component] = Field(default_factory=dict)
    loggers: dict[str, Component] = Field(default_factory=dict)
    output_dir: str
    resume: bool
    overwrite: bool
    trust_code: bool = False
    checkpoint: CheckpointSettings
    wandb: WandbSettings

    @model_validator(mode="after")
    def _keeps_or_deletes(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume=true keeps a run and overwrite=true deletes it. Choose one")
        return self

    def as_dict(self) -> dict[str, Any]:
        dumped = self.model_dump(mode="json", exclude_unset=True)
        return {key: dumped[key] for key in ("presets", "model", "backbone", "dataset")} | dumped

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
