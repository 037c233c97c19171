"""Giving the fields of nested objects columns of their own, such as `data.text`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice

from sloth.data.tables.table import Row, Table, column_names
from sloth.runtime.cells import Cell, is_sequence, leaves

FLAT_FORMATS = ("csv", "spreadsheet", "fasttext", "folders")
SAMPLE_ROWS = 2000
MAX_FIELDS = 1000  # in one column. With more, its keys are data, such as words and their counts


def with_nested_fields(table: Table) -> Table:
    """Add a column for each field of the objects in a table's cells. The objects stay, to be written back."""
    if table.read_as.get("format") in FLAT_FORMATS:
        return table
    fields_by_column = _find_fields(table)
    if not fields_by_column:
        return table

    def rows() -> Iterator[Row]:
        for row in table.rows():
            extended = list(row)
            for index, fields in fields_by_column.items():
                values = dict(leaves(table.columns[index], row[index]))
                extended += map(values.get, fields)
            yield extended

    added = [field for fields in fields_by_column.values() for field in fields]
    return replace(table, columns=column_names([*table.columns, *added]), rows=rows, nested=len(added))


def with_list_fields(table: Table, path: str) -> Table:
    """Add a column such as `labels.name`, which lists one field of each object in a row's list.

    Such columns are made only on request, since most fields in lists describe spans or attachments.

    Args:
        table: The table, with its nested fields.
        path: The name of a column, a dot, and the dotted name of a field.

    Returns:
        The table with a last column that lists each row's values of that field. It is unchanged if it has a
        column of that name already, or if no row has the field.
    """
    parents = [name for name in table.columns if path.startswith(f"{name}.")]
    if path in table.columns or not parents:
        return table
    parent = max(parents, key=len)
    position = table.columns.index(parent)
    keys = path.removeprefix(f"{parent}.").split(".")
    if not any(_values_at(row[position], keys) for row in table.rows()):
        return table

    def rows() -> Iterator[Row]:
        for row in table.rows():
            if row[position] is None:
                yield [*row, None]
            else:
                yield [*row, _values_at(row[position], keys)]

    return replace(table, columns=[*table.columns, path], rows=rows, nested=table.nested + 1)


def _values_at(cell: Cell, keys: list[str]) -> list[Cell]:
    """Collect the values at the end of a path, following it through every item of each list on the way."""
    values = []
    pending = [(cell, 0)]
    while pending:
        value, depth = pending.pop()
        if is_sequence(value):
            pending += [(item, depth) for item in reversed(list(value))]
        elif depth < len(keys):
            if isinstance(value, Mapping):
                pending.append((value.get(keys[depth]), depth + 1))
        elif value is not None:
            values.append(value)
    return values


def _find_fields(table: Table) -> dict[int, list[str]]:
    """Map the index of each column of objects to the dotted names of the fields that occur in it."""
    sample = islice(table.rows(), SAMPLE_ROWS)
    object_columns = {index for row in sample for index, cell in enumerate(row) if isinstance(cell, dict)}
    if not object_columns:
        return {}

    fields_by_column: dict[int, dict[str, Cell]] = {index: {} for index in sorted(object_columns)}
    for row in table.rows():
        for index, fields in fields_by_column.items():
            if len(fields) <= MAX_FIELDS:
                fields.update(leaves(table.columns[index], row[index]))
    return {index: list(fields) for index, fields in fields_by_column.items() if len(fields) <= MAX_FIELDS}
