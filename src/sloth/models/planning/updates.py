"""Deciding whether a run updates the model that it starts from, or only borrows its weights."""

from collections.abc import Mapping, Sequence
from typing import Any

from sloth.config.settings import Settings
from sloth.data.datasets.earlier_models import EarlierModels
from sloth.data.examples import Dataset
from sloth.data.splits.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.models.spec import ModelSpec
from sloth.models.store.pretrained import starting_spec
from sloth.models.store.spec import find_any_model, read_spec
from sloth.models.store.unfinished import check_is_whole
from sloth.runtime.task_spec import TaskSpec

REPEATED_SHARE = 0.9  # of the earlier rows, for a run to count as training on all of them again


def describe_earlier_models(settings: Settings, resumed_config: Mapping[str, Any] | None) -> EarlierModels:
    """Collect the tasks of a run's `init_from` model and teachers, which affect how its files are read.

    Args:
        settings: The settings as the user gave them.
        resumed_config: The config of the run that is being resumed, if any. It goes on as it began.

    Returns:
        The tasks that the run may update, those that need their columns read, and the renamed classes.

    Raises:
        SlothError: If a model cannot be found or is unfinished, or a key needs `init_from` and lacks it.
    """
    readers: list[TaskSpec] = []
    for teacher in settings.teachers:
        folder = find_any_model(teacher)
        if (folder / "model.json").is_file():
            spec = read_spec(folder)
            check_is_whole(folder, spec)
            readers += spec.tasks

    rename = settings.dataset.rename or {}
    if not settings.init_from:
        if rename:
            raise SlothError(
                "dataset.rename renames the classes of an earlier model. Name that with init_from."
            )
        if settings.update:
            raise SlothError("update=true needs the model to update. Name that with init_from.")
        return EarlierModels(readers=readers)

    start = starting_spec(settings.backbone.name, settings.init_from)
    may_update = settings.update
    if resumed_config and may_update is None:
        may_update = bool(resumed_config.get("update"))
    elif may_update is None:
        # The other values of `baselines` ask for the fine-tuned encoder itself.
        may_update = _is_of_users_data(start) and settings.baselines in ("auto", "blend")

    updatable = []
    if may_update and settings.objective == "labels":
        updatable = [task for task in start.tasks if _keeps_columns(settings, task)]
    return EarlierModels(updatable, [*readers, *start.tasks], rename)


def repeats_earlier_rows(inherited: TrainedOn, datasets: Sequence[Dataset]) -> bool:
    """Tell whether a run trains on nearly every row that its earlier models did, and so forgets nothing.

    Args:
        inherited: The rows that the earlier models trained on.
        datasets: The run's data sets.

    Returns:
        False too if there is no record of the earlier rows.
    """
    if not inherited.hashes:
        return False
    repeated = inherited.hashes & TrainedOn.of(datasets).hashes
    return len(repeated) >= REPEATED_SHARE * len(inherited.hashes)


def _is_of_users_data(model: ModelSpec) -> bool:
    """Return whether a model was trained on a user's own data. Only such a model is updated by new rows."""
    return bool(model.blends or model.lexicon) or any(task.name in ("file", "hub") for task in model.tasks)


def _keeps_columns(settings: Settings, task: TaskSpec) -> bool:
    """Return whether the run reads all of a task's columns. A user who drops some wants a new model."""
    fields = settings.dataset.fields
    return fields == "auto" or set(task.fields) <= set(fields or ())
