"""Finding out whether a device computes bf16 fast, and keeping it fast on a CPU.

Under CPU autocast, oneDNN compiles a kernel for each new shape of matrix product, which takes longer than
the product itself. Packed batches have a new shape at nearly every step, so we limit the shapes it sees.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import Tokens


def has_fast_bf16(device_type: str) -> bool:
    """Return whether a device has bf16 instructions. Emulated bf16 is six times slower than fp32."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device_type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def pad_token_count(tokens: Tokens) -> Tokens:
    """Under CPU autocast, round a batch's token count up, so that its products have few distinct shapes.

    There are eight sizes between one power of two and the next. No token attends to the added ones.
    """
    if not _is_under_cpu_autocast(tokens.ids):
        return tokens
    count = len(tokens.ids)
    multiple = max(16, 2 ** (count.bit_length() - 4))
    padding = (0, -count % multiple)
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
