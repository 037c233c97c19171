"""What models of earlier releases lack, made up for as they are opened.

A key that model.json gained needs nothing here, only a default in `ModelSpec` that means the old behaviour.
"""

import warnings
from pathlib import Path

from sloth.config.settings import parse_settings
from sloth.data.datasets.from_settings import read_options
from sloth.data.datasets.from_tables import read_examples
from sloth.data.datasets.trained_on import FILE, TrainedOn
from sloth.data.labels.kinds import kind_named
from sloth.errors import SlothError, SlothWarning
from sloth.models.store.spec import read_spec
from sloth.reports.runs.reading import Run


def lacks_trained_on(folder: Path) -> bool:
    """The first two releases kept no record of the rows that a model trained on."""
    return (folder / "model.json").is_file() and not (folder / FILE).exists()


def recover_trained_on(folder: Path) -> tuple[TrainedOn, list[str]]:
    """Its own rows, from its run's train file less its dev rows; and the models that it learnt from."""
    try:
        run, spec = Run.around(folder), read_spec(folder).tasks[0]
        settings = parse_settings({key: value for key, value in run.config.items() if key != "provenance"})
        record, keys, kind = TrainedOn(), settings.dataset, kind_named(spec.kind)
        if keys.is_users and not kind.reads_tokens:  # a named data set has its own dev rows
            if not (keys.name == "file" and keys.train and Path(keys.train).expanduser().exists()):
                raise SlothError("Its train file is not here.")
            rows = read_examples(keys.train, spec, labelled=False, options=read_options(keys))
            record.add(rows.texts, spec)
            was_held_out = run.tasks and not (keys.dev or "cross_validation_seconds" in run.metrics)
            if was_held_out and (dev := run.predictions(spec.name)):
                listed, held = set(dev.texts), TrainedOn()  # a ranking lists each query once
                held.add([*listed, *(row for row in rows.texts if kind.scored_unit(row) in listed)], spec)
                record.hashes -= held.hashes
    except SlothError:
        warnings.warn(
            f"{folder} has no record of the rows that it trained on, and its run's train file is "
            "not at hand. Score this run only on rows that are new to it.",
            SlothWarning,
            1,
        )
        return TrainedOn(), []
    return record, settings.ancestors
