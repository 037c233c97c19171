"""The optimiser and its parameter groups, the learning-rate schedule, and what happens on a plateau."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import EarlyStopping
from torch import nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from sloth.config.instantiating import instantiate
from sloth.config.settings import ModuleSettings, OptimSettings
from sloth.console import log
from sloth.errors import SlothError
from sloth.models.encoders import Encoder

LIGHTNINGS_DEFAULT_EPOCHS = 1000
DEFAULT_BETAS = OptimSettings.model_fields["betas"].default
# What the schedulers of torch and Transformers call the length of a fit.
TOTAL_STEPS_ARGUMENTS = ("total_steps", "T_max", "total_iters", "num_training_steps")


def make_optimizer(
    parameters: Iterable[nn.Parameter], encoder: Encoder, settings: ModuleSettings
) -> torch.optim.Optimizer:
    """Build AdamW, or the class in `optimizer._target_`.

    Args:
        parameters: The parameters to optimise.
        encoder: The module's network, whose pre-trained layers get the backbone's learning rates.
        settings: The module's settings.

    Returns:
        An optimiser with a group for each pair of a learning rate and a weight decay. Each group also has
        its `peak_lr`, which the schedule scales.
    """
    optim = settings.optim
    groups = _parameter_groups(parameters, encoder, settings)
    if settings.optimizer is None:
        return torch.optim.AdamW(groups, betas=optim.betas, fused=True)
    offered: dict[str, Any] = {"lr": optim.lr}
    if optim.betas != DEFAULT_BETAS:  # another optimiser has defaults of its own
        offered["betas"] = list(optim.betas)
    return instantiate(settings.optimizer, "optimizer", torch.optim.Optimizer, groups, **offered)


def _parameter_groups(
    parameters: Iterable[nn.Parameter], encoder: Encoder, settings: ModuleSettings
) -> list[dict[str, Any]]:
    optim = settings.optim
    weight_decay = getattr(settings.optimizer, "weight_decay", optim.weight_decay)
    pretrained_lr = dict.fromkeys(encoder.neck.parameters(), optim.lr)
    for parameter, depth in encoder.backbone.depths().items():
        pretrained_lr[parameter] = optim.lr * optim.layer_decay**depth

    groups = defaultdict(list)
    for parameter in parameters:
        lr = pretrained_lr.get(parameter, optim.head_lr)
        decay = weight_decay if parameter.ndim > 1 else 0.0  # as in BERT, not for biases or norms
        groups[lr, decay].append(parameter)
    return [
        {"params": members, "lr": lr, "peak_lr": lr, "weight_decay": decay}
        for (lr, decay), members in groups.items()
    ]


def make_scheduler(
    optimizer: torch.optim.Optimizer, settings: ModuleSettings, trainer: pl.Trainer
) -> dict[str, Any]:
    """Build sloth's `Schedule`, or the class in `scheduler._target_`, as Lightning's `lr_scheduler` dict."""
    component = settings.scheduler
    if component is None:
        return {"scheduler": Schedule(optimizer, settings.optim, trainer), "interval": "step"}
    if component.resolve("scheduler") is ReduceLROnPlateau:
        scheduler = instantiate(component, "scheduler", LRScheduler, optimizer, mode="max")
        return {"scheduler": scheduler, "interval": "epoch", "monitor": "dev/overall", "strict": False}

    offered: dict[str, Any] = {"max_lr": [group["lr"] for group in optimizer.param_groups]}
    steps = total_steps(trainer)
    if not math.isinf(steps):
        offered |= dict.fromkeys(TOTAL_STEPS_ARGUMENTS, steps)
    scheduler = instantiate(component, "scheduler", LRScheduler, optimizer, **offered)
    return {"scheduler": scheduler, "interval": "step"}


def scaled_to(settings: OptimSettings, lr: float) -> OptimSettings:
    """Return the settings with this backbone learning rate, and all other rates scaled in proportion."""
    rates = {
        "lr": lr,
        "head_lr": settings.head_lr * lr / settings.lr,
        "task_lr": {task: task_lr * lr / settings.lr for task, task_lr in settings.task_lr.items()},
    }
    return OptimSettings.model_validate(settings.model_dump() | rates)


def total_steps(trainer: pl.Trainer) -> float:
    """Return the number of updates in a fit, or infinity if the Trainer cannot tell."""
    steps = trainer.estimated_stepping_batches
    return math.inf if steps < 0 else steps


class Schedule(LRScheduler):
    """A linear warm-up, then a constant rate or a linear or cosine decay to zero at the fit's last update.

    Args:
        optimizer: The optimiser whose rates it sets.
        settings: The schedule's shape, and the share of the updates that warm up.
        trainer: The Trainer, which knows how many updates there will be.

    Raises:
        SlothError: If the schedule depends on the fit's length, and the fit has no end.
    """

    def __init__(
        self, optimizer: torch.optim.Optimizer, settings: OptimSettings, trainer: pl.Trainer
    ) -> None:
        self.steps = total_steps(trainer)
        self.shape = settings.schedule
        self.warmup_share = settings.warmup
        self.factor = 1.0  # halved on each plateau
        if math.isinf(self.steps) and (self.shape != "constant" or settings.warmup):
            raise SlothError(
                "The learning-rate schedule needs an end. Give the Trainer max_steps, "
                "or the module optim={'schedule': 'constant', 'warmup': 0}."
            )
        self.warmup = int(settings.warmup * self.steps) if settings.warmup else 0
        if self.warmup and trainer.max_epochs == LIGHTNINGS_DEFAULT_EPOCHS and trainer.max_steps == -1:
            log.info(f"The rate warms up for {self.warmup:,} steps of a run of 1,000 epochs. Set max_epochs.")
        super().__init__(optimizer)
        if trainer.global_step:  # a Trainer that has fitted before goes on counting
            self.load_state_dict({"last_epoch": trainer.global_step})

    def get_lr(self) -> list[Any]:
        """Return each parameter group's rate for the next update."""
        share = self._share_of_peak(step=self.last_epoch)  # torch's name for the updates so far
        rates = []
        for group in self.optimizer.param_groups:
            # A group that a callback has added, to unfreeze a part, peaks at the rate that it came with.
            group.setdefault("peak_lr", group["lr"])
            rates.append(group["peak_lr"] * share * self.factor)
        return rates

    def _share_of_peak(self, step: int) -> float:
        if step < self.warmup:
            return (step + 1) / self.warmup
        if self.shape == "constant":
            return 1.0
        remaining = max(self.steps - step, 0) / max(self.steps - self.warmup, 1)
        if self.shape == "cosine":
            return (1 - math.cos(math.pi * remaining)) / 2
        return remaining

    def resize(self, steps: int) -> None:
        """Fit the schedule to a new number of updates. A warm-up that is over does not start again."""
        warmup = int(self.warmup_share * steps)
        if self.last_epoch >= self.warmup:
            warmup = min(warmup, self.warmup)
        self.steps = steps
        self.warmup = warmup
        self._apply()

    def move_to(self, step: int) -> None:
        """Set the learning rates to those that the schedule has after `step` updates."""
        self.last_epoch = step
        self._apply()

    def halve(self) -> None:
        """Halve the rates for the rest of the fit."""
        self.factor /= 2
        self._apply()

    def state_dict(self) -> dict[str, Any]:
        """Return the position without the length, so that a fit resumed with more epochs is stretched."""
        return {"last_epoch": self.last_epoch, "factor": self.factor}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore the position, and set the optimiser's rates to match."""
        super().load_state_dict(state_dict)
        self._apply()

    def _apply(self) -> None:
        self._last_lr = self.get_lr()
        for group, lr in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = lr


class Plateau(EarlyStopping):
    """Halves the learning rate, and then stops the fit, when the dev score no longer improves.

    Args:
        settings: `halve_after` and `stop_after` count the evaluations without a gain.
    """

    def __init__(self, settings: OptimSettings) -> None:
        patience = settings.stop_after or sys.maxsize
        super().__init__("dev/overall", mode="max", patience=patience, check_on_train_epoch_end=False)
        self.halve_after = settings.halve_after

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Count this evaluation, and halve the rate or stop if that is due."""
        super().on_validation_end(trainer, module)
        if trainer.state.fn != "fit" or trainer.sanity_checking or not self.wait_count:
            return
        if self.wait_count >= self.patience:
            log.info(f"No gain on dev in {self.patience} evaluations: stopping early.")
        elif self.halve_after and self.wait_count % self.halve_after == 0:
            log.info(f"No gain on dev in {self.halve_after} evaluations: halving the learning rate.")
            for config in trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, Schedule):
                    config.scheduler.halve()
