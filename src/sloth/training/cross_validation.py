"""An estimate for a model that is trained on every row: the same run again, with some rows held out."""

import gc
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.utilities.exceptions import SIGTERMException

from sloth.console import log, silenced
from sloth.data.datasets.cutting import split_options
from sloth.data.datasets.trained_on import can_stand_for
from sloth.data.examples import Examples
from sloth.data.splits.folds import ENOUGH_ROWS, FOLDS, make_folds, rows_to_train_on
from sloth.errors import Interrupted
from sloth.lightning.building import from_plan
from sloth.lightning.preparation import prepare_fit
from sloth.models.planning.plan import Plan
from sloth.models.store.saved import SavedModel
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.callbacks import StepLimits
from sloth.training.clock import Clock, OnTime
from sloth.training.results import HeldOut


def folds_of(plan: Plan) -> list[list[int]]:
    """Return the rows of train that each fold holds out. There are none if the run has a dev set."""
    if not plan.cross_validates:
        return []
    settings = plan.settings.dataset
    (dataset,) = plan.datasets
    unseen = plan.inherited.unseen(dataset.train, dataset.task)
    known = len(dataset.train) - len(unseen)
    if known:
        log.info(f"An earlier model trained on {known:,} of these rows, which therefore are not scored.")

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
    (dataset,), readings, seconds = plan.datasets, [], 0.0
    for number, rows in enumerate(folds):
        log.info(f"Fold {number + 1}: training again without {len(rows):,} rows, to score them.")
        fold = replace(plan, datasets=[replace(dataset, train=rows_to_train_on(dataset, rows))])
        reading, spent = _fit_and_read(
            fold, hardware, dataset.train.take(rows), clock, len(folds) - number - 1
        )
        gc.collect()  # a module and its Trainer refer to each other, and hold four times the weights
        readings.append(reading)
        seconds += spent
    held = dataset.train.take([row for fold in folds for row in fold])
    return HeldOut(held, HeldOutPredictions.concatenate(readings), len(folds), seconds)


def _fit_and_read(
    plan: Plan, hardware: dict[str, Any], held: Examples, clock: Clock, folds_left: int
) -> tuple[HeldOutPredictions, float]:
    with silenced(warnings_too=True):  # the run's own model has said it all
        settings, (module, data) = plan.settings, from_plan(plan)
    step_limits = StepLimits(settings.trainer)
    trainer = pl.Trainer(
        **settings.trainer.model_dump(include={"max_time", "accumulate_grad_batches", "deterministic"}),
        **hardware,
        callbacks=[OnTime(), step_limits],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    prepare_fit(trainer, module, data)
    step_limits.apply(trainer, data)
    clock.limit(trainer, folds_left)
    try:
        trainer.fit(module, datamodule=data)
    except SIGTERMException:
        raise Interrupted(signal.SIGTERM) from None
    saved = SavedModel.of(
        module.encoder.eval().to(trainer.strategy.root_device), Path(), settings.backbone.name
    )
    return HeldOutPredictions.of(saved, plan.datasets[0].task.name, held), module.meter.seconds
