"""The fields inside objects, as columns of their own: `text` inside `data` is the column `data.text`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from sloth.tables.table import Cell, Row, Table, column_names

FLAT_FORMATS = ("csv", "spreadsheet", "fasttext", "folders")
SAMPLE_ROWS = 2000
MAX_DEPTH = 16
MAX_FIELDS = 1000  # in one column; with more, its keys are data, such as words and their counts


def with_nested_fields(table: Table) -> Table:
    """The objects stay too, so that the rows can be written back as they came."""
    if table.read_as.get("format") in FLAT_FORMATS:
        return table
    sample = islice(table.rows(), SAMPLE_ROWS)
    fields: dict[int, dict[str, Cell]] = {
        position: {} for row in sample for position, cell in enumerate(row) if isinstance(cell, dict)
    }
    if not fields:
        return table
    for row in table.rows():
        for position, found in fields.items():
            if len(found) <= MAX_FIELDS:
                found.update(leaves(table.columns[position], row[position]))
    names = {position: list(found) for position, found in sorted(fields.items()) if len(found) <= MAX_FIELDS}

    def rows() -> Iterator[Row]:
        for row in table.rows():
            inner = [(dict(leaves(table.columns[at], row[at])), own) for at, own in names.items()]
            yield [*row, *(found.get(name) for found, own in inner for name in own)]

    added = [name for own in names.values() for name in own]
    return replace(table, columns=column_names([*table.columns, *added]), rows=rows, nested=len(added))


def leaves(name: str, cell: Any, depth: int = 1) -> Iterator[tuple[str, Cell]]:
    """The dotted name and the value of each field of an object. Any other cell has none."""
    for key, value in cell.items() if isinstance(cell, Mapping) else ():
        if isinstance(value, Mapping) and depth < MAX_DEPTH:
            yield from leaves(f"{name}.{key}", value, depth + 1)
        else:
            yield f"{name}.{key}", value
