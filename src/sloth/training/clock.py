"""Keeping a run within its time budget: a share of the time for each fit, and schedules that end in time."""

from datetime import timedelta
from math import ceil
from time import monotonic
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Timer

from sloth.console import log
from sloth.lightning.internals import callbacks_of, ends_update
from sloth.lightning.optim import Schedule
from sloth.models.planning.cost import FOLD_TRAIN_SHARE, SECONDS_PER_FOLD
from sloth.models.planning.plan import Plan

MIN_TRAINING_SHARE = 0.1  # the fits get this share of the budget, however late they start
SAFETY_MARGIN = 0.03  # a schedule aims to end this share of its time before its limit
MOST_STEPS_BETWEEN_AGREEMENTS = 50  # of several processes, on how many steps the time allows


class Clock:
    """Divides a run's time budget between its main fit and the cross-validation fits that follow it.

    Args:
        plan: The run's plan, with its budget and its estimated costs.
        started_at: The value of `time.monotonic` when the run began.
    """

    def __init__(self, plan: Plan, started_at: float) -> None:
        self._budget = plan.settings.budget_seconds
        self._cost = plan.cost
        self._started_at = started_at
        self._main_trainer: pl.Trainer | None = None
        self._planned_steps = 0  # of the main fit

    def limit(self, trainer: pl.Trainer, folds_left: int) -> None:
        """Add a timer for a fit's share of the remaining time. The first call must be for the main fit.

        Args:
            trainer: The Trainer that is about to fit.
            folds_left: How many cross-validation fits will follow this one.
        """
        if not self._budget:
            return
        if self._main_trainer is None:
            self._main_trainer = trainer
            self._planned_steps = trainer.max_steps
            unscored_folds = folds_left
            share = 1 / (1 + folds_left * FOLD_TRAIN_SHARE)
        else:
            # A fold must not train further than the model that it scores.
            steps = ceil(trainer.max_steps * self._main_trainer.global_step / self._planned_steps)
            trainer.fit_loop.epoch_loop.max_steps = steps
            unscored_folds = folds_left + 1
            share = 1 / (1 + folds_left)

        elapsed = monotonic() - self._started_at
        remaining = self._budget - elapsed - self._seconds_outside_training(folds_left, unscored_folds)
        seconds = share * max(remaining, MIN_TRAINING_SHARE * self._budget)
        trainer.callbacks.insert(0, BudgetTimer(timedelta(seconds=seconds)))  # type: ignore[attr-defined]

    def _seconds_outside_training(self, folds_left: int, unscored_folds: int) -> float:
        """Estimate the time still needed to set up folds, score held-out rows and save."""
        cost = self._cost
        # In forward passes over the train set, which each take `cost.reading` seconds.
        fold_passes = (1 - FOLD_TRAIN_SHARE) * unscored_folds
        fold_setup = folds_left * (SECONDS_PER_FOLD + cost.reading / 2)
        return cost.finishing + cost.reading * fold_passes + fold_setup


class TimeLimit(Timer):
    """A Lightning `Timer` that keeps a fit's time, also across a resume, and leaves stopping it to `OnTime`.

    Lightning's own broadcasts its decision after every batch, for which each process waits for its device.

    Args:
        duration: How long the fit may train, as a `timedelta` or as DD:HH:MM:SS.
    """

    def __init__(self, duration: str | timedelta) -> None:
        super().__init__(duration, verbose=False)

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        """Do nothing, in place of asking every process."""


class MaxTimeTimer(TimeLimit):
    """The limit of `trainer.max_time`."""

    @property
    def state_key(self) -> str:
        """The name under which checkpoints store it, which is that of Lightning's timer for `max_time`."""
        return "Timer"


class BudgetTimer(TimeLimit):
    """The limit of a fit's share of the run's time `budget`.

    As a class of its own, a checkpoint keeps it apart from the timer of `max_time`.
    """


class OnTime(pl.Callback):
    """Ends a fit within its time limits, and shortens the learning-rate schedule to the steps that fit.

    One process estimates those steps after every update. Several must all use the same estimate, and agreeing
    on it waits for the device, so they do it only now and then. The step of the next agreement follows from
    agreed numbers alone, and never from a process's own clock.
    """

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Find the Trainer's time limits."""
        self._planned_steps = trainer.max_steps
        self._first_update: tuple[int, float] | None = None  # its step and the time when it ended
        self._next_check = 0  # the step after which the estimate is next renewed
        timers = callbacks_of(trainer, Timer)
        self._timers = [timer for timer in timers if timer.time_remaining() is not None]

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        """Estimate how many steps the time allows, and end the fit and its schedule there."""
        if not self._timers or not ends_update(trainer) or trainer.global_step < self._next_check:
            return
        steps = self._steps_that_fit(trainer.global_step)
        if trainer.world_size > 1:
            local_steps = torch.tensor(steps, device=trainer.strategy.root_device)
            steps = int(trainer.strategy.reduce(local_steps, reduce_op="min"))
            self._next_check = self._next_agreement(trainer.global_step, steps)

        _end_fit_at(trainer, steps)

    def fix_end(self, trainer: pl.Trainer, steps: int) -> None:
        """Make the running fit end after this many updates in all, however long they take."""
        self._timers = []
        if steps != trainer.max_steps:
            _end_fit_at(trainer, steps)

    def on_validation_end(self, *_: Any) -> None:
        """Renew the estimate after the next update, because the evaluation has used up time."""
        self._next_check = 0

    def _steps_that_fit(self, step: int) -> int:
        """Estimate the last step that ends in time, by this process's clock."""
        seconds_left = (1 - SAFETY_MARGIN) * min(timer.time_remaining() or 0 for timer in self._timers)
        if self._first_update is None:  # which is slow, and so not counted
            self._first_update = (step, monotonic())
            return self._planned_steps if seconds_left > 0 else step

        first_step, first_time = self._first_update
        steps_per_second = (step - first_step) / max(monotonic() - first_time, 1e-9)
        return min(step + int(max(seconds_left, 0) * steps_per_second), self._planned_steps)

    def _next_agreement(self, step: int, last_step: int) -> int:
        """Choose the step of the next agreement, which comes sooner near the fit's start and near its end."""
        assert self._first_update is not None
        first_step, _ = self._first_update
        timed_steps = step - first_step  # the speed is trusted only as far as it has been measured
        half_of_the_rest = (last_step - step) // 2
        return step + min(timed_steps, half_of_the_rest, MOST_STEPS_BETWEEN_AGREEMENTS)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        """Say so if the time limit shortened the fit."""
        if trainer.max_steps < self._planned_steps:
            log.info(f"The time allowed {trainer.global_step:,} of {self._planned_steps:,} steps.")


def _end_fit_at(trainer: pl.Trainer, steps: int) -> None:
    """Make a running fit, and its learning-rate schedule, end after this many updates in all."""
    trainer.fit_loop.epoch_loop.max_steps = steps
    for config in trainer.lr_scheduler_configs:
        if isinstance(config.scheduler, Schedule):
            config.scheduler.resize(steps)


def time_callbacks(max_time: str | None) -> list[pl.Callback]:
    """Create the callbacks that keep a fit within `max_time`, and within any limit that a `Clock` adds."""
    if max_time is None:
        return [OnTime()]
    return [MaxTimeTimer(max_time), OnTime()]
