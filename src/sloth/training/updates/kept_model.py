"""The earlier model as an update would save it: as it was, but for the classes that have changed."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from sloth.data.examples import Dataset
from sloth.models.encoders import build
from sloth.models.heads import DenseHead, PrototypeHead
from sloth.models.store.saved import SavedModel
from sloth.models.tasks import make_task
from sloth.runtime.predictor import Reading
from sloth.training.baselines.selection import Baselines, Selection
from sloth.training.updates.class_adapter import ClassAdapter
from sloth.training.updates.earlier_model import EarlierModel


def can_keep(earlier: EarlierModel, datasets: Sequence[Dataset]) -> bool:
    """Tell whether the `init_from` model can be adapted to every task of a run without fine-tuning.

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
    """Adapt the `init_from` model to a run's tasks, changing only what their classes require.

    Args:
        earlier: The model that the run started from. `can_keep` must hold.
        datasets: The run's data sets, from which new classes are learnt.
        baselines: The run's own baselines, which help to recognise the new classes.
        folder: Where the model will be written.

    Returns:
        The model, with the earlier calibration, and its reading of the held-out rows.
    """
    saved = _copy_encoder(earlier, folder)
    selection = Selection(saved, {}, {}, is_earlier_model=True, has_learnt=False)
    for dataset in datasets:
        name = dataset.task.name
        change = earlier.tasks[name]
        if change.has_same_outputs:
            reading = _keep_task(saved, earlier, name, baselines)
        else:
            reading = ClassAdapter(saved, earlier, dataset, baselines).adapt()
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
            record_fields=change.old.record_fields,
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

    saved = SavedModel.from_encoder(encoder.eval().to(old.device), folder, spec)
    saved.trained_on = old.trained_on
    return saved


def _keep_task(saved: SavedModel, earlier: EarlierModel, name: str, baselines: Baselines) -> Reading | None:
    old_name = earlier.tasks[name].old.name
    saved.spec.calibration[name] = earlier.saved.calibration(old_name)
    saved.spec.blends[name] = earlier.blend(name)
    saved.baselines[name] = earlier.saved.baselines.get(old_name, {})
    if name not in baselines.tasks:
        return None
    return saved.read(name, baselines.tasks[name].held_out.texts)
