"""Cross-validation: estimating the score of a model that trains on every row, by refitting it in folds."""

import gc
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import SIGTERMException

from sloth.console import log, silenced
from sloth.data.datasets.cutting import split_options
from sloth.data.examples import Examples
from sloth.data.splits.folds import ENOUGH_ROWS, FOLDS, make_folds, rows_to_train_on
from sloth.data.splits.trained_on import can_stand_for
from sloth.errors import Interrupted
from sloth.lightning.building import from_plan
from sloth.lightning.manual_optimization import ManualOptimization
from sloth.lightning.preparation import prepare_fit
from sloth.models.planning.plan import Plan
from sloth.models.store.saved import SavedModel
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.cached_reading import with_cached_layers
from sloth.training.callbacks import StepLimits
from sloth.training.clock import Clock, time_callbacks
from sloth.training.results import HeldOut


def folds_of(plan: Plan) -> list[list[int]]:
    """Return the rows of train that each fold holds out. There are none if the run has a dev set."""
    if not plan.cross_validates:
        return []
    if plan.withheld:
        return [list(plan.withheld)]
    settings = plan.settings.dataset
    (dataset,) = plan.datasets
    unseen = plan.inherited.unseen(dataset.train, dataset.task)
    seen_count = len(dataset.train) - len(unseen)
    if seen_count:
        log.info(f"An earlier model trained on {seen_count:,} of these rows, which therefore are not scored.")

    folds: list[list[int]] = []
    if settings.folds != 0 and can_stand_for(len(unseen), len(dataset.train)):
        options = split_options(settings, plan.version)
        for fold in make_folds(dataset, settings.folds or FOLDS, options, unseen):
            if settings.folds or sum(map(len, folds)) < ENOUGH_ROWS:
                folds.append(fold)
    if not folds:
        log.info("No row is held out, so there is no estimate, and the confidence is not calibrated.")
    return folds


def cross_validate(plan: Plan, folds: list[list[int]], hardware: dict[str, Any], clock: Clock) -> HeldOut:
    """Train the run's model again for each fold, and predict the rows that the fold holds out.

    Args:
        plan: The run's plan, which has one data set.
        folds: The result of `folds_of`.
        hardware: The Trainer's arguments for its devices, strategy and precision.
        clock: The run's time budget.

    Returns:
        The held-out rows of all folds, with their predictions.
    """
    (dataset,) = plan.datasets
    predictions = []
    seconds = 0.0
    for number, rows in enumerate(folds, start=1):
        log.info(f"Fold {number}: training again without {len(rows):,} rows, to score them.")
        fold_plan = replace(plan, datasets=[replace(dataset, train=rows_to_train_on(dataset, rows))])
        fold_predictions, fold_seconds = _fit_and_predict(
            fold_plan, hardware, dataset.train.take(rows), clock, folds_left=len(folds) - number
        )
        gc.collect()  # a module and its Trainer refer to each other, and hold four times the weights
        predictions.append(fold_predictions)
        seconds += fold_seconds
    held_out = dataset.train.take([row for fold in folds for row in fold])
    return HeldOut(held_out, HeldOutPredictions.concatenate(predictions), len(folds), seconds)


def _fit_and_predict(
    plan: Plan, hardware: dict[str, Any], held_out: Examples, clock: Clock, folds_left: int
) -> tuple[HeldOutPredictions, float]:
    """Train one fold's model. Return its predictions for the held-out rows, and its seconds of training."""
    settings = plan.settings
    with silenced(warnings_too=True):  # the run's main fit has printed the same messages
        module, data = from_plan(plan)
    step_limits = StepLimits(settings.trainer)
    timing = time_callbacks(settings.trainer.max_time)
    trainer = pl.Trainer(
        **settings.trainer.model_dump(include={"accumulate_grad_batches", "deterministic"}),
        **hardware,
        callbacks=[ManualOptimization(counts_batches=True), *timing, step_limits],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    prepare_fit(trainer, module, data, settings.trainer)
    step_limits.apply(trainer, data)
    clock.limit(trainer, folds_left)
    try:
        trainer.fit(module, datamodule=data)
    except SIGTERMException:
        raise Interrupted(signal.SIGTERM) from None
    saved = SavedModel.of(
        module.encoder.eval().to(trainer.strategy.root_device), Path(), settings.backbone.name
    )
    return HeldOutPredictions.of(
        with_cached_layers(saved), plan.datasets[0].task.name, held_out
    ), module.meter.seconds
