"""The settings of a whole run: its module, data and Trainer, and where and how it is recorded."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator

from sloth.config.settings.base import Section, describe
from sloth.config.settings.components import Component
from sloth.config.settings.dataset import DatasetSettings
from sloth.config.settings.module import ModuleSettings
from sloth.config.settings.trainer import TrainerSettings
from sloth.errors import SlothError

# The keys that say where and how a run is recorded, and never change what it learns.
BOOKKEEPING = {
    "output_dir": True,
    "resume": True,
    "overwrite": True,
    "wandb": True,
    "loggers": True,
    "checkpoint": True,
    "presets": True,
    "trust_code": True,
    "dataset": {"eval"},
    "trainer": {"enable_progress_bar", "enable_checkpointing", "log_every_n_steps", "profiler"},
}
DURATION = r"(\d{1,6}(?:\.\d+)?)([smh])"
SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600}
# Other values that W&B accepts in the environment variable WANDB_MODE.
WANDB_MODE_ALIASES = {"": "offline", "dryrun": "offline", "run": "online", "shared": "online"}


class CheckpointSettings(Section):
    """How often a run saves a checkpoint to resume from."""

    every_n_steps: PositiveInt | Literal["auto"] | None


class WandbSettings(Section):
    """How a run logs to Weights & Biases."""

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
    def _expand_mode_alias(cls, mode: Any) -> Any:
        return WANDB_MODE_ALIASES.get(str(mode), mode)


class Settings(ModuleSettings):
    """All the keys of `sloth train`, validated."""

    presets: dict[str, str | None]
    dataset: DatasetSettings
    objective: Literal["labels", "mlm"]
    module: Component | None = None
    datamodule: Component | None = None
    few_shot: bool | None = None
    one_fit: bool | None = None
    baselines: Literal["auto", "blend", "report", "none"] = "auto"
    update: bool | None = None
    budget: str | None = None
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

    prune: bool = Field(False, exclude=True)  # it belongs to a sweep's command, and is never stored

    # Only the plan reads these, so they are never stored.
    recipes: dict[str, Any] = Field(default_factory=dict, exclude=True)
    typed: tuple[str, ...] = Field((), exclude=True)  # the keys and groups that the user set
    repeats: str | None = Field(None, exclude=True)  # the stored config that `--config-path` named

    @model_validator(mode="after")
    def _check_resume_or_overwrite(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume=true keeps a run and overwrite=true deletes it. Choose one")
        return self

    @field_validator("budget")
    @classmethod
    def _check_is_duration(cls, budget: str | None) -> str | None:
        if budget is None:
            return None
        if not re.fullmatch(f"(?:{DURATION})+", budget) or not _seconds(budget):
            raise ValueError("should be a time above zero, such as 90s, 10m or 1h30m")
        return budget

    @property
    def budget_seconds(self) -> float | None:
        """The time budget in seconds, or None if there is none."""
        if not self.budget:
            return None
        return _seconds(self.budget)

    @property
    def watches_dev(self) -> bool:
        """Whether training may need dev scores, as early stopping or a user's callback does."""
        optim = self.optim
        return bool(optim.halve_after or optim.stop_after or self.callbacks or self.trainer.is_distributed)

    def as_dict(self) -> dict[str, Any]:
        """Return the settings as a run's config.yaml stores them, with the main sections first."""
        config = self.model_dump(mode="json", exclude_unset=True)
        main_sections = {key: config[key] for key in ("presets", "model", "backbone", "dataset")}
        return main_sections | config

    def recipe(self) -> dict[str, Any]:
        """Return only the keys that decide what the run learns, to tell whether two runs are the same.

        Keys at their field's default are left out, so that adding a key to sloth changes no earlier recipe.
        """
        return self.model_dump(mode="json", exclude=BOOKKEEPING, exclude_defaults=True)  # type: ignore[arg-type]


def parse_settings(config: Mapping[str, Any]) -> Settings:
    """Validate a run's config, and return it as settings.

    Args:
        config: The nested keys, as plain data.

    Raises:
        SlothError: If a key is unknown or its value is invalid.
    """
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        raise SlothError(describe(error)) from None


def fingerprint(value: Any) -> str:
    """Return a short hash of plain data, which is the same on every machine.

    Args:
        value: The data. The order of a dict's keys does not matter.
    """
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def _seconds(duration: str) -> float:
    return sum(float(count) * SECONDS_PER_UNIT[unit] for count, unit in re.findall(DURATION, duration))
