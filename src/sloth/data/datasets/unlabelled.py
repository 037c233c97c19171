"""Rows without labels, for a teacher to label or for masked-language modelling."""

from collections.abc import Iterable
from dataclasses import replace
from statistics import fmean

from sloth.console import log
from sloth.data.datasets.earlier_models import EarlierModels
from sloth.data.datasets.from_tables import read_examples
from sloth.data.examples import Dataset, Examples, row_key, row_keys
from sloth.data.tables import ReadOptions, Source, open_table
from sloth.errors import SlothError
from sloth.runtime.task_spec import TaskSpec

MLM_TASK = TaskSpec("mlm", "mlm", ("text",), "")


def with_unlabelled(
    datasets: list[Dataset], source: Source, options: ReadOptions, earlier: EarlierModels
) -> list[Dataset]:
    """Read the rows of `dataset.unlabelled`, and attach them to the run's data set.

    Of several data sets, they go to the one that the task is scored on, whose dev rows they must not repeat.

    Args:
        datasets: The data sets of a run.
        source: A file, or rows in memory.
        options: How to read the file.
        earlier: The run's teachers, whose columns are read too.

    Raises:
        SlothError: If the run has several tasks.
    """
    tasks = dict.fromkeys(dataset.task.name for dataset in datasets)
    if len(tasks) > 1:
        raise SlothError(f"dataset.unlabelled holds rows of one task, and this run has {', '.join(tasks)}.")
    owner = next((dataset for dataset in datasets if dataset.dev), datasets[0])
    table = open_table(source, options)
    rows = read_examples(
        table, earlier.with_readers_columns(owner.task, table), labelled=False, options=options
    )
    extended = replace(owner, unlabelled=rows, files=owner.checksums() | {"unlabelled rows": rows.checksum()})
    return [extended if dataset is owner else dataset for dataset in datasets]


def new_rows(rows: Examples, known: Iterable[Examples | None]) -> Examples:
    """Leave out the rows that lack a text, repeat an earlier one, or are in a `known` split.

    Raises:
        SlothError: If no row is left.
    """
    seen = row_keys(*known)
    kept = []
    for index, texts in enumerate(rows.texts):
        key = row_key(texts)
        if all(key) and key not in seen:
            seen.add(key)
            kept.append(index)
    reason = "empty, repeated, or in train, dev or test"
    if not kept:
        raise SlothError(f"dataset.unlabelled adds nothing: each of its rows is {reason}.")
    if len(kept) < len(rows):
        log.info(f"Leaving out {len(rows) - len(kept):,} of {len(rows):,} unlabelled rows: {reason}.")
    return rows.take(kept)


def as_unlabelled_text(datasets: list[Dataset]) -> Dataset:
    """Gather the data sets' distinct texts for masked-language modelling. Dev's are never trained on."""
    train = _distinct_texts(split for dataset in datasets for split in (dataset.train, dataset.unlabelled))
    dev = _distinct_texts(dataset.dev for dataset in datasets)
    trained_on = set(train.texts)
    unseen = dev.take([row for row, texts in enumerate(dev.texts) if texts not in trained_on])
    files = {name: digest for dataset in datasets for name, digest in dataset.files.items()}
    return Dataset("mlm", MLM_TASK, train, unseen or dev, files=files)


def _distinct_texts(splits: Iterable[Examples | None]) -> Examples:
    weights: dict[str, float] = {}
    for split in filter(None, splits):
        row_weights = split.weights or [1.0] * len(split)
        mean_weight = fmean(row_weights)
        for row, weight in zip(split.texts, row_weights, strict=True):
            for text in filter(None, row):
                weights.setdefault(text, weight / mean_weight)

    rows = Examples([str(index) for index in range(len(weights))], [(text,) for text in weights])
    if len(set(weights.values())) > 1:
        return replace(rows, weights=list(weights.values()))
    return rows
