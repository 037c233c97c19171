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
ADAMS_BETAS = OptimSettings.model_fields["betas"].default


def make_optimizer(
    parameters: Iterable[nn.Parameter], encoder: Encoder, keys: ModuleSettings
) -> torch.optim.Optimizer:
    """Each group keeps its `peak_lr`, which the schedule scales."""
    settings, own = keys.optim, keys.optimizer
    weight_decay = getattr(own, "weight_decay", settings.weight_decay)
    backbone_lr = {
        each: settings.lr * settings.layer_decay**depth for each, depth in encoder.backbone.depths().items()
    }
    backbone_lr |= dict.fromkeys(encoder.neck.parameters(), settings.lr)  # pre-trained too
    groups = defaultdict(list)
    for parameter in parameters:
        if parameter.requires_grad:
            decay = weight_decay if parameter.ndim > 1 else 0.0  # as BERT: not biases or norms
            groups[backbone_lr.get(parameter, settings.head_lr), decay].append(parameter)
    listed = [
        {"params": group, "lr": lr, "peak_lr": lr, "weight_decay": decay}
        for (lr, decay), group in groups.items()
    ]
    if own is None:
        return torch.optim.AdamW(listed, betas=settings.betas, fused=True)
    betas: dict[str, Any] = {} if settings.betas == ADAMS_BETAS else {"betas": list(settings.betas)}
    return instantiate(own, "optimizer", torch.optim.Optimizer, listed, lr=settings.lr, **betas)


def make_scheduler(
    optimizer: torch.optim.Optimizer, keys: ModuleSettings, trainer: pl.Trainer
) -> dict[str, Any]:
    """As `configure_optimizers` gives it."""
    if keys.scheduler is None:
        return {"scheduler": Schedule(optimizer, keys.optim, trainer), "interval": "step"}
    offered: dict[str, Any] = {"max_lr": [group["lr"] for group in optimizer.param_groups]}
    if not math.isinf(steps := total_steps(trainer)):
        offered |= dict.fromkeys(("total_steps", "T_max", "total_iters", "num_training_steps"), steps)
    if keys.scheduler.resolve("scheduler") is ReduceLROnPlateau:
        scheduler = instantiate(keys.scheduler, "scheduler", LRScheduler, optimizer, mode="max")
        return {"scheduler": scheduler, "interval": "epoch", "monitor": "dev/overall", "strict": False}
    scheduler = instantiate(keys.scheduler, "scheduler", LRScheduler, optimizer, **offered)
    return {"scheduler": scheduler, "interval": "step"}


def scaled_to(settings: OptimSettings, lr: float) -> OptimSettings:
    by_task = {task: rate * lr / settings.lr for task, rate in settings.task_lr.items()}
    rates = {"lr": lr, "head_lr": settings.head_lr * lr / settings.lr, "task_lr": by_task}
    return OptimSettings.model_validate(settings.model_dump() | rates)


def total_steps(trainer: pl.Trainer) -> float:
    """Infinite where the Trainer cannot tell."""
    steps = trainer.estimated_stepping_batches
    return math.inf if steps < 0 else steps


class Schedule(LRScheduler):
    """Warm-up, then a constant rate or a decay to zero, over as many updates as the Trainer will make."""

    def __init__(
        self, optimizer: torch.optim.Optimizer, settings: OptimSettings, trainer: pl.Trainer
    ) -> None:
        self.steps, self.shape = total_steps(trainer), settings.schedule
        self.decays = self.shape != "constant"
        if (self.decays or settings.warmup) and math.isinf(self.steps):
            raise SlothError(
                "The learning-rate schedule needs an end. Give the Trainer max_steps, "
                "or the module optim={'schedule': 'constant', 'warmup': 0}."
            )
        self.warmup = int(settings.warmup * self.steps) if settings.warmup else 0
        if self.warmup and (trainer.max_epochs, trainer.max_steps) == (LIGHTNINGS_DEFAULT_EPOCHS, -1):
            log.info(f"The rate warms up for {self.warmup:,} steps of a run of 1,000 epochs. Set max_epochs.")
        self.warmup_share, self.factor = settings.warmup, 1.0
        super().__init__(optimizer)
        if trainer.global_step:  # a Trainer that has fitted before goes on counting
            self.load_state_dict({"last_epoch": trainer.global_step})

    def get_lr(self) -> list[Any]:
        step = self.last_epoch  # torch's name for the updates so far
        if step < self.warmup:
            share = (step + 1) / self.warmup
        else:
            share = max(self.steps - step, 0) / max(self.steps - self.warmup, 1) if self.decays else 1.0
            share = (1 - math.cos(math.pi * share)) / 2 if self.shape == "cosine" else share
        groups = self.optimizer.param_groups
        # A group that a callback has added, to unfreeze a part, peaks at the rate that it came with.
        return [group.setdefault("peak_lr", group["lr"]) * share * self.factor for group in groups]

    def resize(self, steps: int) -> None:
        """A warm-up that is over is not taken up again."""
        warmup = int(self.warmup_share * steps)
        self.steps, self.warmup = steps, warmup if self.last_epoch < self.warmup else min(warmup, self.warmup)
        self.load_state_dict({})

    def halve(self) -> None:
        self.load_state_dict(self.state_dict() | {"factor": self.factor / 2})

    def state_dict(self) -> dict[str, Any]:
        """Without its length, so that a fit resumed with more epochs is fitted anew."""
        return {"last_epoch": self.last_epoch, "factor": self.factor}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self._last_lr = self.get_lr()
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate


class Plateau(EarlyStopping):
    """`optim.stop_after`, and on the way there `optim.halve_after`."""

    def __init__(self, settings: OptimSettings) -> None:
        patience = settings.stop_after or sys.maxsize
        super().__init__("dev/overall", mode="max", patience=patience, check_on_train_epoch_end=False)
        self.halve_after = settings.halve_after

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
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
