"""An estimate for a model that is trained on every row: the same run again, with some rows held out."""

import gc
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.utilities.exceptions import SIGTERMException

from sloth.console import log
from sloth.data.examples import Examples
from sloth.datasets.few_rows import deal_folds
from sloth.datasets.trained_on import can_stand_for
from sloth.errors import Interrupted
from sloth.inference.predictor import Predictor, Reading
from sloth.lightning.building import from_plan
from sloth.planning.plan import Plan
from sloth.store.saved import SavedModel
from sloth.training.callbacks import Timetable
from sloth.training.results import HeldOut

FOLDS, ENOUGH_ROWS = 5, 150  # unless told how many, it stops after the fold that brings it to so many rows


def cross_validate(plan: Plan, hardware: dict[str, Any]) -> HeldOut | None:
    settings, (dataset,) = plan.settings, plan.datasets
    asked, train = settings.dataset.folds, dataset.train
    unseen = plan.inherited.unseen(train, dataset.task)
    if known := len(train) - len(unseen):
        log.info(f"An earlier model trained on {known:,} of these rows, which therefore are not scored.")
    is_scored = asked != 0 and can_stand_for(len(unseen), len(train))
    dealt = deal_folds(train.take(unseen), asked or FOLDS, settings.dataset.split_seed) if is_scored else []
    folds = [[unseen[place] for place in fold] for fold in dealt]
    held: list[int] = []
    readings: list[Reading] = []
    seconds = 0.0
    for rows in folds:
        if not asked and len(held) >= ENOUGH_ROWS:
            break
        log.info(f"Fold {len(readings) + 1}: training again without {len(rows):,} rows, to score them.")
        others = train.take(sorted(set(range(len(train))).difference(rows)))
        fold = replace(plan, datasets=[replace(dataset, train=others)])
        reading, spent = _fit_and_read(fold, hardware, train.take(rows))
        gc.collect()  # a module and its Trainer refer to each other, and hold four times the weights
        held, readings, seconds = held + rows, [*readings, reading], seconds + spent
    if not readings:
        log.info("No row was held out, so there is no estimate, and the confidence is not calibrated.")
        return None
    outputs = torch.cat([each.outputs for each in readings])
    joined = Reading(outputs, [cut for each in readings for cut in each.truncated])
    return HeldOut(train.take(held), joined, len(readings), seconds)


def _fit_and_read(plan: Plan, hardware: dict[str, Any], held: Examples) -> tuple[Reading, float]:
    settings, (module, data) = plan.settings, from_plan(plan)
    timetable = Timetable(settings.trainer)
    trainer = pl.Trainer(
        **settings.trainer.model_dump(include={"max_time", "accumulate_grad_batches", "deterministic"}),
        **hardware,
        callbacks=[timetable],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    module.prepare_fit(trainer, data)
    timetable.apply(trainer, data)
    try:
        trainer.fit(module, datamodule=data)
    except SIGTERMException:
        raise Interrupted(signal.SIGTERM) from None
    saved = SavedModel.of(
        module.encoder.eval().to(trainer.strategy.root_device), Path(), settings.backbone.name
    )
    return Predictor(saved).read(plan.datasets[0].task.name, held.texts), module.meter.seconds
