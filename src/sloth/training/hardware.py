"""Choosing the device, the precision and the number of threads that a run trains with."""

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

NARROWEST_FOR_BF16 = 256  # On a CPU, a narrower model spends most of its time outside matrix products.


def hardware_arguments(
    settings: TrainerSettings, width: int = 0, began_on: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return the Trainer's arguments that say where and in which precision it computes.

    Args:
        settings: The `trainer` keys.
        width: The backbone's hidden size, which decides whether bf16 pays on a CPU.
        began_on: The hardware that a resumed run recorded. Such a run keeps its precision.

    Raises:
        SlothError: If the keys need a GPU, and there is none.
    """
    device = "cpu"
    if settings.accelerator != "cpu" and torch.cuda.is_available():
        device = "cuda"
    if settings.accelerator in ("gpu", "cuda") and device == "cpu":
        raise SlothError(
            f"trainer.accelerator={settings.accelerator}, but this build of torch sees no CUDA GPU."
        )
    if settings.precision == "16-mixed" and device == "cpu":
        raise SlothError("trainer.precision=16-mixed needs a GPU. On a CPU use bf16-mixed or 32-true.")

    precision: str = settings.precision
    if precision == "auto":
        precision = _automatic_precision(device, width, began_on)
    strategy = settings.strategy
    if strategy == "auto" and settings.is_distributed:
        strategy = "ddp"
    return {
        "accelerator": device,
        "devices": settings.devices,
        "num_nodes": settings.num_nodes,
        "strategy": strategy,
        "precision": precision,
    }


def _automatic_precision(device: str, width: int, began_on: dict[str, Any] | None) -> str:
    earlier = (began_on or {}).get("precision")
    is_impossible_here = device == "cpu" and earlier == "16-mixed"
    if earlier and not is_impossible_here:
        if earlier == "bf16-mixed" and not has_fast_bf16(device):
            log.info("This run began in bf16, and goes on in it. That is slow here: this device has no bf16.")
        return earlier

    if device == "cuda":
        return "bf16-mixed" if has_fast_bf16("cuda") else "16-mixed"
    # The first release recorded no precision until its first evaluation, and used fp32 on a CPU.
    is_new_run = began_on is None
    if is_new_run and width >= NARROWEST_FOR_BF16 and has_fast_bf16("cpu"):
        return "bf16-mixed"
    return "32-true"


def is_first_process(settings: TrainerSettings) -> bool:
    """Return whether this process is rank 0, whether torchrun, SLURM or Lightning started it.

    Args:
        settings: The `trainer` keys.
    """
    return _bare_trainer(settings).is_global_zero


@contextmanager
def sharing_the_quota(settings: TrainerSettings) -> Iterator[None]:
    """Keep torch's threads within a container's CPU quota for the block, divided among the run's processes.

    Lightning alone would divide the whole machine's cores.

    Args:
        settings: The `trainer` keys.
    """
    if settings.is_distributed and thread_count() < torch.get_num_threads():
        threads_per_process = max(1, thread_count() // _bare_trainer(settings).num_devices)
        torch.set_num_threads(threads_per_process)
        os.environ["OMP_NUM_THREADS"] = str(threads_per_process)  # for the ranks that this worker starts
    with within_quota():
        yield


def _bare_trainer(settings: TrainerSettings) -> pl.Trainer:
    with refusals_explained():
        return pl.Trainer(**hardware_arguments(settings), barebones=True)


@contextmanager
def refusals_explained() -> Iterator[None]:
    """Turn the errors that Lightning raises for bad Trainer arguments in the block into a `SlothError`."""
    try:
        yield
    except (MisconfigurationException, TypeError, ValueError, RuntimeError) as error:
        raise SlothError(f"Lightning refuses the trainer keys: {error}") from error


def describe_hardware(trainer: pl.Trainer) -> dict[str, str | int]:
    """Describe a Trainer's device, number of processes and precision, as metrics.json records them.

    Args:
        trainer: The run's Trainer.
    """
    device = trainer.strategy.root_device
    name = f"CPU, {torch.get_num_threads()} threads"
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    return {"device": name, "processes": trainer.world_size, "precision": str(trainer.precision)}
