"""Finding out which matrix products a device computes fast, and keeping them fast on a CPU.

oneDNN, which multiplies bf16 matrices and on some processors fp32 ones, compiles and keeps a kernel for each
new shape. That takes longer than the product itself, and a lot of memory. Packed batches have a new shape at
nearly every step, so we limit the shapes that it sees.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import Tokens

NARROWEST_FOR_ONEDNN = 128  # for a narrower fp32 matrix, calling oneDNN costs more than it saves


def has_fast_bf16(device_type: str) -> bool:
    """Return whether a device has bf16 instructions. Emulated bf16 is six times slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def gains_from_compiling(device: torch.device) -> bool:
    """Return whether `torch.compile` can speed a layer up on this device.

    On a CPU it cannot: a step is mostly matrix products, and a graph loses our faster products and dropout.
    """
    return device.type != "cpu"


@cache
def onednn_is_faster() -> bool:
    """Return whether oneDNN multiplies fp32 matrices faster than MKL on this processor."""
    if not torch.backends.mkldnn.is_available():
        return False
    features = torch.cpu.get_capabilities()
    return "AMD" in features.get("cpu_name", "") and bool(features.get("avx512_f"))


def should_use_onednn_for_fp32(device: torch.device, width: int) -> bool:
    """Return whether fp32 products with a weight matrix of this width should now go through oneDNN."""
    if device.type != "cpu" or width < NARROWEST_FOR_ONEDNN:
        return False
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False  # a graph must hold the standard operation
    return not torch.is_autocast_enabled("cpu") and onednn_is_faster()


def rows_to_add(count: int) -> int:
    """Return how many rows round a count up to one of eight sizes between two powers of two."""
    multiple = max(16, 2 ** (count.bit_length() - 4))
    return -count % multiple


def pad_token_count(tokens: Tokens, width: int) -> Tokens:
    """Where oneDNN multiplies, round a batch's token count up. No token attends to the added ones."""
    if not _is_under_cpu_autocast(tokens.ids) and not should_use_onednn_for_fp32(tokens.ids.device, width):
        return tokens
    padding = (0, rows_to_add(len(tokens.ids)))
    plan = tokens.plan._replace(unpad=F.pad(tokens.plan.unpad, padding))
    return tokens._replace(positions=F.pad(tokens.positions, padding), plan=plan)


@contextmanager
def fp32_under_cpu_autocast(*tensors: Tensor) -> Iterator[Sequence[Tensor]]:
    """Leave CPU autocast for the block, and yield the tensors in fp32. Elsewhere, yield them unchanged.

    This is for attention, whose products have too many shapes to compile.
    """
    if not _is_under_cpu_autocast(tensors[0]):
        yield tensors
        return
    with torch.autocast("cpu", enabled=False):
        yield [tensor.to(torch.float32, memory_format=torch.contiguous_format) for tensor in tensors]


def _is_under_cpu_autocast(x: Tensor) -> bool:
    return x.device.type == "cpu" and torch.is_autocast_enabled("cpu")
