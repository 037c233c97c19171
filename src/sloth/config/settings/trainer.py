"""The `trainer` keys, which have the names and meanings of Lightning's Trainer arguments."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt, field_validator, model_validator

from sloth.config.settings.base import Batches, Count, Section

PRECISION_ALIASES = {
    "32": "32-true",
    "fp32": "32-true",
    "bf16": "bf16-mixed",
    "16": "16-mixed",
    "fp16": "16-mixed",
}

# Arguments of Lightning's Trainer that a run cannot take, each with what to do instead.
UNSUPPORTED_ARGUMENTS = {
    "callbacks": "name each callback with +callbacks.NAME._target_=CLASS",
    "logger": "name each logger with +loggers.NAME._target_=CLASS, and turn W&B off with wandb.mode=disabled",
    "default_root_dir": "set output_dir",
    "limit_test_batches": "a run scores all of test after its fit. Shorten the splits with dataset.limit",
    "limit_predict_batches": "a run predicts all of test after its fit. Shorten it with dataset.limit",
    "use_distributed_sampler": "sloth shares out each batch between the processes by itself, so leave it out",
    "barebones": "a run needs its callbacks and its logger. Use sloth.lightning.build with your own Trainer",
    "plugins": "use sloth.lightning.build with your own Trainer",
    "model_registry": "upload the model with wandb.log_model=true, or use your own Trainer",
}


class TrainerSettings(Section):
    """The arguments of Lightning's Trainer."""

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
    # Stored configs may lack these keys.
    min_epochs: NonNegativeInt | None = None
    min_steps: NonNegativeInt | None = None
    overfit_batches: Annotated[int, Field(ge=0, strict=True)] | Annotated[float, Field(ge=0, le=1)] = 0
    benchmark: bool | None = None
    inference_mode: bool = True
    sync_batchnorm: bool = False
    reload_dataloaders_every_n_epochs: NonNegativeInt = 0
    enable_autolog_hparams: bool = True

    @property
    def is_distributed(self) -> bool:
        """Whether the run may use several processes."""
        is_one_device = self.devices == 1 or (isinstance(self.devices, list) and len(self.devices) == 1)
        return not is_one_device or self.num_nodes > 1 or self.strategy != "auto"

    @model_validator(mode="before")
    @classmethod
    def _check_training_ends(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("max_epochs") == -1 and keys.get("max_steps") in (None, -1):
            raise ValueError("the learning-rate schedule needs an end: set max_epochs or max_steps")
        return keys

    @model_validator(mode="before")
    @classmethod
    def _check_arguments_are_supported(cls, keys: Any) -> Any:
        for name, hint in UNSUPPORTED_ARGUMENTS.items():
            if isinstance(keys, dict) and name in keys:
                raise ValueError(f"trainer.{name} is not supported: {hint}")
        return keys

    @field_validator("max_epochs", "max_steps", mode="before")
    @classmethod
    def _minus_one_means_no_limit(cls, limit: Any) -> Any:
        if limit == -1:
            return None
        return limit

    @field_validator("precision", mode="before")
    @classmethod
    def _expand_precision_alias(cls, precision: Any) -> Any:
        return PRECISION_ALIASES.get(str(precision), precision)

    @model_validator(mode="after")
    def _check_max_time(self) -> Self:
        if self.max_time and not self.max_time.strip("0:"):
            raise ValueError("max_time leaves no time to train")
        return self
