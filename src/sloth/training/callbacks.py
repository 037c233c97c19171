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


class Timetable(pl.Callback):
    """Limits and intervals, counted in updates, so that gradient accumulation never splits one."""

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


class History(Logger, pl.Callback):
    """history.csv. Unlike CSVLogger's file it goes back with a resumed run: checkpoints hold its rows."""

    name, version = "history", None

    def __init__(self, folder: RunFolder, timetable: Timetable) -> None:
        super().__init__()
        self.folder, self.timetable = folder, timetable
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
        self.rows += [self.timetable.now() | row for row in (others, scores) if row]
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
        for logger in self.timetable.trainer.loggers:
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
            self.untouched = module.scores["dev"]
        if not self.scores or overall(module.scores["dev"]) > overall(self.scores["dev"]):
            self.step, self.scores = trainer.global_step, module.scores
            if trainer.is_global_zero:
                self._save(trainer, module)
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
