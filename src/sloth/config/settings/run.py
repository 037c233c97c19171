"""The keys of a run beyond its module: its data, its Trainer and its records."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from sloth.config.settings.base import Batches, Component, Count, Section, describe
from sloth.config.settings.module import ModuleSettings
from sloth.config.settings.targets import SectionWithClass
from sloth.errors import SlothError

# These say where and how a run is recorded, never what it learns.
BOOKKEEPING = {
    **dict.fromkeys(["output_dir", "resume", "overwrite", "wandb", "loggers", "checkpoint", "presets"], True),
    "trust_code": True,
    "trainer": {"enable_progress_bar", "enable_checkpointing", "log_every_n_steps", "profiler"},
}


DURATION = r"(\d{1,6}(?:\.\d+)?)([smh])"


class DatasetSettings(SectionWithClass):
    """Which data to train on, how to read it, and the DataModule that serves it."""

    group_name = "dataset"
    fallback_preset = "file"

    limit: PositiveInt | None
    sampling: Literal["proportional", "round_robin", "annealed"]
    class_weights: bool
    oversample: bool | None = None
    weights: dict[str, PositiveFloat] = Field(default_factory=dict)
    weigh_by: Literal["draws", "loss"] = "loss"  # what runs did before there was a choice
    files: dict[str, dict[str, Any]] = Field(default_factory=dict)  # more data sets, each with a file's keys
    shots: PositiveInt | None = None
    unlabelled: str | None = None
    # The rest is for `file`, `hub` and `beir`.
    path: str | None = None
    subset: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    text: list[str] | None = None
    label: str | list[str] | None = None
    fields: Literal["auto"] | list[str] | None = None  # None: as runs read a table before there was a choice
    kind: str | None = None
    negatives: list[str] | None = None
    symmetric: bool = False
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    folds: Literal[0] | Annotated[int, Field(ge=2, le=100)] | None = None
    split_seed: NonNegativeInt = 0
    group: str | None = "auto"  # a column whose rows stay on one side of every split, or "none"
    time: str | None = None  # a column of dates, whose latest rows become dev
    split: str | None = "auto"  # a column that says whether a row is for train, dev or test, or "none"
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    decimal: str | None = None
    sheet: str | None = None
    missing: list[str] | None = None
    id: str | None = None
    rename: dict[str, str] | None = None  # an earlier model's classes, and their names in this data

    @property
    def is_users(self) -> bool:
        """Whether it is one table or folder of the user's, under any name. If not, it is a mix."""
        return self.name in ("file", "hub", "beir") or not (
            self.weights or self.files or self.name == "files"
        )

    @property
    def of_files(self) -> dict[str, "DatasetSettings"]:
        shared = self.model_dump(include={"limit", "sampling", "class_weights"})
        found = {}
        for name, keys in self.files.items():
            try:
                found[name] = DatasetSettings.model_validate(shared | keys | {"name": name})
            except ValidationError as error:
                raise SlothError(describe(error, prefix=f"dataset.files.{name}.")) from None
        return found

    @field_validator("text", "missing", "negatives", mode="before")
    @classmethod
    def _allow_one(cls, value: Any) -> Any:
        return [value] if isinstance(value, str | int | float) else value

    @field_validator("fields", mode="before")
    @classmethod
    def _allow_one_field(cls, value: Any) -> Any:
        return value if value == "auto" else cls._allow_one(value)


class TrainerSettings(Section):
    max_epochs: PositiveInt | None
    max_steps: PositiveInt | None
    max_time: Annotated[str, Field(pattern=r"^\d+:\d+:\d+:\d+$")] | None  # DD:HH:MM:SS
    accelerator: Literal["auto", "cpu", "gpu", "cuda"]
    devices: Count | list[NonNegativeInt] | Literal["auto", -1]
    num_nodes: PositiveInt
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"]
    precision: Literal["auto", "32-true", "bf16-mixed", "16-mixed"]
    accumulate_grad_batches: PositiveInt
    gradient_clip_val: NonNegativeFloat | None
    gradient_clip_algorithm: Literal["norm", "value"]
    val_check_interval: Batches
    check_val_every_n_epoch: PositiveInt
    limit_train_batches: Batches
    limit_val_batches: Batches
    num_sanity_val_steps: NonNegativeInt
    fast_dev_run: bool | NonNegativeInt
    log_every_n_steps: PositiveInt
    enable_progress_bar: bool
    enable_checkpointing: bool
    enable_model_summary: bool
    deterministic: bool | Literal["warn"] | None
    detect_anomaly: bool
    profiler: Literal["simple", "advanced", "pytorch"] | None

    @model_validator(mode="before")
    @classmethod
    def _has_an_end(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("max_epochs") == -1 and keys.get("max_steps") in (None, -1):
            raise ValueError("the learning-rate schedule needs an end: set max_epochs or max_steps")
        return keys

    @field_validator("max_epochs", "max_steps", mode="before")
    @classmethod
    def _minus_one_means_no_limit(cls, limit: Any) -> Any:
        return None if limit == -1 else limit

    @field_validator("precision", mode="before")
    @classmethod
    def _spell_out(cls, precision: Any) -> Any:
        short = {
            "32": "32-true",
            "fp32": "32-true",
            "bf16": "bf16-mixed",
            "16": "16-mixed",
            "fp16": "16-mixed",
        }
        return short.get(str(precision), precision)

    @property
    def is_distributed(self) -> bool:
        is_one_device = self.devices == 1 or (isinstance(self.devices, list) and len(self.devices) == 1)
        return not is_one_device or self.num_nodes > 1 or self.strategy != "auto"

    @model_validator(mode="after")
    def _has_time(self) -> Self:
        if self.max_time and not self.max_time.strip("0:"):
            raise ValueError("max_time leaves no time to train")
        return self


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
    module: Component | None = None
    few_shot: bool | None = None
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
    # For the plan alone, and so never stored.
    recipes: dict[str, Any] = Field(default_factory=dict, exclude=True)
    typed: tuple[str, ...] = Field((), exclude=True)  # the keys that the user named

    @model_validator(mode="after")
    def _keeps_or_deletes(self) -> Self:
        if self.resume and self.overwrite:
            raise ValueError("resume=true keeps a run and overwrite=true deletes it. Choose one")
        return self

    @field_validator("budget")
    @classmethod
    def _is_a_time(cls, budget: str | None) -> str | None:
        if budget is not None and not (re.fullmatch(f"(?:{DURATION})+", budget) and _seconds(budget)):
            raise ValueError("should be a time above zero, such as 90s, 10m or 1h30m")
        return budget

    @property
    def budget_seconds(self) -> float | None:
        return _seconds(self.budget) if self.budget else None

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


def _seconds(duration: str) -> float:
    return sum(float(count) * 60 ** "smh".index(unit) for count, unit in re.findall(DURATION, duration))


def fingerprint(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def parse_settings(config: Mapping[str, Any]) -> Settings:
    try:
        return Settings.model_validate(config)
    except ValidationError as error:
        raise SlothError(describe(error)) from None
