"""All that sloth uses of Lightning's private parts. pyproject.toml pins Lightning's minor version for it."""

from collections.abc import Iterable
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import CombinedLoader


def running_trainer(owner: Any) -> pl.Trainer | None:
    """Return the Trainer that is running a module or a DataModule right now, if any."""
    trainer = owner._trainer if isinstance(owner, pl.LightningModule) else owner.trainer
    if trainer is not None and trainer.state.status == "running":
        return trainer
    return None


def has_callback(trainer: pl.Trainer, kind: type[pl.Callback]) -> bool:
    """Whether the Trainer has a callback of this class."""
    return any(isinstance(callback, kind) for callback in trainer.callbacks)  # type: ignore[attr-defined]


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
    """Build a checkpoint's `loops`, for a fit that goes on after an update and repeats no evaluation.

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
    return {
        "fit_loop": fit,
        "validate_loop": trainer.validate_loop.state_dict(),
        "test_loop": trainer.test_loop.state_dict(),
        "predict_loop": trainer.predict_loop.state_dict(),
    }
