"""bf16: where it is fast, and how to keep it so on a CPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.batch import Tokens


def has_fast_bf16(device_type: str) -> bool:
    """Without the instructions, torch emulates bf16 at a sixth of fp32's speed or less."""
    if device_type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return (
        device_type == "cpu"
        and torch.backends.mkldnn.is_available()
        and bool(features.get("avx512_bf16") or features.get("amx_bf16"))
    )


def compiles_each_shape(x: Tensor) -> bool:
    """oneDNN compiles a kernel for each new shape, which takes longer than the product itself."""
    return x.device.type == "cpu" and torch.is_autocast_enabled("cpu")


def with_filler(tokens: Tokens) -> Tokens:
    """Rounds the count up to one of eight in each doubling, with tokens that no other attends to."""
    if not compiles_each_shape(tokens.ids):
        return tokens
    count = len(tokens.ids)
    ends = (0, -count % max(16, 2 ** (count.bit_length() - 4)))
    plan = tokens.plan._replace(unpad=F.pad(tokens.plan.unpad, ends))
    return tokens._replace(positions=F.pad(tokens.positions, ends), plan=plan)


@contextmanager
def for_small_products(*factors: Tensor) -> Iterator[Sequence[Tensor]]:
    """Attention's shapes are too many to keep, so it is computed in fp32, which needs no compiling."""
    if compiles_each_shape(factors[0]):
        with torch.autocast("cpu", enabled=False):
            yield [each.to(torch.float32, memory_format=torch.contiguous_format) for each in factors]
    else:
        yield factors
