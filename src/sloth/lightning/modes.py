"""Running part of a module in evaluation mode, or in full precision."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def eval_mode(module: nn.Module) -> Iterator[None]:
    """Switch a module to evaluation mode for the block, then give each of its parts its own mode back."""
    was_training = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in was_training.items():
            part.training = mode


def full_precision(device: torch.device) -> torch.autocast:
    """Return a context that turns mixed precision off. Heads are cheap, and bf16 would blur a cosine."""
    return torch.autocast(device.type, enabled=False)
