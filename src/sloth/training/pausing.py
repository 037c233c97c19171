"""Pausing a job of a sweep at a milestone, so that `prune` can compare it with the others."""

from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Checkpoint

from sloth.config.settings import fingerprint
from sloth.console import log
from sloth.data.scores import main_metric, overall
from sloth.lightning import internals
from sloth.lightning.manual_optimization import ManualOptimization
from sloth.reports.wording import points
from sloth.training.pruning import Paused, standard_error


class PauseAtMilestone(Checkpoint):
    """Saves a checkpoint after a share of the steps, scores the model on dev, and ends the fit.

    The scoring comes after the checkpoint, and no other callback or logger sees it. So a job that is resumed
    ends with the very model that it would have had without `prune`. It is a `Checkpoint` so that
    Lightning keeps it last among a `RunTrainer`'s callbacks.

    Args:
        percent: The share of the steps after which to pause.
    """

    def __init__(self, percent: int) -> None:
        self.percent = percent
        self._is_ahead = False
        self._last_evaluated_step: int | None = None

    def on_train_start(self, trainer: Any, module: Any) -> None:
        """Find out whether the fit has this milestone still to reach, and dev scores that mean something."""
        has_scores = any(trainer.num_val_batches) and not trainer.best_model.keeps_latest
        self._is_ahead = has_scores and trainer.global_step <= self._milestone_step(trainer)

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Note that the module has scores for this step already."""
        if not trainer.sanity_checking:
            self._last_evaluated_step = trainer.global_step

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any) -> None:
        """Pause if the milestone has been reached, unless gradients are pending.

        Raises:
            Paused: In every process of the run, at the same step.
        """
        if not self._is_ahead or trainer.global_step < self._milestone_step(trainer):
            return
        if any(manual.is_mid_update for manual in internals.callbacks_of(trainer, ManualOptimization)):
            return

        trainer.checkpoints.save_for_pause(trainer)
        if self._last_evaluated_step != trainer.global_step:
            _evaluate_unobserved(trainer)
        self._record(trainer, module)
        trainer.strategy.barrier()  # under torchrun, each process's launcher goes on to read the score
        raise Paused

    def _milestone_step(self, trainer: pl.Trainer) -> int:
        return max(round(trainer.max_steps * self.percent / 100), 1)

    def _record(self, trainer: Any, module: Any) -> None:
        # A run keeps its best model, so a job that has passed its peak is judged by that.
        scores = module.scores["dev"]
        if trainer.best_model.scores:
            scores = max(scores, trainer.best_model.scores["dev"], key=overall)

        dev_sets = [dataset.dev for dataset in trainer.datamodule.scored_datasets() if dataset.dev]
        metrics = {task: [main_metric(scores[task]), scores[task]["rows"]] for task in scores}
        score = {
            "overall": overall(scores),
            "standard_error": standard_error(scores),
            "scored_on": fingerprint([metrics, [dev.checksum() for dev in dev_sets]]),
        }
        log.info(f"After {self.percent}% of the steps: {points(overall(scores))} overall on dev.")

        trainer.folder.record_stop(
            f"After {self.percent}% of the steps, it waits to be compared with the sweep's other jobs.",
            milestones=trainer.folder.metrics.get("milestones", {}) | {str(self.percent): score},
            steps=trainer.global_step,
            train_seconds=round(module.meter.seconds, 3),
            train_tokens=module.meter.tokens,
        )


def _evaluate_unobserved(trainer: Any) -> None:
    """Set the module's scores, without saving a best model, logging a curve or counting towards patience."""
    callbacks = trainer.callbacks
    loggers = trainer.loggers
    trainer.callbacks = []
    trainer.loggers = []
    try:
        internals.evaluate_now(trainer)
    finally:
        trainer.callbacks = callbacks
        trainer.loggers = loggers
