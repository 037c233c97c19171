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
from sloth.lightning.module import SlothModule
from sloth.models.planning.cost import in_words
from sloth.training.hardware import describe_hardware


def introduce(trainer: pl.Trainer, module: SlothModule, data: SlothDataModule, seconds: float) -> None:
    settings, encoder = module.settings, module.encoder
    sizes = {each.name: len(each.train) for each in data.datasets}
    for dataset, rows in zip(data.sampler.datasets, data.sampler.rows, strict=True):
        own = range(len(rows))[: sizes.get(dataset.name)]  # the classes' names come after them
        dataset = replace(dataset, train=dataset.train.take(own))
        lengths = [encoder.layouts[dataset.task.name].longest_sequence(rows[row]) for row in own]
        log.info("\n".join(brief(dataset, lengths, encoder.tokenizer.max_length, encoder.has_windows)))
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
        """Print the scores."""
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
    """For a log, where a bar cannot be redrawn."""

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._first_step = self._last_step = trainer.global_step  # above 0 in a resumed run
        self._began = self._last_line = monotonic()

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        now, step, steps = monotonic(), trainer.global_step, trainer.max_steps
        has_updated, self._last_step = step > self._last_step, step  # not while gradients accumulate
        if has_updated and step < steps and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            seconds_left = (now - self._began) / (step - self._first_step) * (steps - step)
            for timer in trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(timer, Timer) and (allowed := timer.time_remaining()) is not None:
                    seconds_left = min(seconds_left, max(allowed, 0))  # max_time ends the run first
            log.info(f"step {step:,} of {steps:,}, about {math.ceil(seconds_left / 60):,} min left")


class TerminalBar(RichProgressBar):
    """Lightning's bar, on stderr and below sloth's own lines."""

    def __init__(self) -> None:
        super().__init__(refresh_rate=2, console_kwargs={"stderr": True})
        self._undo = ExitStack()

    def setup(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        console = rich.get_console()  # the caller's too, and Lightning sets it up anew
        self._undo.callback(setattr, console, "__dict__", vars(console))

    def on_train_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        super().on_train_start(trainer, pl_module)
        if self.progress:
            self.progress.live.transient = True
            stderr.push_render_hook(self.progress.live)
            self._undo.callback(stderr.pop_render_hook)

    def get_metrics(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> dict[str, Any]:
        return dict(trainer.progress_bar_metrics)  # without the first logger's version

    def teardown(self, trainer: pl.Trainer, pl_module: pl.LightningModule, stage: str) -> None:
        super().teardown(trainer, pl_module, stage)
        self._undo.close()

    def on_exception(self, trainer: pl.Trainer, pl_module: pl.LightningModule, _: BaseException) -> None:
        self.teardown(trainer, pl_module, "fit")
