"""The rows that the models before a run, its starting point and its teachers, have trained on."""

import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sloth.data.trained_on import FILE, TrainedOn
from sloth.datasets.from_settings import read_options
from sloth.datasets.from_tables import read_examples
from sloth.errors import SlothError, SlothWarning
from sloth.runs.reading import Run
from sloth.settings import ModuleSettings, parse_settings
from sloth.store.spec import find_any_model, read_spec


def inherited_rows(settings: ModuleSettings) -> TrainedOn:
    return rows_of(settings.ancestors)


def rows_of(models: Iterable[str], visited: frozenset[Path] = frozenset()) -> TrainedOn:
    record = TrainedOn()
    for folder in (find_any_model(model).resolve() for model in models):
        if folder not in visited:
            is_unrecorded = (folder / "model.json").is_file() and not (folder / FILE).exists()
            record.hashes |= (_recovered(folder, visited) if is_unrecorded else TrainedOn.read(folder)).hashes
    return record


def _recovered(folder: Path, visited: frozenset[Path]) -> TrainedOn:
    """The first two releases kept no record. Their run still names its train file, and lists its dev rows."""
    try:
        run, task = Run.around(folder), read_spec(folder).tasks[0]
        settings = parse_settings({key: value for key, value in run.config.items() if key != "provenance"})
        record, keys = TrainedOn(), settings.dataset
        if keys.is_users and task.kind != "mlm":  # a named data set has its own dev rows
            if not (keys.name == "file" and keys.train and Path(keys.train).expanduser().exists()):
                raise SlothError("Its train file is not here.")
            rows = read_examples(keys.train, task, labelled=False, options=read_options(keys))
            record.add(rows.texts, task)
            was_held_out = run.tasks and not (keys.dev or "cross_validation_seconds" in run.metrics)
            if was_held_out and (dev := run.predictions(task.name)):
                queries, held = set(dev.texts), TrainedOn()  # a ranking lists each query once
                held.add([row for row in rows.texts if row[:1] in queries] if task.ranks else dev.texts, task)
                record.hashes -= held.hashes
    except SlothError:
        warnings.warn(
            f"{folder} has no record of the rows that it trained on, and its run's train file is "
            "not at hand. Score this run only on rows that are new to it.",
            SlothWarning,
            1,
        )
        return TrainedOn()
    with suppress(SlothError):
        record.hashes |= rows_of(settings.ancestors, visited | {folder}).hashes
    return record
