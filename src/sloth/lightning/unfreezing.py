"""Keeping track of frozen weights, so that a callback can freeze and unfreeze them during a fit."""

from typing import Any

import pytorch_lightning as pl
from torch import nn
from torch.optim import Optimizer

from sloth.errors import SlothError
from sloth.lightning.internals import allow_unused_parameters


class UnfreezingGuard(pl.Callback):
    """Makes sure that a weight which a callback unfreezes is trained, and alike in every process."""

    def __init__(self) -> None:
        self._left_out: dict[str, nn.Parameter] = {}
        self._unfrozen_for_ddp: list[nn.Parameter] = []

    def setup(self, trainer: pl.Trainer, module: Any, stage: str) -> None:
        """Unfreeze what a callback has frozen until DDP is built, or DDP would never average its gradient."""
        if stage != "fit" or trainer.world_size == 1:
            return
        for name, parameter in module.encoder.named_parameters():
            if name in module.trainable_names and not parameter.requires_grad:
                self._unfrozen_for_ddp.append(parameter.requires_grad_(True))
        if self._unfrozen_for_ddp:
            allow_unused_parameters(trainer)

    def freeze_again(self) -> None:
        """Undo `setup`. Call it once DDP is built."""
        while self._unfrozen_for_ddp:
            self._unfrozen_for_ddp.pop().requires_grad_(False)

    def on_fit_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Note the frozen weights that no optimiser holds."""
        self.freeze_again()
        optimized = _optimized_parameters(trainer)
        self._left_out = {
            name: parameter
            for name, parameter in module.encoder.named_parameters()
            if parameter not in optimized and not parameter.requires_grad
        }

    def on_before_optimizer_step(self, trainer: pl.Trainer, module: Any, optimizer: Optimizer) -> None:
        """Raise `SlothError` if a weight that was frozen now has a gradient, but no optimiser."""
        unfrozen = [name for name, parameter in self._left_out.items() if parameter.grad is not None]
        if not unfrozen:
            return
        optimized = _optimized_parameters(trainer)  # a fine-tuning callback adds parameter groups
        for name in unfrozen:
            if self._left_out.pop(name) not in optimized:
                raise SlothError(
                    f"{name} has been unfrozen, but the optimiser does not hold it, so it would never train. "
                    "backbone.freeze, backbone.top_layers and backbone.lora freeze weights for the whole "
                    "fit. Leave them out, and freeze the weights in your callback instead."
                )


def _optimized_parameters(trainer: pl.Trainer) -> set[nn.Parameter]:
    groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
    return {parameter for group in groups for parameter in group["params"]}
