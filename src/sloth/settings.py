"""The typed form of a training config. Defaults and explanations are in conf/."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from sloth.errors import SlothError

Share = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(gt=0, strict=True)]
# As in Lightning, an integer counts batches and a float is a share of them.
Batches = Count | Annotated[float, Field(gt=0, le=1)]

# These say where and how a run is recorded, never what it learns.
BOOKKEEPING = {
    **dict.fromkeys(["output_dir", "resume", "overwrite", "wandb", "checkpoint", "presets"], True),
    "trainer": {"enable_progress_bar", "enable_checkpointing", "log_every_n_steps", "profiler"},
}


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class ModelSettings(Section):
    name: Literal["cross", "sbert"]


class BackboneSettings(Section):
    name: str
    freeze: bool
    dropout: Share | None
    activation_checkpointing: bool


class HeadSettings(Section):
    layers: NonNegativeInt
    width: PositiveInt | None
    dropout: Share
    layernorm: bool
    pooling: Literal["mean", "cls", "max", "pooler"]
    pair: Literal["auto", "cosine", "concat", "difference"]


class DatasetSettings(Section):
    name: str
    limit: PositiveInt | None
    sampling: Literal["proportional", "round_robin", "annealed"]
    class_weights: bool
    weights: dict[str, PositiveFloat] = {}
    # The rest is for `file` and `hub`.
    path: str | None = None
    subset: str | None = None
    train: str | None = None
    dev: str | None = None
    test: str | None = None
    text: list[str] | None = None
    label: str | None = None
    kind: Literal["binary", "multiclass", "regression"] | None = None
    symmetric: bool = False
    dev_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.1
    split_seed: NonNegativeInt = 0
    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    decimal: str | None = None
    sheet: str | None = None

    @field_validator("text", mode="before")
    @classmethod
    def _allow_one_column(cls, text: Any) -> Any:
        return [text] if isinstance(text, str | int) else text


class PairSettings(Section):
    swap: bool
    both_orders: bool


class OptimSettings(Section):
    lr: PositiveFloat
    head_lr: PositiveFloat
    task_lr: dict[str, PositiveFloat]
    layer_decay: Annotated[float, Field(gt=0, le=1)]
    weight_decay: NonNegativeFloat
    warmup: Share
    schedule: Literal["linear", "constant"]
    halve_after: PositiveInt | None
    stop_after: PositiveInt | None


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
    def _has_an_end(self) -> Self:
        if not (self.max_epochs or self.max_steps):
            raise ValueError("the learning-rate schedule needs an end: set max_epochs or max_steps")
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
    log_tables: bool
    log_model: bool


class TermSettings(Section):
    """A loss term: its class, its weight, and whatever else the class takes."""

    model_config = ConfigDict(extra="allow", serialize_by_alias=True)
    target: str = Field(alias="_target_")
    weight: NonNegativeFloat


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


def describe(error: ValidationError, prefix: str = "") -> str:
    """One line for each bad key, with every form of value that it would take."""
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        # Pydantic adds the name of each member of a union to the location.
        names = [str(part) for part in problem["loc"] if str(part).isidentifier()]
        key = prefix + ".".join(name for name in names if name not in ("bool", "int", "float", "str"))
        if not isinstance(problem["input"], dict):
            key += f"={problem['input']}"
        is_unknown = problem["type"] in ("extra_forbidden", "unexpected_keyword_argument")
        message = "there is no such key" if is_unknown else problem["msg"]
        problems.setdefault(key, []).append(message.removeprefix("Value error, ").removeprefix("Input "))
    return "\n".join(f"{key}: {', or '.join(found)}.".removeprefix(": ") for key, found in problems.items())
