"""What a run says on stderr: its data and plan, a line for each evaluation, and how far it has come."""

import math
from contextlib import ExitStack
from dataclasses import replace
from time import monotonic
from typing import Any

import pytorch_lightning as pl
import rich
from pytorch_lightning.callbacks import RichProgressBar, Timer

from sloth.console import SECONDS_BETWEEN_LINES, log, stderr
from sloth.data.datasets.health import brief
from sloth.data.scores import main_metric
from sloth.lightning.data import SlothDataModule
from sloth.lightning.internals import callbacks_of
from sloth.lightning.module import SlothModule
from sloth.models.devices import gains_from_compiling
from sloth.models.planning.cost import in_words
from sloth.training.hardware import describe_hardware


def introduce(trainer: pl.Trainer, module: SlothModule, data: SlothDataModule, seconds: float) -> None:
    """Print a summary of each data set, and what is about to be trained.

    Args:
        trainer: The Trainer, with its step limits set.
        module: The module, prepared for the fit.
        data: Its DataModule.
        seconds: An estimate of how long the whole run takes.
    """
    settings = module.settings
    encoder = module.encoder
    original_sizes = {dataset.name: len(dataset.train) for dataset in data.datasets}
    for dataset, rows in zip(data.sampler.datasets, data.sampler.rows, strict=True):
        if dataset.train.labels is None and dataset.task.label_column:  # a loss term has replaced the rows
            log.info(f"{dataset.name}: {len(rows):,} train rows without labels")
            continue
        indices = range(len(rows))[: original_sizes.get(dataset.name)]  # without any added class names
        dataset = replace(dataset, train=dataset.train.take(indices))
        lengths = [encoder.layouts[dataset.task.name].longest_sequence(rows[index]) for index in indices]
        log.info("\n".join(brief(dataset, lengths, encoder.tokenizer.max_length, encoder.has_windows)))

    if settings.compile and not gains_from_compiling(trainer.strategy.root_device):
        log.info("compile=true is left out on a CPU, where it would make training slower.")

    hardware = describe_hardware(trainer)
    log.info(
        f"Training {settings.model.name} on {settings.backbone.name}: "
        f"{trainer.max_steps:,} steps at lr {settings.optim.lr:g} "
        f"on {hardware['processes']} x {hardware['device']}, {hardware['precision']}. "
        f"The run should take about {in_words(seconds)}."
    )


class EpochLogger(pl.Callback):
    """Prints a line for each evaluation, with every task's main metric on dev and on a sample of train."""

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Print the main metric of each task after an evaluation."""
        if not module.scores:
            return
        summaries = []
        for task, dev_scores in module.scores["dev"].items():
            metric = main_metric(dev_scores)
            summary = f"{task} {metric} {_format_score(dev_scores[metric])}"
            if task in module.scores.get("train", {}):
                summary += f" (train {_format_score(module.scores['train'][task][metric])})"
            summaries.append(summary)
        epoch = (trainer.fit_loop.total_batch_idx + 1) / trainer.num_training_batches
        when = f"epoch {epoch:.3g}" if epoch else "at the start"
        log.info(f"{when}: {', '.join(summaries)}")

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Print the epoch's number, if there is no dev set to score."""
        if not any(trainer.num_val_batches):
            log.info(f"epoch {trainer.current_epoch + 1} of {trainer.max_epochs}")


def _format_score(score: float | None) -> str:
    return "nan" if score is None else f"{score:.3f}"


class ProgressLines(pl.Callback):
    """Prints the step and the time left now and then, for a log file in which a bar cannot be redrawn."""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Start measuring the speed."""
        self._first_step = trainer.global_step  # above 0 in a resumed run
        self._last_step = trainer.global_step
        self._started_at = monotonic()
        self._printed_at = self._started_at

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        """Print a line if the batch ended in an update, and the last line is old enough."""
        now = monotonic()
        step = trainer.global_step
        steps = trainer.max_steps
        has_updated = step > self._last_step
        self._last_step = step
        if not has_updated or step >= steps or now - self._printed_at < SECONDS_BETWEEN_LINES:
            return

        self._printed_at = now
        seconds_left = (now - self._started_at) / (step - self._first_step) * (steps - step)
        for timer in callbacks_of(trainer, Timer):
            seconds_allowed = timer.time_remaining()
            if seconds_allowed is not None:  # a time limit may end the run first
                seconds_left = min(seconds_left, max(seconds_allowed, 0))
        log.info(f"step {step:,} of {steps:,}, about {math.ceil(seconds_left / 60):,} min left")


class TerminalBar(RichProgressBar):
    """Lightning's progress bar, drawn on stderr and below sloth's own lines."""

    def __init__(self) -> None:
        super().__init__(refresh_rate=2, console_kwargs={"stderr": True})
        self._undo = ExitStack()

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        """Remember the state of Rich's global console, which Lightning is about to replace."""
        super().setup(trainer, pl_module, stage)
        console = rich.get_console()
        self._undo.callback(setattr, console, "__dict__", vars(console))

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """Make sloth's lines appear above the bar, and the bar vanish at the end."""
        super().on_train_start(trainer, pl_module)
        if self.progress:
            self.progress.live.transient = True
            stderr.push_render_hook(self.progress.live)
            self._undo.callback(stderr.pop_render_hook)

    def get_metrics(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> dict[str, Any]:
        """Return the values to show, without the logger's version that Lightning would add."""
        return dict(trainer.progress_bar_metrics)

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        """Remove the bar, and restore both consoles."""
        super().teardown(trainer, pl_module, stage)
        self._undo.close()

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, _: BaseException) -> None:
        """Remove the bar, so that it does not cover the error."""
        self.teardown(trainer, pl_module, "fit")
