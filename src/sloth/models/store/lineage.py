"""The rows that the models before a run, its starting point and its teachers, have trained on."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sloth.config.settings import ModuleSettings
from sloth.data.datasets.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.models.store.migrations import lacks_trained_on, recover_trained_on
from sloth.models.store.spec import find_any_model


def inherited_rows(settings: ModuleSettings) -> TrainedOn:
    return rows_of(settings.ancestors)


def rows_of(models: Iterable[str], visited: frozenset[Path] = frozenset()) -> TrainedOn:
    record = TrainedOn()
    for folder in (find_any_model(model).resolve() for model in models):
        if folder in visited:
            continue
        own, ancestors = (
            recover_trained_on(folder) if lacks_trained_on(folder) else (TrainedOn.read(folder), [])
        )
        record.hashes |= own.hashes
        with suppress(SlothError):  # they may be gone
            record.hashes |= rows_of(ancestors, visited | {folder}).hashes
    return record
