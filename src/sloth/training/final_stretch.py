"""Scoring a run and training it on every row, in one fit.

Cross-validation trains a second model only to score it. With `one_fit`, the run's own fit leaves one fold
out for most of its steps, predicts that fold, and only then trains on it.
"""

from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch

from sloth.console import log
from sloth.data.examples import Examples
from sloth.data.withheld import WithheldRows
from sloth.lightning.data import SlothDataModule
from sloth.lightning.internals import callbacks_of, ends_update
from sloth.lightning.modes import eval_mode
from sloth.models.planning.plan import Plan
from sloth.models.store.saved import SavedModel
from sloth.runtime.predictor import Reading
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.clock import OnTime
from sloth.training.results import HeldOut


class FinalStretch(pl.Callback):
    """Predicts the withheld rows late in a fit, and then releases them for its last steps.

    It must come after `OnTime`, which may bring the end of the fit forward. Once the final stretch has begun,
    no time limit shortens it, or the model would never see some of the rows.

    Args:
        withheld: The rows that the DataModule's sampler holds back.
        examples: Their texts and labels.
    """

    def __init__(self, withheld: WithheldRows, examples: Examples) -> None:
        self.withheld = withheld
        self.examples = examples
        self._predictions: HeldOutPredictions | None = None

    @property
    def held_out(self) -> HeldOut:
        """The rows with their predictions, once the fit has ended."""
        assert self._predictions is not None and self.withheld.stretch is not None
        return HeldOut(self.examples, self._predictions, 1, 0.0, scored_at_step=self.withheld.stretch.start)

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        """Let a fit that is resumed within its final stretch finish that stretch."""
        self._keep_to_stretch(trainer)

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, *_: Any) -> None:
        """Predict and release the rows, if only the steps of the final stretch are left."""
        if self._predictions is not None or not ends_update(trainer):
            return
        sampler = trainer.datamodule.sampler  # type: ignore[attr-defined]
        stretch_steps = self.withheld.steps_needed(
            trainer.max_steps, len(sampler.rows[0]), sampler.rows_per_step
        )
        if trainer.global_step >= trainer.max_steps - stretch_steps:
            log.info(f"Scoring the {len(self.examples):,} held-out rows. The last steps train on them too.")
            self._predict_and_release(trainer, module, stretch_steps)
            self._keep_to_stretch(trainer)

    def on_train_end(self, trainer: pl.Trainer, module: Any) -> None:
        """Predict the rows, if the fit was stopped before its final stretch."""
        if self._predictions is None:
            self._predict_and_release(trainer, module, stretch_steps=0)

    def _keep_to_stretch(self, trainer: pl.Trainer) -> None:
        if self.withheld.stretch:
            for on_time in callbacks_of(trainer, OnTime):
                on_time.fix_end(trainer, self.withheld.stretch.stop)

    def _predict_and_release(self, trainer: pl.Trainer, module: Any, stretch_steps: int) -> None:
        module.meter.synchronize(trainer)  # scoring does not count as training time
        (task,) = module.encoder.tasks
        with eval_mode(module):
            saved = SavedModel.of(module.encoder, Path(), module.settings.backbone.name)
            self._predictions = HeldOutPredictions.of(saved, task, self.examples)
        self.withheld.stretch = range(trainer.global_step, trainer.global_step + stretch_steps)

    def state_dict(self) -> dict[str, Any]:
        """Return the predictions for a checkpoint, since later weights could not give them honestly."""
        stretch = self.withheld.stretch
        if self._predictions is None or stretch is None:
            return {}
        return {
            "stretch": [stretch.start, stretch.stop],
            "logits": self._predictions.logits,
            "truncated": self._predictions.reading.truncated,
            "truncated_logits": self._predictions.truncated_logits,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the predictions and the steps of the final stretch, if that had begun."""
        if not state:
            return
        logits: torch.Tensor = state["logits"]
        reading = Reading(logits.numpy(), state["truncated"])
        self._predictions = HeldOutPredictions(reading, state["truncated_logits"])
        self.withheld.stretch = range(*state["stretch"])


def withhold_rows(plan: Plan, trainer: pl.Trainer, data: SlothDataModule) -> FinalStretch:
    """Keep the plan's withheld rows out of a fit that is not prepared yet, until they have been scored.

    Args:
        plan: A plan with `one_fit`.
        trainer: The run's Trainer, which gains the callback.
        data: The run's DataModule.

    Returns:
        The callback, which has the rows' predictions after the fit.
    """
    (dataset,) = plan.datasets
    # A second pass helps the top layers that a budget tunes. It has not helped the default backbones.
    data.withheld = WithheldRows(plan.withheld, may_repeat=bool(plan.settings.budget))
    final_stretch = FinalStretch(data.withheld, dataset.train.take(plan.withheld))
    trainer.callbacks.append(final_stretch)  # type: ignore[attr-defined]
    return final_stretch
