"""One progress bar for the whole run, and a line for each evaluation."""

from typing import Any

import pytorch_lightning as pl
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from sloth.console import notice, stderr
from sloth.data.scores import main_metric
from sloth.training.history import HistoryRow
from sloth.training.module import FineTuner


class ProgressBar(pl.Callback):
    def __init__(self, module: FineTuner) -> None:
        self.module = module
        self.progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("left {task.fields[loss]}"),
            console=stderr,
            transient=True,
            refresh_per_second=2,
            speed_estimate_period=600,  # long enough to take in the evaluations
            disable=not (module.settings.trainer.enable_progress_bar and stderr.is_terminal),
        )
        self.bar = self.progress.add_task("training", loss="")

    def show(self, row: HistoryRow) -> None:
        if "loss/total" in row:
            self.progress.update(self.bar, loss=f" loss {row['loss/total']:.3f}")
            return
        parts = []
        for task, scores in self.module.scores["dev"].items():
            metric = main_metric(scores)
            dev, train = (row.get(f"{split}/{task}/{metric}", float("nan")) for split in ("dev", "train"))
            parts.append(f"{task} {metric} {dev:.3f} (train {train:.3f})")
        notice(f"epoch {row['epoch']:.3g}: {', '.join(parts)}")

    def on_train_start(self, *_: Any) -> None:
        self.progress.reset(
            self.bar, total=self.module.data.timetable.steps, completed=self.module.state.step
        )
        self.progress.start()

    def on_train_batch_end(self, *_: Any) -> None:
        self.progress.update(self.bar, completed=self.module.state.step, description="training")

    def on_validation_start(self, *_: Any) -> None:
        self.progress.update(self.bar, description="evaluating")

    def on_train_end(self, *_: Any) -> None:
        self._stop()

    def on_exception(self, *_: Any) -> None:
        self._stop()

    def _stop(self) -> None:
        if not self.progress.disable:
            self.progress.stop()
