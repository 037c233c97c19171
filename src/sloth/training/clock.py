"""Sharing out a run's budget among its fits, and ending each one's schedule in time."""

from datetime import timedelta
from math import ceil
from time import monotonic
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Timer

from sloth.console import log
from sloth.lightning.internals import ends_update
from sloth.lightning.optim import Schedule
from sloth.models.planning.cost import FOLD_TRAIN_SHARE, SECONDS_PER_FOLD
from sloth.models.planning.plan import Plan

SECONDS_TO_END = 6.0  # for saving, calibrating and the report
LEAST_SHARE = 0.1  # of the budget, that the fits get however late they start
SPARE = 0.03  # of a fit's time, so that its schedule ends before the Timer stops it


class Clock:
    def __init__(self, plan: Plan, began: float) -> None:
        self.budget, self.cost, self.began = plan.settings.budget_seconds, plan.cost, began
        self.main: tuple[pl.Trainer, int] | None = None  # the saved model's fit, and its planned steps

    def limit(self, trainer: pl.Trainer, folds_left: int) -> None:
        """Give a fit its share of what is left, beside the folds that follow it."""
        if not self.budget:
            return
        is_fold = self.main is not None
        if self.main:  # a fold must not train further than the model that it scores
            main, planned = self.main
            trainer.fit_loop.epoch_loop.max_steps = ceil(trainer.max_steps * main.global_step / planned)
        else:
            self.main = trainer, trainer.max_steps
        held = (1 - FOLD_TRAIN_SHARE) * (folds_left + is_fold) + 2 * self.cost.dev_tokens / max(
            self.cost.tokens, 1
        )
        for_folds = folds_left * (SECONDS_PER_FOLD + self.cost.reading / 2)
        reserve = SECONDS_TO_END + self.cost.reading * held + for_folds
        left = max(self.budget - (monotonic() - self.began) - reserve, LEAST_SHARE * self.budget)
        share = 1 / (1 + folds_left * (1 if is_fold else FOLD_TRAIN_SHARE))
        trainer.callbacks.insert(0, BudgetTimer(timedelta(seconds=left * share), verbose=False))  # type: ignore[attr-defined]


class BudgetTimer(Timer):
    """A class of its own, so that a checkpoint keeps it apart from that of `trainer.max_time`."""


class OnTime(pl.Callback):
    """Where a Timer would cut the fit off, shortens its schedule to the steps that the time allows."""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self.planned = trainer.max_steps
        self.first: tuple[int, float] | None = None
        self.timers = [each for each in trainer.callbacks if isinstance(each, Timer)]  # type: ignore[attr-defined]
        self.timers = [each for each in self.timers if each.time_remaining() is not None]

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        step, now = trainer.global_step, monotonic()
        if not (self.timers and ends_update(trainer)):
            return
        if self.first is None:  # which is slow, and so not counted
            self.first = step, now
            return
        left = min((1 - SPARE) * (timer.time_remaining() or 0) for timer in self.timers)
        fitting = step + int(max(left, 0) * (step - self.first[0]) / max(now - self.first[1], 1e-9))
        own = torch.tensor(min(fitting, self.planned), device=trainer.strategy.root_device)
        steps = int(trainer.strategy.reduce(own, reduce_op="min"))
        trainer.fit_loop.epoch_loop.max_steps = steps
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, Schedule):
                config.scheduler.resize(steps)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if trainer.max_steps < self.planned:
            log.info(f"The time allowed {trainer.global_step:,} of {self.planned:,} steps.")
