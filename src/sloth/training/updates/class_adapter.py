"""Making one task of a kept model answer in an update's classes, where those are new or merged."""

import math
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from sloth.data.examples import Dataset
from sloth.models.store.saved import SavedModel
from sloth.models.tasks import ClassTask, make_task
from sloth.models.tasks.weighting import label_weights
from sloth.runtime.baselines import EARLIER, Baseline, Combined
from sloth.runtime.calibration import ENCODER, Blend, Calibration
from sloth.runtime.labels import classes_in
from sloth.runtime.predictor import Reading
from sloth.training.baselines import LEARNERS
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.baselines.selection import Baselines
from sloth.training.baselines.task_baselines import TaskBaselines
from sloth.training.updates.changed_classes import fit_changed_classes, fit_new_class_weights
from sloth.training.updates.earlier_model import EarlierModel, EarlierTask

NEW_CLASS_BASELINES = ("ngrams", "trees")


class ClassAdapter:
    """Adapts an earlier model's head, baselines and calibration to a task whose classes have changed.

    The old classes' logits stay what they were: the encoder and the earlier baselines, at their weights.
    A new class gets a row in the head, and the run's own baselines add to its logit alone.

    Args:
        model: The kept model, which is changed in place. Its head for this task is not set yet.
        earlier: The model that the run started from.
        dataset: The task's rows.
        baselines: The run's own baselines.
    """

    def __init__(
        self, model: SavedModel, earlier: EarlierModel, dataset: Dataset, baselines: Baselines
    ) -> None:
        self.model = model
        self.dataset = dataset
        self.name = dataset.task.name
        self.change = earlier.tasks[self.name]
        self.task_baselines = baselines.tasks.get(self.name)
        self.old_head = earlier.saved.encoder.head(self.change.old.name)
        self.old_calibration = earlier.saved.calibration(self.change.old.name)
        task = make_task(self.change.new)
        assert isinstance(task, ClassTask)
        self.task = task

        old_blend = earlier.blend(self.name)
        self.blend = Blend(
            weights={ENCODER: old_blend.weights.get(ENCODER, 0.0), EARLIER: 1.0},
            text_weights={ENCODER: old_blend.text_weights.get(ENCODER, 0.0), EARLIER: 1.0},
            reason="It is the earlier model, adapted to the changed classes.",
        )
        self.old_baselines = earlier.baselines(self.name)
        self.bias = _threshold_as_bias(self.old_calibration, self.change, task.size)
        self.is_new = np.isin(np.arange(task.size), self.change.added)
        self.new_weights = {  # of the run's baselines. They stay at 1 if no rows are held out to fit them on
            name: 1.0
            for name in NEW_CLASS_BASELINES
            if self.change.added and name in baselines.allowed and LEARNERS[name].suits(task)
        }

    def adapt(self) -> Reading | None:
        """Fit the head and the baselines for the changed classes, and install them in the model.

        Returns:
            The model's reading of the held-out rows, by parts that were fitted without them. None if there
            are no such rows.
        """
        reading = None
        if self.task_baselines:
            reading = self._fit_on_held_out_rows(self.task_baselines)
        fit_changed_classes(self.model, self.old_head, self.change, self.dataset.train)
        self._install()
        return reading

    def _fit_on_held_out_rows(self, baselines: TaskBaselines) -> Reading:
        folds = []
        for train, held_out in baselines.splits:
            fit_changed_classes(self.model, self.old_head, self.change, train)
            folds.append(HeldOutPredictions.of(self.model, self.name, held_out))
        predictions = HeldOutPredictions.concatenate(folds)

        texts = baselines.held_out.texts
        parts = {
            ENCODER: predictions.reading.outputs,
            EARLIER: self._combine({}).outputs(texts),
        }
        outputs = torch.from_numpy(self.blend.mix(parts, [self.change.old.has_cells(row) for row in texts]))
        if self.new_weights:
            self.new_weights, new_bias = self._fit_new_weights(baselines, outputs)
            self.bias = self.bias + new_bias * self.is_new
            logits = sum(weight * baselines.outputs[name] for name, weight in self.new_weights.items())
            outputs = outputs + ((logits + new_bias) * torch.from_numpy(self.is_new)).float()

        saved = self.model
        self.blend = baselines.with_scores(self.blend, saved, outputs, predictions.truncated_logits)
        return predictions.reading._replace(outputs=outputs.numpy())

    def _fit_new_weights(self, baselines: TaskBaselines, outputs: Tensor) -> tuple[dict[str, float], float]:
        labels = list(baselines.held_out.labels or [])
        logits = {name: baselines.outputs[name] for name in self.new_weights}

        # The new baselines know nothing of a class that the file lacks, and must not claim its rows. So each
        # row of an old class counts once more, as one in which they find nothing that they know.
        classes = self.change.new.classes
        present = {name for label in self.dataset.train.labels or [] for name in classes_in(label)}
        if not present.issuperset(classes):
            added = {classes[index] for index in self.change.added}
            old_rows = [row for row, label in enumerate(labels) if added.isdisjoint(classes_in(label))]
            empty_row = ("",) * len(self.change.new.text_columns)
            for name in logits:
                blank = torch.from_numpy(baselines.fitted_on_all(name).outputs([empty_row]))
                logits[name] = torch.cat([logits[name], blank.expand(len(old_rows), -1)])
            outputs = torch.cat([outputs, outputs[old_rows]])
            labels += [labels[row] for row in old_rows]

        temperature = self.old_calibration.temperature
        return fit_new_class_weights(self.task, outputs, logits, labels, self.change.added, temperature)

    def _install(self) -> None:
        saved = self.model
        new_baselines = {name: self._fit(name) for name, weight in self.new_weights.items() if weight}
        if "trees" in new_baselines:
            new = self.change.new
            task = saved.encoder.tasks[self.name]
            task.spec = replace(task.spec, table_fields=new.table_fields, typed_fields=new.typed_fields)
            saved.spec.tasks = [task.spec for task in saved.encoder.tasks.values()]

        if self.old_baselines or new_baselines or self.bias.any():
            saved.baselines[self.name] = {EARLIER: self._combine(new_baselines)}
        else:
            del self.blend.weights[EARLIER], self.blend.text_weights[EARLIER]
        saved.spec.blends[self.name] = self.blend
        saved.spec.calibration[self.name] = _carried_calibration(self.old_calibration, self.change)

    def _fit(self, name: str) -> Baseline:
        if self.task_baselines:
            return self.task_baselines.fitted_on_all(name)
        rows = self.dataset.train
        return LEARNERS[name].fit(self.task, rows.texts, rows.labels or [], label_weights(self.task, rows))

    def _combine(self, new_baselines: dict[str, Baseline]) -> Combined:
        """Sum the earlier baselines, a bias, and the new baselines' logits for the added classes."""
        parts = dict(new_baselines)
        weights = {name: np.tile(self.new_weights[name] * self.is_new, (2, 1)) for name in new_baselines}
        if self.old_baselines:
            parts[EARLIER] = self.old_baselines
            weights[EARLIER] = np.ones((2, 1))
        return Combined.of(self.task.spec, parts, weights, self.bias)


