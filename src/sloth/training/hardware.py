"""The Trainer's arguments that say where a run computes."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException

from sloth.errors import SlothError
from sloth.settings import TrainerSettings


def hardware_arguments(settings: TrainerSettings) -> dict[str, Any]:
    on_gpu = settings.accelerator != "cpu" and torch.cuda.is_available()
    if settings.accelerator in ("gpu", "cuda") and not on_gpu:
        raise SlothError(
            f"trainer.accelerator={settings.accelerator}, but this build of torch sees no CUDA GPU."
        )
    return {
        "accelerator": "cuda" if on_gpu else "cpu",
        "devices": settings.devices,
        "num_nodes": settings.num_nodes,
        "strategy": "ddp" if settings.is_distributed and settings.strategy == "auto" else settings.strategy,
        "precision": choose_precision(settings, on_gpu),
    }


def choose_precision(settings: TrainerSettings, on_gpu: bool) -> str:
    if settings.precision == "16-mixed" and not on_gpu:
        raise SlothError("trainer.precision=16-mixed needs a GPU. On a CPU use bf16-mixed or 32-true.")
    if settings.precision != "auto":
        return settings.precision
    if on_gpu:
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "32-true"


def is_first_process(settings: TrainerSettings) -> bool:
    """Lightning knows how torchrun, SLURM and its own launcher number the processes."""
    with refusals_explained():
        return pl.Trainer(**hardware_arguments(settings), barebones=True).is_global_zero


@contextmanager
def refusals_explained() -> Iterator[None]:
    try:
        yield
    except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
        raise SlothError(f"Lightning refuses the trainer keys: {error}") from error


def describe_hardware(trainer: pl.Trainer) -> dict[str, str | int]:
    device = trainer.strategy.root_device
    name = (
        torch.cuda.get_device_name(device)
        if device.type == "cuda"
        else f"CPU, {torch.get_num_threads()} threads"
    )
    return {"device": name, "processes": trainer.world_size, "precision": str(trainer.precision)}
