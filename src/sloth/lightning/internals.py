"""All that sloth uses of Lightning's private parts. pyproject.toml pins Lightning's minor version for it."""

from collections.abc import Iterable
from typing import Any, TypeVar

import pytorch_lightning as pl
from pytorch_lightning.callbacks import StochasticWeightAveraging
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import CombinedLoader

Callback = TypeVar("Callback", bound=pl.Callback)


def running_trainer(owner: Any) -> pl.Trainer | None:
    """Return the Trainer that is running a module or a DataModule right now, if any."""
    trainer = owner._trainer if isinstance(owner, pl.LightningModule) else owner.trainer
    if trainer is not None and trainer.state.status == "running":
        return trainer
    return None


def callbacks_of(trainer: pl.Trainer, kind: type[Callback]) -> list[Callback]:
    """Return the Trainer's callbacks of this class."""
    return [callback for callback in trainer.callbacks if isinstance(callback, kind)]  # type: ignore[attr-defined]


def has_callback(trainer: pl.Trainer, kind: type[pl.Callback]) -> bool:
    """Whether the Trainer has a callback of this class."""
    return bool(callbacks_of(trainer, kind))


def add_first(trainer: pl.Trainer, callback: pl.Callback) -> None:
    """Add a callback whose hooks run before all others'. Lightning puts a module's callbacks last."""
    trainer.callbacks.insert(0, callback)  # type: ignore[attr-defined]


def given_loaders(trainer: pl.Trainer, stage: str) -> list[Any]:
    """Return what the Trainer was given to read in this stage, before Lightning has opened any of it."""
    loops: dict[str, list[Any]] = {
        "fit": [trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop],
        "validate": [trainer.validate_loop],
        "test": [trainer.test_loop],
        "predict": [trainer.predict_loop],
    }
    loaders = []
    for loop in loops[stage]:
        given = loop._data_source.instance
        if not isinstance(given, CombinedLoader):
            given = CombinedLoader(given)
        loaders += given.flattened
    return loaders


def allow_unused_parameters(trainer: pl.Trainer) -> None:
    """Let DDP accept a step that gives some parameters no gradient, unless the user has decided that."""
    if isinstance(trainer.strategy, DDPStrategy):
        trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)


def ends_update(trainer: pl.Trainer) -> bool:
    """Whether the current batch ends in an optimiser update, rather than only accumulating gradients."""
    return not trainer.fit_loop._should_accumulate()


def batches_done(trainer: pl.Trainer) -> int:
    """Return the number of training batches that the fit has processed, over all its epochs."""
    return trainer.fit_loop.epoch_loop.batch_progress.total.processed  # type: ignore[attr-defined]


def set_manual_step_count(trainer: pl.Trainer, steps: int) -> None:
    """Set `trainer.global_step` for a module with manual optimisation."""
    counter = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress.total
    counter.ready = steps
    counter.completed = steps


def evaluate_now(trainer: pl.Trainer) -> None:
    """Run a fit's validation loop once more, as Lightning does after a training batch."""
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.run()
    trainer.training = True


def load_average(swa: StochasticWeightAveraging, module: pl.LightningModule) -> bool:
    """Put the averaged weights into the module, which Lightning leaves undone after an early stop.

    Returns:
        Whether there was an average that includes trained weights.
    """
    if swa._average_model is None or swa._latest_update_epoch < 1:
        return False
    swa.transfer_weights(swa._average_model, module)
    return True


def resume_averaging(swa: StochasticWeightAveraging, trainer: pl.Trainer, module: pl.LightningModule) -> None:
    """Restore a resumed fit's averaging scheduler at once, at the learning rates that it had reached.

    Lightning waits for the start of an epoch to do so, and then sets other rates.
    """
    if swa._scheduler_state is None:
        return
    groups = trainer.optimizers[0].param_groups
    rates = [group["lr"] for group in groups]
    swa.on_train_epoch_start(trainer, module)
    for group, lr in zip(groups, rates, strict=True):
        group["lr"] = lr


def logs_this_step(trainer: pl.Trainer) -> bool:
    """Whether Lightning will send what is logged for the current batch to the loggers."""
    is_due = trainer._logger_connector.should_update_logs or trainer.fast_dev_run  # type: ignore[attr-defined]
    return ends_update(trainer) and bool(is_due)


def forget_step_logs(trainer: pl.Trainer, names: Iterable[str]) -> None:
    """Drop values that an earlier `on_train_batch_end` logged.

    Lightning repeats a value until it is logged again, which would make a task's old loss look new.
    """
    for name in names:
        trainer.fit_loop.epoch_loop._results.pop(f"on_train_batch_end.{name}", None)


def loops_after(trainer: pl.Trainer, step: int, epoch_steps: int) -> dict[str, Any]:
    """Build a checkpoint's loop counters, so that a fit resumes after a step and repeats no evaluation.

    Args:
        trainer: The Trainer that saves or loads the checkpoint.
        step: The number of updates that have been made.
        epoch_steps: The number of updates in an epoch.

    Returns:
        Lightning's counters as they are in `on_train_batch_end`, which is the one point in an epoch that
        Lightning resumes from exactly.
    """

    def counts(begun: int, completed: int) -> dict[str, int]:
        return {"ready": begun, "started": begun, "processed": begun, "completed": completed}

    epoch, step_in_epoch = divmod(step, epoch_steps)
    epochs_begun = epoch + 1 if step_in_epoch else epoch
    epochs = counts(epochs_begun, epoch) | {"processed": epoch}
    batches = step * trainer.accumulate_grad_batches
    batches_in_epoch = step_in_epoch * trainer.accumulate_grad_batches

    fit: dict[str, Any] = pl.loops._FitLoop(trainer).state_dict()
    fit["epoch_progress"] = {"total": epochs, "current": dict(epochs)}
    fit["epoch_loop.state_dict"] = {"_batches_that_stepped": step - 1}
    fit["epoch_loop.batch_progress"] = {
        "total": counts(batches, batches - 1),
        "current": counts(batches_in_epoch, batches_in_epoch - 1),
        "is_last_batch": False,
    }
    updates = fit["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
    updates["total"] = {"ready": step, "completed": step}
    fit["epoch_loop.manual_optimization.optim_step_progress"]["total"] = {"ready": step, "completed": step}
    return {
        "fit_loop": fit,
        "validate_loop": trainer.validate_loop.state_dict(),
        "test_loop": trainer.test_loop.state_dict(),
        "predict_loop": trainer.predict_loop.state_dict(),
    }
