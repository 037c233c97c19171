"""Reading tables as examples, for a task that is known or for one that the table itself defines."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import regex

from sloth.console import log
from sloth.data.columns.column_types import with_column_types
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.fields import with_named_fields, with_one_text, with_useful_fields
from sloth.data.columns.record_pairs import RecordColumns, log_records, named_records
from sloth.data.columns.reserved import FIND_COLUMNS, SplitColumns, read_divided
from sloth.data.columns.roles import find_column, require_column
from sloth.data.datasets.earlier_models import NO_EARLIER_MODELS, EarlierModels, with_earlier_fields
from sloth.data.examples import Dataset, Examples
from sloth.data.labels.kinds import make_label_kind
from sloth.data.tables import DETECT, ReadOptions, Source, Table, open_table
from sloth.errors import SlothError, dataset_key
from sloth.files import checksum
from sloth.runtime.task_spec import TaskSpec


def read_examples(
    source: Source,
    task: TaskSpec,
    *,
    labelled: bool,
    text: Sequence[str] | None = None,
    label: str | None = None,
    options: ReadOptions = DETECT,
) -> Examples:
    """Read one split of a known task.

    Args:
        source: A file, or rows in memory.
        task: The task.
        labelled: Whether to read the labels too, and skip the rows that have none.
        text: The text columns, in place of the task's own.
        label: The label column, in place of the task's own.
        options: How to read a file.
    """
    table = ExampleTable.for_task(source, task, text, options)
    if not labelled:
        return table.unlabelled()
    return table.find_label(task, label).labelled(task)


def read_ranking(
    source: Source, known: Sequence[str], text: Sequence[str] | None, label: str | None, options: ReadOptions
) -> tuple[TaskSpec, Examples]:
    """Read a table of queries and documents as a ranking task with its rows.

    The `known` text columns are used if the table has them and `text` names no others.
    """
    table = open_table(source, options)
    if not text and table.has_header and all(find_column(table, name) is not None for name in known):
        text = known
    loaded = ExampleTable.infer(table, text or None, label, options, "ranking")
    task = loaded.infer_task("ranking")
    log.info(f"{table.name}: {make_label_kind(task).summary()}; label: {task.label_column or 'none'}.")
    return task, loaded.labelled(task)


def load_user_datasets(
    train: Source,
    dev: Source | None = None,
    test: Source | None = None,
    *,
    text: Sequence[str] | None = None,
    label: str | Sequence[str] | None = None,
    fields: Literal["auto"] | Sequence[str] | None = None,
    left: Sequence[str] | None = None,
    right: Sequence[str] | None = None,
    kind: str | None = None,
    negatives: Sequence[str] | None = None,
    symmetric: bool = False,
    split_columns: SplitColumns = FIND_COLUMNS,
    options: ReadOptions = DETECT,
    name: str = "file",
    needs_labels: bool = True,
    earlier: EarlierModels = NO_EARLIER_MODELS,
    screens_texts: bool = True,
    finds_records: bool = True,
) -> list[Dataset]:
    """Read a user's train, dev and test tables into one data set for each task.

    Args:
        train: A file, or rows in memory.
        dev: The dev rows. They take the place of those that a split column of `train` marks as dev.
        test: The test rows, likewise.
        text: The text columns, or None to infer them.
        label: The label columns, or None to infer them.
        fields: The further columns that describe a row, `auto` to choose them, or None for none.
        left: The columns of the first record in a pair of records, or None to find them.
        right: Those of the second.
        kind: The kind of task, or None to infer it.
        negatives: A ranking's columns of wrong documents.
        symmetric: Whether swapping a pair keeps its label.
        split_columns: Which columns hold groups, times and splits.
        options: How to read the files.
        name: The name of the data set, if the table has one label column.
        needs_labels: False if bare texts will do, as for masked-language modelling.
        earlier: The models that the run starts from or is taught by.
        screens_texts: Whether each of two inferred texts is tested for giving the label away.
        finds_records: Whether pairs of records are found by the names of their columns.

    Returns:
        A data set for each label column.

    Raises:
        SlothError: If a table cannot be read as such a task.
    """
    if label is not None and not isinstance(label, str):
        label = ",".join(label) or None
    if not needs_labels:
        fields = None
    train_table = open_table(train, options)
    options = earlier.read_options(options)
    label = label or earlier.label_columns(train_table)
    records: RecordColumns | Literal["auto"] | None = None
    if left or right:
        _check_can_read_records(text, negatives, needs_labels)
        records = earlier.record_columns(train_table, named_records(train_table, left or (), right or ()))
    elif not text:
        records = earlier.record_columns(train_table)
    text = text or earlier.text_columns(train_table)
    if finds_records and fields == "auto" and not (records or text or negatives):
        records = "auto"
    divided = read_divided(
        train_table,
        earlier.split_columns(train_table, split_columns),
        text=text,
        label=label,
        options=options,
        kind=kind,
        negatives=negatives,
        fields=fields,
        records=records,
    )
    whole = divided.train
    if fields is not None and not (text or symmetric or divided.records):
        whole = with_one_text(whole, kind, fields, screens_texts)
    dev_table = _open_split("dev", dev, divided.dev, options)
    test_table = _open_split("test", test, divided.test, options)

    tables = whole.by_task()
    datasets: list[Dataset] = []
    for table in tables:
        dataset_name = task_name(table.label_name, datasets) if len(tables) > 1 else name
        updated = earlier.updated_task(table, kind, is_only_task=len(tables) == 1)
        if needs_labels or table.label is not None or table.poses_ranking(kind):
            if updated:
                dataset_name = updated.name
                task = replace(updated, symmetric=symmetric or updated.symmetric)
            else:
                task = replace(
                    earlier.with_new_names(table.infer_task(kind)), name=dataset_name, symmetric=symmetric
                )
            # The weight column is remembered through an update that has none, for the one after it.
            weight_column = table.weight_name or task.weight_column
            task = replace(
                task, group_column=table.group_name, weight_column=weight_column, votes=options.votes
            )
            dev_part = _read_like(table, dev_table, task)
            test_part = _read_like(table, test_table, task)
            if fields == "auto" and not divided.records:
                others = [part for part in (dev_part, test_part) if part]
                taken = [*(whole.label or ()), *(require_column(table.table, field) for field in task.fields)]
                weights = find_column(table.table, weight_column) if weight_column else None
                if weights is not None:  # which is no input, even where this run weighs no rows
                    taken.append(weights)
                screened_task = earlier.with_old_names(task.without_fields(), table)
                task = replace(with_useful_fields(table, screened_task, taken, others), classes=task.classes)
            elif fields and fields != "auto":
                task = with_named_fields(table, task, fields)
            if divided.records:
                task = divided.records.added_to(task)
            if updated:
                task = with_earlier_fields(task, updated)
            task = with_column_types(task, table.table, table.rows)
            _check_and_log_task(table, task)
            train_rows = earlier.labelled_rows(table, task)
            dev_rows = earlier.labelled_rows(dev_part.find_label(task), task) if dev_part else None
            test_rows = _read_test(test_part, task, earlier) if test_part else None
        else:
            task = TaskSpec(name, "mlm", tuple(table.text_names), "")
            log.info(f"{table.name}: text: {' and '.join(table.text_names)}. To change it, set dataset.text.")
            dev_part = _read_like(table, dev_table, task)
            train_rows = table.unlabelled()
            dev_rows = dev_part.unlabelled() if dev_part else None
            test_rows = None
        files = _checksums((train, train_rows), (dev, dev_rows), (test, test_rows))
        datasets.append(
            Dataset(dataset_name, task, train_rows, dev_rows, test_rows, files=files, is_update=bool(updated))
        )
    return datasets


def _check_can_read_records(
    text: Sequence[str] | None, negatives: Sequence[str] | None, has_labels: bool
) -> None:
    """Raise SlothError if `dataset.left` and `dataset.right` do not go with the other settings."""
    if text or negatives:
        key = "text" if text else "negatives"
        raise SlothError(
            f"dataset.left and dataset.right name all the input columns. Leave dataset.{key} out."
        )
    if not has_labels:
        raise SlothError("dataset.left and dataset.right are for labelled pairs. Use dataset.text instead.")


def _open_split(
    split: str, source: Source | None, marked: ExampleTable | None, options: ReadOptions
) -> Table | ExampleTable | None:
    """Open the file of a dev or test split, or else take the rows that the split column marks for it."""
    if source is None:
        return marked
    if marked is not None:
        log.info(f"Leaving out {marked.name}, as a {split} set was given.")
    return open_table(source, replace(options, needs_where=False))


def _read_like(
    train: ExampleTable, split: Table | ExampleTable | None, task: TaskSpec
) -> ExampleTable | None:
    """Give a dev or test split the text and label columns of its train table."""
    if split is None:
        return None
    if isinstance(split, ExampleTable):
        return replace(split, text=train.text, label=train.label, task=task, time=None)
    return train.companion(split, task)


def task_name(column: str, earlier: Sequence[Dataset] = ()) -> str:
    """Make a task's name from its label column's, so that it is unique and safe in a file name or a log."""
    name = regex.sub(r"[^\w -]", "_", column)[:100]
    taken = {"total", "overall", *(dataset.name.casefold() for dataset in earlier)}
    while name.casefold() in taken:
        name += "_"
    return name


def _check_and_log_task(table: ExampleTable, spec: TaskSpec) -> None:
    """Log how a table is read, or raise SlothError if `dataset.symmetric` does not fit it."""
    label_kind = make_label_kind(spec)
    symmetric = dataset_key("symmetric", True)
    if spec.symmetric and not spec.is_pair:
        raise SlothError(f"{symmetric} is for pairs, and {table.name} is read as single texts.")
    if spec.symmetric and label_kind.has_queries:
        raise SlothError(f"A query and a document cannot change places. Leave {symmetric} out.")

    parts = [f"text: {' and '.join(spec.text_columns)}"]
    if spec.reads_records:
        log_records(table, spec)
    fields = spec.table_fields if spec.reads_records else spec.fields
    if fields:
        parts.append(f"fields: {', '.join(fields)}")
    if table.negatives:
        parts.append(f"negatives: {', '.join(table.table.columns[index] for index in table.negatives)}")
    parts += [f"label: {spec.label_column or 'none'}", f"kind: {label_kind.summary()}"]
    log.info(
        f"{table.name}: {'; '.join(parts)}. To change these, set dataset.text, dataset.label or dataset.kind."
    )


def _read_test(table: ExampleTable, spec: TaskSpec, earlier: EarlierModels) -> Examples:
    """Read a test split. Every row gets a prediction, so labels are kept only if every row has one."""
    label_kind = make_label_kind(spec)
    if label_kind.has_queries and table.label is None and not spec.label_column:
        return table.labelled(spec)  # matching pairs, as in train
    if table.label is None or not any(table.label_column.texts):
        return table.unlabelled(spec)

    column = table.label_column
    empty_sets = column.without_classes if label_kind.has_sets else ()
    if all(text or row in empty_sets for row, text in enumerate(column.texts)):
        return earlier.labelled_rows(table, spec)
    log.info(f"{table.name}: some rows have no label, so all are predicted and none is scored.")
    return table.unlabelled(spec)


def _checksums(*splits: tuple[Source, Examples | None]) -> dict[str, str]:
    """Compute a checksum for each split on disk: of a file's bytes, or of the rows that a folder gave."""
    checksums = {}
    for source, examples in splits:
        if not isinstance(source, str | os.PathLike) or examples is None:
            continue
        path = Path(source).expanduser()
        if path.is_file():
            checksums[path] = checksum(path)
        elif path.is_dir():
            checksums[path] = examples.checksum()

    by_name = {path.name: digest for path, digest in checksums.items()}
    if len(by_name) == len(checksums):
        return by_name
    return {str(path): digest for path, digest in checksums.items()}
