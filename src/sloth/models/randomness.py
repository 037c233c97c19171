"""Seeding a block of code, and a dropout that is cheap on a CPU."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

LEVELS = 2**16  # sixteen random bits decide whether an element is dropped
CPU = torch.device("cpu")


def dropout(x: Tensor, rate: float, training: bool) -> Tensor:
    """Apply dropout as `F.dropout` does, but faster on a CPU, where torch's can cost more than a layer."""
    if not training or rate == 0:
        return x
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return F.dropout(x, rate)

    # Torch draws the seed, so restoring its random state replays the mask.
    seed = int(torch.randint(2**62, ()))
    words = np.random.SFC64(seed).random_raw(math.ceil(x.numel() / 4))  # of 64 bits each
    draws = words.view(np.uint16)[: x.numel()]

    dropped_levels = min(round(rate * LEVELS), LEVELS - 1)
    keep = torch.from_numpy((draws >= dropped_levels).view(np.uint8)).view(x.shape)
    return _ApplyMask.apply(x, keep, LEVELS / (LEVELS - dropped_levels))


class CheapDropout(nn.Dropout):
    """A replacement for `nn.Dropout` that uses sloth's faster `dropout`."""

    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


def use_cheap_dropout(model: nn.Module) -> None:
    """Replace every `nn.Dropout` in a model with `CheapDropout`."""
    for name, module in list(model.named_modules()):
        if type(module) is nn.Dropout:
            model.set_submodule(name, CheapDropout(module.p))


class _ApplyMask(torch.autograd.Function):
    """Compute x * keep * scale, saving one byte for each element for the backward pass instead of four."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, keep: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(keep)
        ctx.scale = scale
        return keep.to(x.dtype).mul_(x).mul_(scale)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        (keep,) = ctx.saved_tensors
        return keep.to(gradient.dtype).mul_(gradient).mul_(ctx.scale), None, None


@contextmanager
def seeded(seed: int, device: torch.device = CPU) -> Iterator[None]:
    """Seed torch's random numbers for the block, and restore their earlier state afterwards."""
    with ExitStack() as restore:
        for generator_device in {CPU, device}:
            restore.enter_context(keeping_random_state(generator_device))
        reseed(device, seed)
        yield


def random_state(device: torch.device) -> Tensor:
    """Return the state of torch's random numbers on a device."""
    if device.type == "cpu":
        return torch.get_rng_state()
    return torch.get_device_module(device).get_rng_state(device)


@contextmanager
def keeping_random_state(device: torch.device) -> Iterator[None]:
    """Put a device's random numbers back after the block, as if it had drawn none."""
    earlier_state = random_state(device)
    try:
        yield
    finally:
        _set_random_state(device, earlier_state)


@contextmanager
def from_random_state(device: torch.device, state: Tensor) -> Iterator[None]:
    """Draw a device's random numbers from a given state for the block, and go on as before afterwards."""
    with keeping_random_state(device):
        _set_random_state(device, state)
        yield


def _set_random_state(device: torch.device, state: Tensor) -> None:
    if device.type == "cpu":
        torch.set_rng_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def reseed(device: torch.device, seed: int) -> None:
    """Seed torch's random numbers on the CPU and on the given device."""
    # torch.manual_seed would queue a call, for ever, for each kind of device that is absent.
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)
