"""The earlier model as an update would save it: as it was, but for the classes that have changed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from sloth.data.examples import Dataset
from sloth.inference.predictor import Predictor, Reading
from sloth.models.heads import DenseHead, PrototypeHead
from sloth.models.store.saved import SavedModel, build
from sloth.models.tasks import ClassTask, make_task
from sloth.runtime.calibration import ENCODER, Blend, Calibration
from sloth.training.baselines import BASELINES, Baseline
from sloth.training.baselines.combined import EARLIER, Combined
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.baselines.selection import Baselines, Selection
from sloth.training.updates.changed_classes import fit_changed_classes, fit_new_class_weights
from sloth.training.updates.earlier_model import EarlierModel, EarlierTask

NEW_CLASS_BASELINES = ("ngrams", "trees")


def can_keep(earlier: EarlierModel, datasets: Sequence[Dataset]) -> bool:
    """Tell whether the earlier model can be made to answer every task of a run.

    Args:
        earlier: The model that the run started from.
        datasets: The run's data sets.

    Returns:
        False if a task is new, or has other classes under a head with no weights for each class.
    """
    for dataset in datasets:
        if not dataset.is_update:
            return False
        change = earlier.tasks[dataset.task.name]
        if change.has_same_outputs:
            continue
        if not isinstance(earlier.saved.encoder.head(change.old.name), DenseHead | PrototypeHead):
            return False
        if change.added and make_task(change.new).size == 1:  # all old classes were merged into one
            return False
    return True


def keep_earlier_model(
    earlier: EarlierModel, datasets: Sequence[Dataset], baselines: Baselines, folder: Path
) -> Selection:
    """Make the earlier model answer a run's tasks, changing no more of it than their classes require.

    Args:
        earlier: The model that the run started from. `can_keep` must hold.
        datasets: The run's data sets, from which new classes are learnt.
        baselines: The run's own baselines, which help to recognise the new classes.
        folder: Where the model will be written.

    Returns:
        The model, with the earlier calibration, and its reading of the held-out rows.
    """
    saved = _copy_encoder(earlier, folder)
    predictor = Predictor(saved)
    selection = Selection(saved, {}, {}, is_earlier_model=True, has_learnt=False)
    for dataset in datasets:
        name = dataset.task.name
        change = earlier.tasks[name]
        if change.has_same_outputs:
            reading = _keep_task(predictor, earlier, name, baselines)
        else:
            reading = _keep_task_with_other_classes(predictor, earlier, dataset, baselines)
            selection.has_learnt = True
        if reading is not None:
            selection.readings[name] = reading
            selection.shares[name] = {"extended" if change.added else "kept": 1.0}
    return selection


def _copy_encoder(earlier: EarlierModel, folder: Path) -> SavedModel:
    """Copy the encoder, and each head whose outputs mean the same. The other heads are left to be set."""
    old = earlier.saved
    tasks = [
        replace(
            change.new,
            low=change.old.low,
            high=change.old.high,
            activation=change.old.activation,
            text_fields=change.old.text_fields,
            table_fields=change.old.table_fields,
        )
        for change in earlier.tasks.values()
    ]
    spec = old.spec.replace(tasks=tasks, blends={}, calibration={})
    with torch.random.fork_rng([]):
        encoder = build(spec, old.encoder.tokenizer)
    shared_weights = {
        key: value for key, value in old.encoder.state_dict().items() if not key.startswith("heads.")
    }
    encoder.load_state_dict(shared_weights, strict=False)
    for name, change in earlier.tasks.items():
        if change.has_same_outputs:
            encoder.head(name).load_state_dict(old.encoder.head(change.old.name).state_dict())

    saved = SavedModel(folder, spec, encoder.eval().to(old.encoder.device))
    saved.trained_on = old.trained_on
    return saved


def _keep_task(
    predictor: Predictor, earlier: EarlierModel, name: str, baselines: Baselines
) -> Reading | None:
    saved = predictor.saved
    old_name = earlier.tasks[name].old.name
    saved.spec.calibration[name] = earlier.saved.calibration(old_name)
    saved.spec.blends[name] = earlier.blend(name)
    saved.baselines[name] = earlier.saved.baselines.get(old_name, {})
    if name not in baselines.tasks:
        return None
    return predictor.read(name, baselines.tasks[name].held_out.texts)


def _keep_task_with_other_classes(
    predictor: Predictor, earlier: EarlierModel, dataset: Dataset, baselines: Baselines
) -> Reading | None:
    saved = predictor.saved
    name = dataset.task.name
    change = earlier.tasks[name]
    task = make_task(change.new)
    assert isinstance(task, ClassTask)
    old_head = earlier.saved.encoder.head(change.old.name)
    old_calibration = earlier.saved.calibration(change.old.name)
    saved.spec.calibration[name] = _carried_calibration(old_calibration, change)

    # The old classes: the encoder and the earlier baselines, at the weights that they had.
    old_blend = earlier.blend(name)
    parts: dict[str, Baseline] = {}
    weights: dict[str, np.ndarray] = {}
    old_baselines = earlier.baselines(name)
    if old_baselines:
        parts[EARLIER] = old_baselines
        weights[EARLIER] = np.ones((2, 1))
    bias = _threshold_as_bias(old_calibration, change, task.size)
    blend = Blend(
        weights={ENCODER: old_blend.weights.get(ENCODER, 0.0), EARLIER: 1.0},
        text_weights={ENCODER: old_blend.text_weights.get(ENCODER, 0.0), EARLIER: 1.0},
        reason="It is the earlier model, adapted to the changed classes.",
    )

    # The new classes: a row each in the head, and the run's own baselines.
    helpers = [
        helper
        for helper in NEW_CLASS_BASELINES
        if change.added and helper in baselines.allowed and BASELINES[helper].suits(task)
    ]
    helper_weights = dict.fromkeys(helpers, 1.0)
    is_new = np.isin(np.arange(task.size), change.added)
    task_baselines = baselines.tasks.get(name)
    reading = None
    if task_baselines:
        folds = []
        for train, held_out in task_baselines.splits:
            fit_changed_classes(predictor, old_head, change, train)
            folds.append(HeldOutPredictions.of(predictor, name, held_out))
        predictions = HeldOutPredictions.concatenate(folds)
        rows = task_baselines.held_out
        old_outputs = torch.from_numpy(Combined.of(task, parts, weights, bias).outputs(rows.texts))
        has_cells = torch.tensor([saved.encoder.tasks[name].spec.has_cells(row) for row in rows.texts])
        outputs = blend.mix({ENCODER: predictions.reading.outputs, EARLIER: old_outputs}, has_cells)
        if helpers:
            helper_outputs = {helper: task_baselines.outputs[helper] for helper in helpers}
            helper_weights, new_bias = fit_new_class_weights(
                task, outputs, helper_outputs, rows.labels or [], change.added, old_calibration.temperature
            )
            bias = bias + new_bias * is_new
            added_logits = sum(weight * helper_outputs[helper] for helper, weight in helper_weights.items())
            outputs = outputs + ((added_logits + new_bias) * torch.from_numpy(is_new)).float()
        reading = predictions.reading._replace(outputs=outputs)
        blend = task_baselines.with_scores(blend, saved, outputs, predictions.truncated_logits)
    fit_changed_classes(predictor, old_head, change, dataset.train)

    for helper, weight in helper_weights.items():
        if not weight:
            continue
        weights[helper] = np.tile(weight * is_new, (2, 1))
        if task_baselines:
            parts[helper] = task_baselines.fitted_on_all(helper)
        else:
            parts[helper] = BASELINES[helper].fit(task, dataset.train.texts, dataset.train.labels or [])
    if "trees" in parts:
        saved_task = saved.encoder.tasks[name]
        saved_task.spec = replace(
            saved_task.spec, table_fields=change.new.table_fields, typed_fields=change.new.typed_fields
        )
        saved.spec.tasks = [saved_task.spec for saved_task in saved.encoder.tasks.values()]

    if parts or bias.any():
        saved.baselines[name] = {EARLIER: Combined.of(task, parts, weights, bias)}
    else:
        del blend.weights[EARLIER], blend.text_weights[EARLIER]
    saved.spec.blends[name] = blend
    return reading


def _carried_calibration(old: Calibration, change: EarlierTask) -> Calibration:
    """Keep the temperature and each label's threshold. A few new rows would fit them worse."""
    if isinstance(old.threshold, list):
        thresholds = [0.5] * len(change.new.classes)
        for index, old_indices in change.shared.items():
            thresholds[index] = min(old.threshold[old_index] for old_index in old_indices)
        return Calibration(temperature=old.temperature, threshold=thresholds)
    if make_task(change.new).size == 1:
        return Calibration(temperature=old.temperature)
    return Calibration(temperature=old.temperature, familiarity=old.familiarity)


def _threshold_as_bias(old: Calibration, change: EarlierTask, size: int) -> np.ndarray:
    """Keep the boundary between two classes that get a third, since the largest logit then decides."""
    bias = np.zeros(size)
    if size > 2 and isinstance(old.threshold, float) and 0 < old.threshold < 1 and old.threshold != 0.5:
        shift = old.temperature * math.log(old.threshold / (1 - old.threshold))
        bias[change.class_indices] = shift / 2, -shift / 2
    return bias
