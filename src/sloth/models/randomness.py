"""Seeded draws, and dropout that is cheap on a CPU, where Bernoulli samples can cost more than a layer."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 2**16
CPU = torch.device("cpu")


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    if not training or rate == 0:
        return x
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return F.dropout(x, rate)
    # Sixteen raw bits decide each element. Torch draws the seed, so its random state replays the mask.
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4)).view(np.uint16)
    dropped_levels = min(round(rate * LEVELS), LEVELS - 1)
    keep = torch.from_numpy((bits[: x.numel()] >= dropped_levels).view(np.uint8)).view(x.shape)
    return _Masked.apply(x, keep, LEVELS / (LEVELS - dropped_levels))


class CheapDropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


def use_cheap_dropout(model: nn.Module) -> None:
    for name, part in list(model.named_modules()):
        if type(part) is nn.Dropout:
            model.set_submodule(name, CheapDropout(part.p))


class _Masked(torch.autograd.Function):
    """x * keep * scale, holding one byte for each element until the backward pass instead of four."""

    @staticmethod
    def forward(ctx: torch.autograd.function.FunctionCtx, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale  # type: ignore[attr-defined]
        return keep.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    def backward(ctx, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[no-untyped-def]
        (keep,) = ctx.saved_tensors
        return keep.to(gradient.dtype).mul_(gradient).mul_(ctx.scale), None, None


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """The block's draws follow from the seed. After it, the generators go on as if it had not run."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        reseed(device, seed)
        yield


def reseed(device: torch.device, seed: int) -> None:
    # torch.manual_seed would queue a call, for ever, for each kind of device that is absent.
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
