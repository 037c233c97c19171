"""The Trainer's arguments that say where a run computes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pytorch_lightning as pl
import torch
from lightning_fabric.utilities.exceptions import MisconfigurationException

from sloth.config.settings import TrainerSettings
from sloth.console import log
from sloth.errors import SlothError
from sloth.models.devices import has_fast_bf16
from sloth.models.threads import within_quota
from sloth.runtime.threads import thread_count

NARROWEST_FOR_BF16 = 256  # on a CPU. A narrower model spends its time outside the matrix products


def hardware_arguments(
    settings: TrainerSettings, width: int = 0, began_on: dict[str, Any] | None = None
) -> dict[str, Any]:
    """For a backbone of this `width`. A resumed run keeps the precision of the hardware it `began_on`."""
    device = "cuda" if settings.accelerator != "cpu" and torch.cuda.is_available() else "cpu"
    if settings.accelerator in ("gpu", "cuda") and device == "cpu":
        raise SlothError(
            f"trainer.accelerator={settings.accelerator}, but this build of torch sees no CUDA GPU."
        )
    if settings.precision == "16-mixed" and device == "cpu":
        raise SlothError("trainer.precision=16-mixed needs a GPU. On a CPU use bf16-mixed or 32-true.")
    precision = _precision(device, width, began_on) if settings.precision == "auto" else settings.precision
    return {
        "accelerator": device,
        "devices": settings.devices,
        "num_nodes": settings.num_nodes,
        "strategy": "ddp" if settings.is_distributed and settings.strategy == "auto" else settings.strategy,
        "precision": precision,
    }


def _precision(device: str, width: int, began_on: dict[str, Any] | None) -> str:
    # The first release recorded none until an evaluation, and took fp32 on a CPU.
    earlier = began_on and began_on.get("precision")
    if earlier and (device, earlier) != ("cpu", "16-mixed"):
        if earlier == "bf16-mixed" and not has_fast_bf16(device):
            log.info("This run began in bf16, and goes on in it. That is slow here: this device has no bf16.")
        return earlier
    if device == "cuda":
        return "bf16-mixed" if has_fast_bf16("cuda") else "16-mixed"
    gains = began_on is None and width >= NARROWEST_FOR_BF16 and has_fast_bf16("cpu")
    return "bf16-mixed" if gains else "32-true"


def is_first_process(settings: TrainerSettings) -> bool:
    """Lightning knows how torchrun, SLURM and its own launcher number the processes."""
    return _bare_trainer(settings).is_global_zero


@contextmanager
def sharing_the_quota(settings: TrainerSettings) -> Iterator[None]:
    """A container's CPUs, among a run's processes. Lightning would share out the whole machine's."""
    if settings.is_distributed and (count := thread_count()) < torch.get_num_threads():
        torch.set_num_threads(share := max(1, count // _bare_trainer(settings).num_devices))
        os.environ["OMP_NUM_THREADS"] = str(share)  # for those that this worker starts
    with within_quota():
        yield


def _bare_trainer(settings: TrainerSettings) -> pl.Trainer:
    with refusals_explained():
        return pl.Trainer(**hardware_arguments(settings), barebones=True)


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
