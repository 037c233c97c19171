"""Reading a train table whose group, time and split columns say how its rows are divided.

These columns and that of the weights are reserved: they are never taken for a text, the label or a field.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.group_column import find_group_column
from sloth.data.columns.record_pairs import RecordColumns, find_records, infer_beside_records
from sloth.data.columns.roles import find_column, require_column
from sloth.data.columns.split_column import find_split_column, rows_by_split
from sloth.data.columns.weight_column import read_weights
from sloth.data.tables import ReadOptions, Source, cell_text, count_of, open_table
from sloth.data.tables.names import names_text
from sloth.data.tables.nested import with_list_fields
from sloth.errors import SlothError, dataset_key


@dataclass(frozen=True)
class SplitColumns:
    """The names of a table's group, time, split and weight columns, as the settings give them.

    They are `dataset.group`, `dataset.time`, `dataset.split` and `dataset.row_weights`. None turns one off.
    """

    group: str | None = "auto"
    time: str | None = None
    split: str | None = "auto"
    weights: str | None = None


FIND_COLUMNS = SplitColumns()
NO_COLUMNS = SplitColumns(group=None, split=None)


class DividedTable(NamedTuple):
    """A table's rows, as its split column divides them. Without one, all rows are for train."""

    train: ExampleTable
    dev: ExampleTable | None = None
    test: ExampleTable | None = None
    split_column: str | None = None
    records: RecordColumns | None = None  # if each row is a pair of records


def read_divided(
    source: Source,
    columns: SplitColumns,
    *,
    text: Sequence[str] | None,
    label: str | None,
    options: ReadOptions,
    kind: str | None = None,
    negatives: Sequence[str] | None = None,
    fields: str | Sequence[str] | None = None,
    records: RecordColumns | Literal["auto"] | None = None,
) -> DividedTable:
    """Read a training table, and apply its group, time and split columns.

    Args:
        source: A file, or rows in memory.
        columns: Which columns hold groups, times and splits.
        text: The text columns, or None to infer them.
        label: The label columns, separated by commas, or None to infer them.
        options: How to read the file.
        kind: The kind of task, if the user has named it.
        negatives: A ranking's columns of wrong documents.
        fields: The value of `dataset.fields`. A column that it names is not taken for a group or a split.
        records: The columns of a pair of records, which take the place of `text`, or `auto` to look for them.

    Raises:
        SlothError: If a named column is missing, has two roles, or holds something else than it should.
    """
    table = with_list_fields(open_table(source, options), str(label or ""))
    rows = list(table.rows())
    table = replace(table, rows=lambda: iter(rows))  # so that the file is parsed only once

    texts_and_labels = [*([text] if isinstance(text, str) else text or ()), *(label or "").split(",")]
    named_fields = [] if isinstance(fields, str) else fields or []
    if isinstance(records, RecordColumns):
        named_fields = [*named_fields, *records.names]
    taken = {find_column(table, str(name)) for name in [*texts_and_labels, *named_fields]} - {None}
    in_use = {position for position in taken if position is not None}

    group = None
    if columns.group not in (None, "auto", "none"):
        group = require_column(table, str(columns.group))
    time = None
    if columns.time not in (None, "none"):
        time = require_column(table, str(columns.time))
    weights = None
    if columns.weights not in (None, "none"):
        weights = require_column(table, str(columns.weights))
        if weights in in_use:
            raise SlothError(
                f"{table.columns[weights]} holds the rows' weights, so it cannot also be a text, the label "
                "or a field."
            )
    split = find_split_column(table, rows, columns.split, in_use) if rows else None
    reserved = [position for position in (group, time, split, weights) if position is not None]

    # Rows may be grouped by one of their own texts, such as the question of a pair.
    unread = [
        position for position in reserved if position != group or not names_text(table.columns[position])
    ]
    whole = None
    are_named = isinstance(records, RecordColumns)
    if records == "auto":
        records = find_records(table, rows, {*in_use, *unread})
    if isinstance(records, RecordColumns):
        whole = infer_beside_records(table, records, label, options, kind, unread, are_named)
    if whole is None:
        records = None
        whole = ExampleTable.infer(table, text, label, options, kind, negatives, fields is not None, unread)
    for position in set(reserved).intersection(whole.label or ()):
        raise SlothError(f"{table.columns[position]} is the label, so it cannot also divide the rows.")
    if columns.group == "auto":
        others = {*in_use, *reserved, *whole.reserved, *whole.negatives}
        group = find_group_column(
            table, rows, whole.text, whole.label or (), others, whole.poses_ranking(kind)
        )
        if group is not None:
            reserved.append(group)
            log.info(
                f"{table.name}: rows with the same {table.columns[group]} stay on one side of every split, "
                "and the column is no input, so the dev score holds for new values of it. If it is a "
                f"category whose values will recur, set {dataset_key('group', 'none')}."
            )
    whole = replace(whole, reserved=reserved, group=group, time=time)
    if split is None:
        if weights is not None:
            whole = _weighted_part(whole, range(len(rows)), weights)
        return DividedTable(whole, records=records)

    splits = rows_by_split(table, rows, split)
    sizes = ", ".join(f"{len(indices):,} {name}" for name, indices in splits.items() if indices)
    log.info(
        f"{table.name}: following the column {table.columns[split]}, with {sizes} rows. "
        f"To ignore it, set {dataset_key('split', 'none')}."
    )
    parts = {name: whole.part(name, indices) for name, indices in splits.items() if indices}
    if weights is not None:
        parts["train"] = _weighted_part(whole, splits["train"], weights)
    return DividedTable(parts["train"], parts.get("dev"), parts.get("test"), table.columns[split], records)


def _weighted_part(whole: ExampleTable, indices: Sequence[int], weight_column: int) -> ExampleTable:
    """Take the train rows with their weights. Those of weight 0 are left out, as if the file lacked them."""
    name = whole.table.columns[weight_column]
    trained = set(indices)
    for index in indices:
        cells = [whole.rows[index][position] for position in (weight_column, *(whole.label or ()))]
        if whole.label and not any(map(cell_text, cells)):  # a row that is not labelled yet needs no weight
            trained.remove(index)
    weights = read_weights(whole.table, whole.rows, weight_column, trained, whole.options.decimal_mark)
    kept = [index for index in indices if weights[index]]

    message = f"{whole.name}: weighing the rows by {name} in training. Held-out rows count equally."
    if len(kept) < len(trained):
        message += f" Leaving out {count_of(len(trained) - len(kept), 'row')} of weight 0."
    log.info(message)
    return replace(whole.part("weighted", kept), weights=[weights[index] for index in kept], weight_name=name)
