"""From tables to examples, for a task that is known or one that the table itself defines."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sloth.console import log
from sloth.data.examples import Dataset, Examples, TaskSpec, Texts
from sloth.data.labels import describe_kind
from sloth.data.splitting import with_dev
from sloth.datasets.columns import find_column, find_text_columns
from sloth.datasets.example_table import ExampleTable
from sloth.datasets.hub import open_hub_tables
from sloth.errors import SlothError, dataset_key
from sloth.files import checksum
from sloth.tables import DETECT, ReadOptions, Source, cell_text, open_table
from sloth.tables.cells import is_sequence

__all__ = [
    "as_rows",
    "cell_text",
    "find_text_columns",
    "load_hub_dataset",
    "load_user_dataset",
    "read_examples",
    "read_ranking",
]


def read_examples(
    source: Source,
    task: TaskSpec,
    *,
    labelled: bool,
    text: Sequence[str] | None = None,
    label: str | None = None,
    options: ReadOptions = DETECT,
) -> Examples:
    """One split of a known task. `text` and `label` name columns to read in place of the task's own."""
    loaded = ExampleTable.for_task(source, task, text, options)
    if not labelled:
        return loaded.unlabelled()
    loaded.find_label(task, label)
    return loaded.labelled(task)


def read_ranking(
    source: Source, known: Sequence[str], text: Sequence[str] | None, label: str | None, options: ReadOptions
) -> tuple[TaskSpec, Examples]:
    """The `known` columns are read, if the table has them and `text` names no others."""
    table = open_table(source, options)
    has_them = table.has_header and all(find_column(table, name) is not None for name in known)
    loaded = ExampleTable.infer(table, text or (known if has_them else None), label, options, "ranking")
    task = loaded.infer_task("ranking")
    log.info(f"{table.name}: {describe_kind(task)}; label: {task.label_column or 'none'}.")
    return task, loaded.labelled(task)


def as_rows(texts: Any, spec: TaskSpec, text: Sequence[str] | None = None) -> list[Texts]:
    """What a model reads, from a list of texts or pairs, or from the `text` columns of a table in memory."""
    expected = "pairs, such as [('a', 'b')]" if spec.is_pair else "texts, such as ['a', 'b']"
    if isinstance(texts, Mapping):
        is_table = bool(texts) and all(map(is_sequence, texts.values()))
    else:
        is_table = hasattr(texts, "columns")
    if not is_table and not is_sequence(texts):
        raise SlothError(f"This model takes a list of {expected}, or a table, not {texts!r:.60}.")
    items = texts if is_table else list(texts)
    if isinstance(items, Mapping):
        items = {name: list(column) for name, column in items.items()}
        if not any(items.values()):
            return []
    if is_table or (items and all(isinstance(item, Mapping) for item in items)):
        table = open_table(items)
        columns = find_text_columns(table, spec, text)
        return [tuple(cell_text(row[column]) for column in columns) for row in table.rows()]
    if text:
        raise SlothError("text= names columns, and a list has none. Leave it out, or pass a DataFrame.")
    rows = []
    for place, item in enumerate(items):
        cells = list(item) if is_sequence(item) else [item]
        if len(cells) != len(spec.text_columns) or isinstance(item, Mapping):
            raise SlothError(f"This model takes a list of {expected}, and item {place} is not one of them.")
        rows.append(tuple(map(cell_text, cells)))
    return rows


def load_user_dataset(
    train: Source,
    dev: Source | None = None,
    test: Source | None = None,
    *,
    text: Sequence[str] | None = None,
    label: str | None = None,
    kind: str | None = None,
    negatives: Sequence[str] | None = None,
    symmetric: bool = False,
    dev_fraction: float | None = 0.1,
    split_seed: int = 0,
    options: ReadOptions = DETECT,
    name: str = "file",
    needs_labels: bool = True,
) -> Dataset:
    """The task that `train` poses, and its splits. With no `dev`, a `dev_fraction` of `train` is held out."""
    loaded = ExampleTable.infer(train, text, label, options, kind, negatives)
    if needs_labels or loaded.label is not None or loaded.poses_ranking(kind):
        dataset = _labelled(loaded, dev, test, kind, symmetric, name)
    else:
        dataset = _texts_alone(loaded, dev, name)
    files = _checksums((train, dataset.train), (dev, dataset.dev), (test, dataset.test))
    dataset = replace(dataset, files=files)
    return dataset if dev_fraction is None else with_dev(dataset, dev_fraction, split_seed)


