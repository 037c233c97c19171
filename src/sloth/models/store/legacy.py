"""Rebuilding the record of a model's training rows, which the first two releases did not keep.

This belongs with `sloth.config.legacy`, and is here because it reads data sets and models.
"""

import csv
import json
import re
from pathlib import Path

from sloth.config.settings import Settings, parse_settings
from sloth.config.stored import read_run_config
from sloth.data.datasets.from_settings import read_options
from sloth.data.datasets.from_tables import read_examples
from sloth.data.labels.kinds import kind_named
from sloth.data.splits.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.files import damage_explained
from sloth.models.store.spec import read_spec
from sloth.runtime.cells import unescape_cell
from sloth.runtime.rows import Texts


def recover_trained_on(folder: Path) -> tuple[TrainedOn, list[str]]:
    """Work out which rows a model trained on, from its run's train file less its dev rows.

    Args:
        folder: A model's folder, inside its run's.

    Returns:
        The model's own rows, and the models that it started from or was taught by.

    Raises:
        SlothError: If the run's folder or its train file is not at hand.
    """
    run_folder = folder.parent
    config = read_run_config(run_folder / "config.yaml")
    config.pop("provenance", None)
    settings = parse_settings(config)
    spec = read_spec(folder).tasks[0]
    kind = kind_named(spec.kind)
    record = TrainedOn()
    if not settings.dataset.is_users or kind.reads_tokens:  # a named data set has its own dev rows
        return record, settings.ancestors

    train_file = settings.dataset.train
    if settings.dataset.name != "file" or not train_file or not Path(train_file).expanduser().exists():
        raise SlothError("Its train file is not here.")
    rows = read_examples(train_file, spec, labelled=False, options=read_options(settings.dataset)).texts
    record.add(rows, spec)

    # A ranking's predictions list each query once, and all the rows of such a query were held out.
    dev_rows = _held_out_rows(run_folder, settings, spec.name)
    held_out = TrainedOn()
    held_out.add([*dev_rows, *(row for row in rows if kind.scored_unit(row) in dev_rows)], spec)
    record.hashes -= held_out.hashes
    return record, settings.ancestors


def _held_out_rows(run_folder: Path, settings: Settings, task: str) -> set[Texts]:
    """Return the texts of the run's dev predictions, if those rows were taken out of its train file."""
    predictions = run_folder / "predictions" / f"{task}-dev.csv"
    if settings.dataset.dev or not predictions.is_file():
        return set()
    metrics = run_folder / "metrics.json"
    with damage_explained(metrics):
        if "cross_validation_seconds" in json.loads(metrics.read_text(encoding="utf-8")):
            return set()  # the model trained on every row

    csv.field_size_limit(2**31 - 1)  # a text may be a whole book
    with damage_explained(predictions, csv.Error), predictions.open(newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file, restval="")
        columns = [name for name in reader.fieldnames or () if re.fullmatch(r"text\d+", name)]
        return {tuple(unescape_cell(row[name]) for name in columns) for row in reader}
