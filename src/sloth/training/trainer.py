"""Lightning's Trainer, set up for this machine."""

import logging
import warnings

import pytorch_lightning as pl
import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning.plugins.environments import SLURMEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities.warnings import PossibleUserWarning

from sloth.errors import SlothError
from sloth.settings import Settings, TrainerSettings
from sloth.training.checkpoints import SafeCheckpointIO

# The other trainer keys are carried out by the timetable, the module or a callback.
PASSED_ON = {
    "devices",
    "num_nodes",
    "max_time",
    "accumulate_grad_batches",
    "num_sanity_val_steps",
    "enable_model_summary",
    "deterministic",
    "detect_anomaly",
    "profiler",
}


def make_trainer(settings: Settings, *, skips_parameters: bool) -> pl.Trainer:
    """`skips_parameters`: whether a step can leave some out, as a task does the other tasks' heads."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(f"{name}.utilities.rank_zero").setLevel(logging.WARNING)
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", category=PossibleUserWarning)
    warnings.filterwarnings("ignore", ".*LeafSpec.*")

    own = settings.trainer
    on_gpu = own.accelerator != "cpu" and torch.cuda.is_available()
    if own.accelerator in ("gpu", "cuda") and not on_gpu:
        raise SlothError(f"trainer.accelerator={own.accelerator}, but this build of torch sees no CUDA GPU.")
    find_unused = skips_parameters or own.strategy == "ddp_find_unused_parameters_true"
    try:
        return pl.Trainer(
            **own.model_dump(include=PASSED_ON),
            accelerator="cuda" if on_gpu else "cpu",
            strategy=DDPStrategy(find_unused_parameters=find_unused) if own.is_distributed else "auto",
            precision=choose_precision(own, on_gpu),  # type: ignore[arg-type]
            plugins=[
                SafeCheckpointIO(),
                *([SLURMEnvironment(auto_requeue=False)] if SLURMEnvironment.detect() else []),
            ],
            default_root_dir=settings.output_dir,
            max_epochs=-1,
            reload_dataloaders_every_n_epochs=1,
            use_distributed_sampler=False,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
        )
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise SlothError(f"Lightning refuses the trainer keys: {error}") from error


def choose_precision(settings: TrainerSettings, on_gpu: bool) -> str:
    if settings.precision == "16-mixed" and not on_gpu:
        raise SlothError("trainer.precision=16-mixed needs a GPU. On a CPU use bf16-mixed or 32-true.")
    if settings.precision != "auto":
        return settings.precision
    if on_gpu:
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "32-true"


def describe_hardware(trainer: pl.Trainer) -> dict[str, str | int]:
    device = trainer.strategy.root_device
    name = (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads"
    )
    return {"device": name, "processes": trainer.world_size, "precision": str(trainer.precision)}
