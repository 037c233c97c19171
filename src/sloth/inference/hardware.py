"""Choosing the device and the precision of prediction, without importing torch on a machine with no GPU."""

import ctypes
import os
import sys
from pathlib import Path

from sloth.console import log
from sloth.errors import SlothError, flag
from sloth.models.store.saved import Precision

CUDA_DRIVERS = ("libcuda.so.1", "nvcuda.dll")
ROCM_DRIVER = Path("/dev/kfd")  # torch runs AMD's GPUs under the name cuda too


def choose_device(name: str | None, int8: bool) -> str:
    """Check the device that the user named, or pick a GPU if there is one.

    Args:
        name: A device such as `cpu` or `cuda:1`, or None.
        int8: Whether the model is to run in int8, which needs a CPU.

    Returns:
        The device's name, which is exactly `cpu` for a CPU.

    Raises:
        SlothError: If the device does not exist here, or cannot run int8.
    """
    if name == "cpu" or (name is None and (int8 or not _may_have_gpu())):
        return "cpu"

    import torch

    if name is None:
        if not torch.cuda.is_available():
            return "cpu"
        return f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    try:
        device = torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, TypeError) as error:
        raise SlothError(f"The device {name} cannot be used here ({error}). Try cpu.") from error
    if int8 and device.type != "cpu":
        raise SlothError("int8 prediction runs on the CPU only. Leave the device out.")
    return str(device)


def choose_precision(device: str, int8: bool, bf16: bool) -> Precision:
    """Pick the precision that was asked for, or fp32 if the device would only emulate bf16.

    Raises:
        SlothError: If both int8 and bf16 were asked for.
    """
    if int8 and bf16:
        raise SlothError(f"Choose {flag('int8', True)} or {flag('bf16', True)}, not both.")
    if int8:
        return "int8"
    if not bf16:
        return "fp32"

    from sloth.models.devices import has_fast_bf16

    if has_fast_bf16(device.partition(":")[0]):
        return "bf16"
    log.info("This device has no bf16 arithmetic, so bf16 would be slower. Predicting in fp32.")
    return "fp32"


def _may_have_gpu() -> bool:
    """Tell whether it is worth asking torch for a GPU: it is imported already, or a driver is installed."""
    if "torch" in sys.modules:
        return True
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return ROCM_DRIVER.exists() or any(map(_can_load, CUDA_DRIVERS))


def _can_load(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
