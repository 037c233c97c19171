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


class Settings(ModuleSettings):
    presets: dict[str, str | None]
    dataset: DatasetSettings
    objective: Literal["labels", "mlm"]
    metric: str = "auto"
    few_shot: bool | None = None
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
    # For the plan alone, and so never stored.
    recipes: dict[str, Any] = Field(default_factory=dict, exclude=True)
    typed: tuple[str, ...] = Field((), exclude=True)  # the keys that the user named

    @model_validator(mode="after")
    def _keeps_or_deletes(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume=true keeps a run and overwrite=true deletes it. Choose one")
        return self

    @property
    def watches_dev(self) -> bool:
        """Whether something may need dev scores during training."""
        optim = self.optim
        return bool(optim.halve_after or optim.stop_after or self.callbacks or self.trainer.is_distributed)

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
