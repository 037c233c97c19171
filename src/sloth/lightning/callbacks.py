"""The bookkeeping around a training step. A module adds these callbacks to any Trainer by itself."""

from contextlib import ExitStack
from typing import Any

import pytorch_lightning as pl

from sloth.lightning import internals
from sloth.lightning.collating import batches_in
from sloth.lightning.scoring import from_all_processes
from sloth.models.randomness import seeded


class StepSeeder(pl.Callback):
    """Seeds torch for each batch, so that a user's own `training_step` repeats and resumes exactly."""

    def __init__(self) -> None:
        self._seeding = ExitStack()

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        """Seed torch for this batch.

        The two seeds before this one are those of `losses` and `update_terms`.
        """
        self._seeding.close()  # a batch that the module has skipped has no end
        seed = module.seed_of(batches_in(batch)[0]) + 2
        self._seeding.enter_context(seeded(seed, module.device))

    def on_train_batch_end(self, *_: Any) -> None:
        """Give torch its earlier random state back."""
        self._seeding.close()

    def on_train_epoch_end(self, *_: Any) -> None:
        """Restore the random state, if the epoch's last batch was skipped."""
        self._seeding.close()

    def on_exception(self, *_: Any) -> None:
        """Restore the random state, if a batch failed."""
        self._seeding.close()


class TrainingMonitor(pl.Callback):
    """Logs the mean losses, the learning rate and the throughput, and stops a fit that has diverged.

    The running totals are in `module.meter`, and go into a checkpoint under the key "meter".
    """

    def __init__(self) -> None:
        self._logged_names: set[str] = set()

    def on_train_batch_start(self, trainer: pl.Trainer, module: Any, batch: Any, batch_idx: int) -> None:
        """Start the clock, and note the learning rate before the scheduler moves it on."""
        optim = module.settings.optim
        group = trainer.optimizers[0].param_groups[0]
        share_of_peak = group["lr"] / group.get("peak_lr", optim.lr)
        module.meter.rate = share_of_peak * optim.task_lr.get(batches_in(batch)[0].task, optim.lr)
        module.meter.start()

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Count the batch's tokens, and log the means if this is a logging step."""
        for task_batch in batches_in(batch):
            module.meter.add_tokens(len(task_batch.tokens.ids))
        internals.forget_step_logs(trainer, self._logged_names)
        if internals.logs_this_step(trainer):
            module.meter.synchronize(trainer)
            self._log_means(module)
            module.meter.start()

    def on_validation_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Stop the clock, so that evaluation does not count as training time."""
        module.meter.synchronize(trainer)

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Log the steps since the last logging step, beside the dev scores."""
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            self._log_means(module)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Log the epoch's last steps, if there is no evaluation to do so."""
        if not any(trainer.num_val_batches):
            module.meter.synchronize(trainer)
            self._log_means(module)

    def on_save_checkpoint(self, trainer: pl.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """Store the totals, so that a resumed fit logs the same means."""
        module.meter.synchronize(trainer)
        checkpoint["meter"] = module.meter.state_dict()

    def on_load_checkpoint(self, trainer: pl.Trainer, module: Any, checkpoint: dict[str, Any]) -> None:
        """Restore the totals."""
        module.meter.load_state_dict(checkpoint.get("meter", {}))

    def _log_means(self, module: Any) -> None:
        means = module.meter.read()
        module.log_values(means)
        self._logged_names.update(means)


class TrainedRowsRecorder(pl.Callback):
    """Adds the rows of a user's own DataLoader to `module.trained_on`, so that no later run scores them.

    A `SlothDataModule`'s rows are known in advance, and `prepare_fit` records them all at once.
    """

    def __init__(self) -> None:
        self._has_new_rows = False

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        """Record the batch's rows."""
        for task_batch in batches_in(batch):
            if not task_batch.dataset:
                module.trained_on.add(task_batch.texts, module.encoder.tasks[task_batch.task].spec)
                self._has_new_rows = True

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Merge the records of all processes, each of which has seen only its share."""
        if self._has_new_rows:
            hashes = module.trained_on.hashes
            hashes.update(from_all_processes(list(hashes), trainer.world_size))
            self._has_new_rows = False
