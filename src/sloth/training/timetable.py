"""A run's limits and intervals, counted in updates, so that gradient accumulation never splits one."""

from math import ceil
from typing import Any

import pytorch_lightning as pl

from sloth.lightning.data import SlothDataModule
from sloth.settings import TrainerSettings


class Timetable(pl.Callback):
    def __init__(self, settings: TrainerSettings) -> None:
        self.settings = settings

    def apply(self, trainer: pl.Trainer, data: SlothDataModule) -> None:
        """Once the loss terms have had their say on the data."""
        settings, whole = self.settings, data.feed.steps_over_data
        accumulate = settings.accumulate_grad_batches

        def updates(batches: int | float, whole: int) -> int:
            return ceil(batches / accumulate if isinstance(batches, int) else batches * whole)

        self.trainer = trainer
        self.epoch_steps = epoch = min(updates(settings.limit_train_batches, whole), whole)
        limits = (int(settings.fast_dev_run), settings.max_steps, epoch * (settings.max_epochs or 0))
        trainer.fit_loop.epoch_loop.max_steps = steps = min(filter(None, limits))
        trainer.fit_loop.max_epochs = ceil(steps / epoch)
        trainer.limit_train_batches = epoch * accumulate
        every = updates(settings.val_check_interval, epoch) * settings.check_val_every_n_epoch
        trainer.val_check_interval, trainer.check_val_every_n_epoch = every * accumulate, None
        # Drawn from the whole dev set: its first batches hold only the shortest rows.
        limit = int(settings.fast_dev_run) or settings.limit_val_batches
        data.dev_limit = limit * data.batch_size if isinstance(limit, int) else limit

    def now(self) -> dict[str, float]:
        step = self.trainer.global_step
        return {"step": step, "epoch": round(step / self.epoch_steps, 4)}

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if trainer.global_step >= trainer.max_steps:
            trainer.should_stop = True  # which makes Lightning evaluate the last step too
