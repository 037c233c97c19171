"""The model that a run started from, whole, and seen in the terms of the run's tasks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from sloth.config.settings import Settings, trusting_code
from sloth.data.examples import Dataset, Examples
from sloth.inference.evaluation.differences import rename_labels
from sloth.inference.loading import LoadedModels
from sloth.models.store.saved import SavedModel
from sloth.models.store.spec import find_model, read_spec
from sloth.models.store.updating import earlier_tasks, shared_classes
from sloth.models.tasks import make_task
from sloth.runtime.baselines import Combined
from sloth.runtime.calibration import ENCODER, Blend
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.labels import Label
from sloth.runtime.task_spec import TaskSpec


@dataclass(frozen=True)
class EarlierTask:
    """A task of the `init_from` model, paired with the run's task that continues it.

    Attributes:
        old: The earlier task, with its classes renamed.
        new: The run's task.
    """

    old: TaskSpec
    new: TaskSpec

    @property
    def shared(self) -> dict[int, list[int]]:
        """For each of the run's classes that the earlier model knows, its indices in that model."""
        return shared_classes(self.old, self.new)

    @property
    def class_indices(self) -> list[int]:
        """The new index of each old class. An update drops none."""
        new_index = {old: new for new, old_indices in self.shared.items() for old in old_indices}
        return [new_index[index] for index in range(len(self.old.classes))]

    @property
    def added(self) -> list[int]:
        """The indices of the classes that the earlier model lacks."""
        shared = self.shared
        return [index for index in range(len(self.new.classes)) if index not in shared]

    @property
    def has_same_outputs(self) -> bool:
        """Whether the classes differ in nothing but their names."""
        return self.class_indices == list(range(len(self.new.classes)))


@dataclass(frozen=True)
class EarlierModel:
    """The `init_from` model that a run on the user's data continues, with its baselines and calibration.

    Attributes:
        model: The model, with its columns, baselines and calibration.
        tasks: Those of its tasks that the run continues, by the run's names.
        rename: The new name of each renamed class.
    """

    model: LoadedModels
    tasks: dict[str, EarlierTask]
    rename: dict[str, str]

    @classmethod
    def open(cls, settings: Settings, datasets: Sequence[Dataset], device: str) -> Self | None:
        """Open the `init_from` model, or return None if the run continues none of its tasks.

        Args:
            settings: The run's settings.
            datasets: The run's data sets. One continues a task if it updates it, or shares classes with it.
            device: Where to run the model.

        Returns:
            None for a run that starts afresh, trains on built-in data, or learns something else.
        """
        if not (settings.init_from and settings.dataset.is_users):
            return None
        tasks = [dataset.task for dataset in datasets]
        updated = {dataset.task.name for dataset in datasets if dataset.is_update}
        rename = dict(settings.dataset.rename or {})
        old_tasks = earlier_tasks(read_spec(find_model(settings.init_from)), tasks, rename)
        matched = [EarlierTask(old_tasks[task.name], task) for task in tasks if task.name in old_tasks]
        continued = {task.new.name: task for task in matched if task.new.name in updated or task.shared}
        if not continued:
            return None
        with trusting_code(settings.trust_code):
            return cls(LoadedModels.open([settings.init_from], device), continued, rename)

    @property
    def saved(self) -> SavedModel:
        """The `init_from` model as a `SavedModel`, with its encoder, baselines and calibration."""
        return self.model.only

    def answers(self, name: str, rows: Examples) -> list[Label]:
        """Predict rows of the named task as `predict` would, under the new names of the classes."""
        ensemble = self.model.ensemble(self.tasks[name].old.name)
        return rename_labels(ensemble.decode(ensemble.estimate(rows.texts).estimates), self.rename)

    def blend(self, name: str) -> Blend:
        """Return the weights with which the earlier model mixes its encoder and baselines for a task."""
        old_name = self.tasks[name].old.name
        encoder_alone = Blend(
            weights={ENCODER: 1.0},
            text_weights={ENCODER: 1.0},
            export_calibration=self.saved.calibration(old_name),
        )
        return self.saved.spec.blends.get(old_name, encoder_alone)

    def baselines(self, name: str) -> Combined | None:
        """Combine the earlier model's baselines for a task into one, in the run's classes or scale.

        Args:
            name: The name of a task that the run updates.

        Returns:
            What the baselines add to the earlier model's logits or, for scores, their weighted mean. None
            if the task has no baselines.
        """
        task = self.tasks[name]
        blend = self.blend(name)
        if not blend.baselines:
            return None
        weights = {
            part: np.array([[blend.weights.get(part, 0.0)], [blend.text_weights.get(part, 0.0)]])
            for part in blend.baselines
        }
        new_task = make_task(task.new)
        bias = np.zeros(new_task.size)
        if not new_task.has_classes:
            new_span = task.new.high - task.new.low
            total = np.maximum(np.sum(list(weights.values()), axis=0), 1e-9)
            stretch = (task.old.high - task.old.low) / new_span
            weights = {part: weight / total * stretch for part, weight in weights.items()}
            bias += TOP_SCORE * (task.old.low - task.new.low) / new_span

        parts = self.saved.baselines[task.old.name]
        class_indices = [] if task.has_same_outputs else task.class_indices
        return Combined.of(new_task.spec, parts, weights, bias, len(task.old.table_fields), class_indices)
