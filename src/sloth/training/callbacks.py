"""The callbacks that time a run, and record its curves and its best model."""

from contextlib import suppress
from math import ceil
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger

from sloth.config.settings import TrainerSettings
from sloth.console import log
from sloth.data.scores import Scores, overall
from sloth.data.tables import write_table
from sloth.errors import SlothError
from sloth.lightning.data import SlothDataModule
from sloth.lightning.module import SlothModule
from sloth.lightning.scoring import SplitScores, by_name
from sloth.models.store.unfinished import needs_blending
from sloth.reports.runs.folder import RunFolder
from sloth.training.hardware import describe_hardware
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

        all_steps = data.sampler.steps_per_epoch
        self.epoch_steps = min(self._in_updates(settings.limit_train_batches, all_steps), all_steps)
        trainer.limit_train_batches = self.epoch_steps * accumulate

        steps_of_all_epochs = self.epoch_steps * (settings.max_epochs or 0)
        limits = (int(settings.fast_dev_run), settings.max_steps, steps_of_all_epochs)
        max_steps = min(limit for limit in limits if limit)
        trainer.fit_loop.epoch_loop.max_steps = max_steps
        trainer.fit_loop.max_epochs = ceil(max_steps / self.epoch_steps)

        interval = self._in_updates(settings.val_check_interval, self.epoch_steps)
        trainer.val_check_interval = interval * settings.check_val_every_n_epoch * accumulate
        trainer.check_val_every_n_epoch = None

        # The DataModule samples these rows from the whole dev set, whose first batches are all of one length.
        dev_limit = int(settings.fast_dev_run) or settings.limit_val_batches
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
            trainer.should_stop = True


class History(Logger, pl.Callback):
    """history.csv. Unlike CSVLogger's file it goes back with a resumed run: checkpoints hold its rows."""

    name, version = "history", None

    def __init__(self, folder: RunFolder, step_limits: StepLimits) -> None:
        super().__init__()
        self.folder, self.step_limits = folder, step_limits
        self.rows: list[dict[str, float]] = []

    @property
    def save_dir(self) -> str:
        return str(self.folder.path)

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """config.yaml has them."""

    def log_metrics(self, metrics: dict[str, float], step: int | None = None) -> None:
        # Lightning logs in fp32, whose further digits are noise.
        values = {name: float(f"{value:.7g}") for name, value in metrics.items() if name != "epoch"}
        scores = {name: value for name, value in values.items() if name.startswith(("dev/", "train/"))}
        others = {name: value for name, value in values.items() if name not in scores}
        self.rows += [self.step_limits.now() | row for row in (others, scores) if row]
        if scores:
            self.write()

    def on_sanity_check_end(self, trainer: pl.Trainer, module: Any) -> None:
        for logger in trainer.loggers if module.scores else []:  # of the starting point
            logger.log_metrics(by_name(module.scores), step=0)

    def on_save_checkpoint(self, *_: Any) -> None:
        self.write()

    def finalize(self, status: str) -> None:
        with suppress(SlothError):  # it must not hide why the run ended
            self.write()

    def write(self) -> None:
        if self.folder.is_writer and self.rows:
            columns = list(dict.fromkeys(name for row in self.rows for name in row))
            cells = ([row.get(name) for name in columns] for row in self.rows)
            write_table(self.folder.path / "history.csv", columns, cells)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]
        for logger in self.step_limits.trainer.loggers:
            if log_row := getattr(logger, "log_row", None):  # W&B's
                for row in self.rows:
                    log_row(row)


class BestModel(pl.Callback):
    """Keeps the model with the best dev score in the run's folder."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.step = 0
        self.scores: SplitScores = {}
        self.untouched: dict[str, Scores] = {}  # on dev, where the starting point was scored

    def on_validation_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """No later: a callback that averages weights puts the scored ones away in this hook."""
        module.score_answers()
        if not module.scores:  # after a sanity check of a few batches
            return
        if trainer.sanity_checking:
            self.untouched = dict(module.scores["dev"])
        if not self.scores or overall(module.scores["dev"]) > overall(self.scores["dev"]):
            self.step, self.scores = trainer.global_step, module.scores
            if trainer.is_global_zero:
                self._save(trainer, module)
            if trainer.is_global_zero and trainer.sanity_checking:
                datasets = trainer.datamodule.scored_datasets()  # type: ignore[attr-defined]
                self.untouched |= score_untouched_rankers(self.folder.path, datasets, str(module.device))
            self.record(trainer, module)

    def record(self, trainer: pl.Trainer, module: SlothModule) -> None:
        splits = self.scores | {"untouched": self.untouched}
        self.folder.update(
            **{split: _brief(scores) for split, scores in splits.items() if scores},
            **{"overall": overall(self.scores["dev"])} if self.scores else {},
            best_step=self.step,
            steps=trainer.global_step,
            train_seconds=round(module.meter.seconds, 3),
            train_tokens=module.meter.tokens,
            hardware=describe_hardware(trainer),
        )

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        if not self.scores:  # there is no dev set to choose by
            self.step = trainer.global_step
            self._save(trainer, module)
        elif self.step == 0:
            log.info(
                "No evaluation beat the starting point on dev, so model/ holds that. Try a lower optim.lr."
            )

    def _save(self, trainer: Any, module: SlothModule) -> None:
        saved = module.as_saved(self.folder.path / "model")
        saved.spec.awaits_blend = needs_blending(trainer.settings.as_dict(), saved.spec.tasks)
        saved.write()

    def whereabouts(self) -> str:
        if self.scores:
            return f"model/ holds the best model, from step {self.step}."
        return "No model had been evaluated yet, so none is saved."

    def state_dict(self) -> dict[str, Any]:
        return {"step": self.step, "scores": self.scores, "untouched": self.untouched}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step, self.scores = state["step"], state["scores"]
        self.untouched = state.get("untouched", {})


def _brief(by_task: dict[str, Scores]) -> dict[str, Scores]:
    return {task: {k: v for k, v in scores.items() if k != "by_query"} for task, scores in by_task.items()}
