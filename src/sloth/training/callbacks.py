"""The callbacks that time a run, and record its curves and its best model."""

from contextlib import suppress
from math import ceil
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from sloth.config.settings import TrainerSettings
from sloth.data.scores import Scores, overall
from sloth.data.tables import write_table
from sloth.errors import SlothError
from sloth.lightning.data import SlothDataModule
from sloth.lightning.module import SlothModule
from sloth.lightning.own_forward import check_survives_saving
from sloth.lightning.scoring import SplitScores, by_name
from sloth.models.store.unfinished import needs_blending
from sloth.reports.runs.folder import RunFolder
from sloth.training.hardware import describe_hardware
from sloth.training.own_loader import adopt_train_loader
from sloth.training.untouched import score_untouched_rankers


class StepLimits(pl.Callback):
    """Sets a Trainer's limits and intervals in whole updates, so that accumulation never splits one.

    Args:
        settings: The run's `trainer` keys, in which Lightning counts batches.
    """

    def __init__(self, settings: TrainerSettings) -> None:
        self.settings = settings

    def apply(self, trainer: pl.Trainer, data: SlothDataModule) -> None:
        """Set the Trainer's step limits. Call it after `prepare_fit`, which may change the data."""
        settings = self.settings
        accumulate = settings.accumulate_grad_batches
        self.trainer = trainer

        all_steps = max(adopt_train_loader(trainer, data) // accumulate, 1)
        train_limit = settings.overfit_batches or settings.limit_train_batches
        self.epoch_steps = min(self._in_updates(train_limit, all_steps), all_steps)
        trainer.limit_train_batches = self.epoch_steps * accumulate
        trainer.overfit_batches = settings.overfit_batches  # type: ignore[attr-defined]

        steps_of_all_epochs = self.epoch_steps * (settings.max_epochs or 0)
        limits = (int(settings.fast_dev_run), settings.max_steps, steps_of_all_epochs)  # 0 or None if unset
        max_steps = min(limit for limit in limits if limit)
        trainer.fit_loop.epoch_loop.max_steps = max_steps
        trainer.fit_loop.max_epochs = ceil(max_steps / self.epoch_steps)

        # In steps alone, because Lightning counts an epoch as done only after its last evaluation.
        min_steps = max(settings.min_steps or 0, self.epoch_steps * (settings.min_epochs or 0))
        trainer.fit_loop.epoch_loop.min_steps = min_steps or None

        interval = self._in_updates(settings.val_check_interval, self.epoch_steps)
        trainer.val_check_interval = interval * settings.check_val_every_n_epoch * accumulate
        trainer.check_val_every_n_epoch = None

        # The DataModule samples these rows from the whole dev set, whose first batches are all of one length.
        dev_limit = int(settings.fast_dev_run) or settings.overfit_batches or settings.limit_val_batches
        if isinstance(dev_limit, int):
            dev_limit *= data.batch_size
        data.dev_limit = dev_limit

    def _in_updates(self, batches: int | float, epoch_steps: int) -> int:
        """Convert a number of batches, or as a float a share of an epoch, to a number of updates."""
        if isinstance(batches, int):
            return ceil(batches / self.settings.accumulate_grad_batches)
        return ceil(batches * epoch_steps)

    def now(self) -> dict[str, float]:
        """Return the current step and the fractional epoch, as a logger records them."""
        step = self.trainer.global_step
        return {"step": step, "epoch": round(step / self.epoch_steps, 4)}

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        """Make Lightning evaluate the last step too, which it does for a fit that is told to stop."""
        if trainer.global_step >= trainer.max_steps:
            trainer.fit_loop.epoch_loop.min_steps = None
            trainer.should_stop = True


class History(Logger, pl.Callback):
    """A logger that writes the run's curves to history.csv.

    Checkpoints hold its rows, so a resumed run drops whatever was logged after its checkpoint.

    Args:
        folder: The run's folder.
        step_limits: The callback that knows the current step and epoch.
    """

    name = "history"
    version = None

    def __init__(self, folder: RunFolder, step_limits: StepLimits) -> None:
        super().__init__()
        self.folder = folder
        self.step_limits = step_limits
        self.rows: list[dict[str, float]] = []

    @property
    def save_dir(self) -> str:
        """The run's folder."""
        return str(self.folder.path)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """Do nothing, because config.yaml has the settings."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        """Add a row of training values and one of scores. After an evaluation, write the file."""
        # Lightning logs in fp32, whose further digits are noise.
        values = {name: float(f"{value:.7g}") for name, value in metrics.items() if name != "epoch"}
        scores = {name: value for name, value in values.items() if name.startswith(("dev/", "train/"))}
        training_values = {name: value for name, value in values.items() if name not in scores}
        if training_values:
            self.rows.append(self.step_limits.now() | training_values)
        if scores:
            self.rows.append(self.step_limits.now() | scores)
            self.write()

    def on_sanity_check_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Send the scores from before training to every logger, if there are any."""
        if not module.scores:
            return
        for logger in trainer.loggers:
            logger.log_metrics(by_name(module.scores), step=0)

    def on_save_checkpoint(self, *_: Any) -> None:
        """Write the file, so that it is never behind a checkpoint."""
        self.write()

    def finalize(self, status: str) -> None:
        """Write the file when the fit ends, for whatever reason."""
        with suppress(SlothError):  # a failure here must not hide why the run ended
            self.write()

    def write(self) -> None:
        """Write all rows to history.csv, if this is the process that writes."""
        if self.folder.is_writer and self.rows:
            columns = list(dict.fromkeys(name for row in self.rows for name in row))
            cells = ([row.get(name) for name in columns] for row in self.rows)
            write_table(self.folder.path / "history.csv", columns, cells)

    def state_dict(self) -> dict[str, Any]:
        """Return the rows of history.csv so far, to be saved in a checkpoint."""
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the rows, and send them to W&B again."""
        self.rows = state["rows"]
        for logger in self.step_limits.trainer.loggers:
            if hasattr(logger, "log_row"):  # only sloth's W&B logger has it
                for row in self.rows:
                    logger.log_row(row)


class BestModel(pl.Callback):
    """Keeps the model with the best dev score in the run's folder.

    Args:
        folder: The run's folder.

    Attributes:
        step: The step of the saved model.
        scores: Its scores, by split and then by task. They are empty before the first evaluation.
        untouched: The starting point's dev scores by task, if it was scored.
        keeps_latest: Whether each evaluated model replaces the saved one, whatever its score.
    """

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.step = 0
        self.scores: SplitScores = {}
        self.untouched: dict[str, Scores] = {}
        self.keeps_latest = False

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Save the model if it is the best so far.

        No later hook will do, because a callback that averages weights takes the scored ones out in this one.
        """
        module.score_answers()
        if not module.scores:  # after a sanity check of a few batches
            return
        if trainer.sanity_checking:
            self.untouched = dict(module.scores["dev"])
        is_best = not self.scores or overall(module.scores["dev"]) > overall(self.scores["dev"])
        if is_best or self.keeps_latest:
            self.scores = module.scores
            self.save(trainer, module)
            if trainer.is_global_zero and trainer.sanity_checking:
                datasets = trainer.datamodule.scored_datasets()  # type: ignore[attr-defined]
                self.untouched |= score_untouched_rankers(self.folder.path, datasets, str(module.device))
            self.record(trainer, module)

    def save(self, trainer: Any, module: SlothModule) -> None:
        """Write the module's current weights to model/.

        Raises:
            SlothError: If the module is a subclass whose answers the saved model would not give.
        """
        self.step = trainer.global_step
        if not trainer.is_global_zero:
            return
        settings = trainer.settings
        saved = module.as_saved(self.folder.path / "model")
        if settings.module or settings.model.target:  # it may have trained weights that no folder holds
            check_survives_saving(module, saved)
        saved.spec.awaits_blend = needs_blending(settings.as_dict(), saved.spec.tasks)
        saved.write()

    def record(self, trainer: pl.Trainer, module: SlothModule) -> None:
        """Write the saved model's scores and the fit's totals to metrics.json."""
        results: dict[str, Any] = {}
        for split, scores in (self.scores | {"untouched": self.untouched}).items():
            if scores:
                results[split] = _without_query_scores(scores)
        if self.scores:
            results["overall"] = overall(self.scores["dev"])
        self.folder.update(
            **results,
            best_step=self.step,
            steps=trainer.global_step,
            train_seconds=round(module.meter.seconds, 3),
            train_tokens=module.meter.tokens,
            hardware=describe_hardware(trainer),
        )

    def describe_saved(self) -> str:
        """Return a sentence that tells the user which model is saved, if any."""
        if self.scores:
            return f"model/ holds the best model, from step {self.step}."
        return "No model had been evaluated yet, so none is saved."

    def state_dict(self) -> dict[str, Any]:
        """Return the saved model's step and scores, for a checkpoint."""
        return {"step": self.step, "scores": self.scores, "untouched": self.untouched}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the saved model's step and scores."""
        self.step = state["step"]
        self.scores = state["scores"]
        self.untouched = state.get("untouched", {})


def _without_query_scores(scores_by_task: dict[str, Scores]) -> dict[str, Scores]:
    return {
        task: {name: value for name, value in scores.items() if name != "by_query"}
        for task, scores in scores_by_task.items()
    }