def _carried_calibration(old: Calibration, change: EarlierTask) -> Calibration:
    """Carry an earlier model's temperature and per-class thresholds over to its changed classes.

    A few new rows would fit them worse.
    """
    task = make_task(change.new)
    if task.size == 1 and not task.has_sets:
        return Calibration(temperature=old.temperature)
    carried = Calibration(temperature=old.temperature, familiarity=old.familiarity)
    if not isinstance(old.threshold, list):
        return carried

    thresholds = [0.5] * len(change.new.classes)
    for index, old_indices in change.shared.items():
        merged = [old.threshold[old_index] for old_index in old_indices]
        if task.has_sets:
            thresholds[index] = min(merged)
        else:
            thresholds[index] = max(merged)  # their probabilities add up, so the class is no longer as rare
    if not task.has_sets:
        for index in change.added:
            thresholds[index] = fmean(old.threshold)
    return carried.model_copy(update={"threshold": thresholds})


def _threshold_as_bias(old: Calibration, change: EarlierTask, size: int) -> np.ndarray:
    """Convert a binary task's threshold into biases, which keep its boundary when classes are added.

    With more than two classes, a single threshold has no effect.
    """
    bias = np.zeros(size)
    if size > 2 and isinstance(old.threshold, float) and 0 < old.threshold < 1 and old.threshold != 0.5:
        shift = old.temperature * math.log(old.threshold / (1 - old.threshold))
        bias[change.class_indices] = shift / 2, -shift / 2
    return bias
