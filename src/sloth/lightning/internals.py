"""All that sloth uses of Lightning's private parts. pyproject.toml pins Lightning's minor version for it."""

from collections.abc import Iterable
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.strategies import DDPStrategy


def running_trainer(module: pl.LightningModule) -> pl.Trainer | None:
    trainer = module._trainer
    return trainer if trainer and trainer.state.status == "running" else None


def given_train_loader(trainer: pl.Trainer) -> Any:
    """What `fit` was given to train on, before Lightning has opened it."""
    return trainer.fit_loop._data_source.instance


def allow_unused_parameters(trainer: pl.Trainer) -> None:
    if isinstance(trainer.strategy, DDPStrategy):
        trainer.strategy._ddp_kwargs.setdefault("find_unused_parameters", True)


def ends_update(trainer: pl.Trainer) -> bool:
    """False in the middle of gradient accumulation."""
    return not trainer.fit_loop._should_accumulate()


def logs_this_step(trainer: pl.Trainer) -> bool:
    is_due = trainer._logger_connector.should_update_logs or trainer.fast_dev_run  # type: ignore[attr-defined]
    return ends_update(trainer) and bool(is_due)


def forget_step_logs(trainer: pl.Trainer, names: Iterable[str]) -> None:
    """Lightning repeats a value until it is logged again, which would make a task's old loss look new."""
    for name in names:
        trainer.fit_loop.epoch_loop._results.pop(f"training_step.{name}", None)


def loops_after(trainer: pl.Trainer, step: int, epoch_steps: int) -> dict[str, Any]:
    """A checkpoint's `loops` for a fit that goes on after this update, and repeats no evaluation."""

    def counts(begun: int, processed: int, completed: int) -> dict[str, int]:
        return {"ready": begun, "started": begun, "processed": processed, "completed": completed}

    epoch, place = divmod(step, epoch_steps)
    epochs = counts(epoch + (place > 0), epoch, epoch)
    total, current = (updates * trainer.accumulate_grad_batches for updates in (step, place))
    fresh = pl.loops._FitLoop(trainer).state_dict()
    # As at on_train_batch_end, the one place in an epoch that Lightning resumes from exactly.
    fit: dict[str, Any] = fresh | {
        "epoch_progress": {"total": epochs, "current": dict(epochs)},
        "epoch_loop.state_dict": {"_batches_that_stepped": step - 1},
        "epoch_loop.batch_progress": {
            "total": counts(total, total, total - 1),
            "current": counts(current, current, current - 1),
            "is_last_batch": False,
        },
    }
    updates = fit["epoch_loop.automatic_optimization.optim_progress"]["optimizer"]["step"]
    updates["total"] = {"ready": step, "completed": step}
    others = {
        name: getattr(trainer, name).state_dict() for name in ("validate_loop", "test_loop", "predict_loop")
    }
    return {"fit_loop": fit, **others}
