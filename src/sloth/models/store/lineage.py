"""The rows that a run's starting point, its teachers and all their ancestors have trained on."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sloth.config.settings import ModuleSettings
from sloth.data.splits.trained_on import LINEAGE_FILE, TrainedOn
from sloth.errors import SlothError, SlothWarning
from sloth.models.store.legacy import recover_trained_on
from sloth.models.store.spec import find_any_model


def inherited_rows(settings: ModuleSettings) -> TrainedOn:
    """Return the rows that a run's earlier models trained on, on which the run must not be scored.

    Args:
        settings: The run's settings, which name its backbone, `init_from` and teachers.
    """
    return rows_of(settings.ancestors)


def rows_of(models: Iterable[str], visited: frozenset[Path] = frozenset()) -> TrainedOn:
    """Return the rows that some models or their ancestors trained on, and warn where they are not known.

    Args:
        models: Folders, backbone presets or hub ids.
        visited: The models that lead here, so that a circle of ancestors ends.
    """
    rows = TrainedOn()
    for model in models:
        folder = find_any_model(model).resolve()
        if folder not in visited:
            rows.hashes |= _rows_of_model(folder, visited).hashes
    return rows


def _rows_of_model(folder: Path, visited: frozenset[Path]) -> TrainedOn:
    record = TrainedOn.find(folder)
    if record is not None:
        return record
    was_trained_by_sloth = (folder / "model.json").is_file() or (folder / LINEAGE_FILE).is_file()
    if not was_trained_by_sloth:
        return TrainedOn()
    try:
        record, ancestors = recover_trained_on(folder)
    except SlothError:
        warnings.warn(
            f"This machine has no record of the rows that {folder} trained on. Start from its whole run "
            "folder and not from a copy of the model, or score this run only on rows that are new to it.",
            SlothWarning,
            stacklevel=1,
        )
        return TrainedOn()
    with suppress(SlothError):  # the ancestors may be gone
        record.hashes |= rows_of(ancestors, visited | {folder}).hashes
    return record
