"""`dataset.unlabelled`: more rows of a task, for a teacher to label or for masked-language modelling."""

from collections.abc import Iterable
from dataclasses import replace

from sloth.console import log
from sloth.data.examples import Dataset, Examples, row_key, row_keys
from sloth.datasets.from_tables import read_examples
from sloth.errors import SlothError
from sloth.tables import ReadOptions, Source


def with_unlabelled(datasets: list[Dataset], source: Source, options: ReadOptions) -> list[Dataset]:
    """The rows go to the data set that the task is scored on, whose dev rows they must not repeat."""
    if len(tasks := dict.fromkeys(each.task.name for each in datasets)) > 1:
        raise SlothError(f"dataset.unlabelled holds rows of one task, and this run has {', '.join(tasks)}.")
    owner = next((each for each in datasets if each.dev), datasets[0])
    rows = read_examples(source, owner.task, labelled=False, options=options)
    files = owner.checksums() | {"unlabelled rows": rows.checksum()}
    return [replace(each, unlabelled=rows, files=files) if each is owner else each for each in datasets]


def new_rows(rows: Examples, known: Iterable[Examples | None]) -> Examples:
    """Without those that lack a text, repeat an earlier one, or are in a `known` split."""
    seen = row_keys(*known)
    kept = []
    for place, texts in enumerate(rows.texts):
        if all(key := row_key(texts)) and key not in seen:
            seen.add(key)
            kept.append(place)
    reason = "empty, repeated, or in train, dev or test"
    if not kept:
        raise SlothError(f"dataset.unlabelled adds nothing: each of its rows is {reason}.")
    if left_out := len(rows) - len(kept):
        log.info(f"Leaving out {left_out:,} of {len(rows):,} unlabelled rows: {reason}.")
    return rows.take(kept)