def _texts_alone(loaded: ExampleTable, dev: Source | None, name: str) -> Dataset:
    task = TaskSpec(name, "mlm", tuple(loaded.text_names), "")
    log.info(f"{loaded.table.name}: text: {' and '.join(task.text_columns)}. To change it, set dataset.text.")
    dev_examples = None if dev is None else loaded.companion(dev, task).unlabelled()
    return Dataset(name, task, loaded.unlabelled(), dev_examples)


def _labelled(
    loaded: ExampleTable,
    dev: Source | None,
    test: Source | None,
    kind: str | None,
    symmetric: bool,
    name: str,
) -> Dataset:
    task = replace(loaded.infer_task(kind), name=name, symmetric=symmetric)
    if symmetric and not task.is_pair:
        raise SlothError(
            f"{dataset_key('symmetric', True)} is for pairs, and {loaded.table.name} is read as single texts."
        )
    if symmetric and task.ranks:
        raise SlothError(
            f"A query and a document cannot change places. Leave {dataset_key('symmetric', True)} out."
        )
    wrong = ", ".join(loaded.table.columns[position] for position in loaded.negatives)
    log.info(
        f"{loaded.table.name}: text: {' and '.join(task.text_columns)}; "
        f"{f'negatives: {wrong}; ' if wrong else ''}label: {task.label_column or 'none'}; "
        f"kind: {describe_kind(task)}. To change these, set dataset.text, dataset.label or dataset.kind."
    )
    train_examples = loaded.labelled(task)
    dev_examples = None
    if dev is not None:
        loaded_dev = loaded.companion(dev, task)
        loaded_dev.find_label(task)
        dev_examples = loaded_dev.labelled(task)
    test_examples = None if test is None else _read_test(loaded.companion(test, task), task)
    return Dataset(name, task, train_examples, dev_examples, test_examples)


def load_hub_dataset(
    path: str,
    *,
    subset: str | None = None,
    train: str = "train",
    dev: str | None = None,
    test: str | None = None,
    **keys: Any,
) -> Dataset:
    """As `load_user_dataset`, from the splits of a Hugging Face data set."""
    return load_user_dataset(*open_hub_tables(path, subset, train, dev, test), **keys, name="hub")


def _read_test(loaded: ExampleTable, task: TaskSpec) -> Examples:
    """Every test row gets a prediction, so the labels are used only if every row has one."""
    if task.ranks and loaded.label is None and not task.label_column:  # matching pairs, as in train
        return loaded.labelled(task)
    labels = [] if loaded.label is None else loaded.label_column.texts
    blank = {row for row, label in enumerate(labels) if not label}
    if any(labels) and blank <= set(loaded.label_column.without_classes if task.kind == "multilabel" else ()):
        return loaded.labelled(task)
    if any(labels):
        log.info(f"{loaded.table.name}: some rows have no label, so all are predicted and none is scored.")
    return loaded.unlabelled()


def _checksums(*splits: tuple[Source, Examples | None]) -> dict[str, str]:
    """Of each file's bytes, and of the rows that a folder gave."""
    found = {}
    for source, examples in splits:
        if isinstance(source, str | os.PathLike) and examples is not None:
            if (path := Path(source).expanduser()).is_file():
                found[path] = checksum(path)
            elif path.is_dir():
                found[path] = examples.checksum()
    are_names_unique = len({path.name for path in found}) == len(found)
    return {path.name if are_names_unique else str(path): digest for path, digest in found.items()}
