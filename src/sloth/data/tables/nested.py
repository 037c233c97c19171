"""Giving the fields of nested objects columns of their own, such as `data.text`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from sloth.data.tables.table import Row, Table, column_names
from sloth.runtime.cells import Cell, leaves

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
