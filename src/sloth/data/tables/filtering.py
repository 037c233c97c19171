"""Keeping only the rows that have certain values, as `--where` and `dataset.where` ask."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress

from sloth.data.tables.names import name_key
from sloth.data.tables.table import ReadOptions, Row, Table, count_of
from sloth.errors import SlothError, suggest
from sloth.runtime.cells import Cell, cell_text, is_sequence

WHOLE_NUMBER = re.compile(r"(-?\d+)\.0+")
SHOWN_VALUES = 10


def parse_conditions(conditions: Sequence[str]) -> dict[str, list[str]]:
    """Parse the values of `--where`.

    Args:
        conditions: Strings of the form `COLUMN=VALUE`.

    Returns:
        The accepted values of each column.

    Raises:
        SlothError: If a condition has another form.
    """
    values_by_column: dict[str, list[str]] = {}
    for condition in conditions:
        column, equals, value = condition.partition("=")
        if not (column and equals) or column.endswith(("!", "<", ">")):
            raise SlothError(
                f"--where takes COLUMN=VALUE, such as status=approved, not {condition!r}. "
                "Repeat it to keep several values."
            )
        values_by_column.setdefault(column, []).append(value)
    return values_by_column


def find_filtered_column(table: Table, name: str) -> int | None:
    """Find the column that a condition names: exactly, in another spelling, or by its position from 1."""
    if name in table.columns:
        return table.columns.index(name)
    for position, column in enumerate(table.columns):
        if name_key(column) == name_key(name):
            return position
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    return None


def filter_rows(table: Table, options: ReadOptions) -> Table:
    """Keep the rows that have one of the accepted values in every column of `options.where`.

    Args:
        table: The whole table.
        options: The options that it was read with.

    Returns:
        A table of those rows. It cannot be written back over its file, which would lose the others.

    Raises:
        SlothError: If a column is missing, or no row is left.
    """
    accepted: dict[int, set[str]] = {}
    for name, values in (options.where or {}).items():
        position = find_filtered_column(table, name)
        if position is not None:
            accepted[position] = set(_comparable_values(values))
        elif options.needs_where:
            raise SlothError(
                f"{table.name} has no column {name!r} to select rows by. {suggest(name, table.columns)}"
            )
        else:
            table.note(f"left no rows out by {name}, since it has no such column")
    if not accepted:
        return table

    def is_kept(row: Row) -> bool:
        return all(_matches(table, position, row[position], values) for position, values in accepted.items())

    def rows() -> Iterator[Row]:
        return filter(is_kept, table.rows())

    def records() -> Iterator[Mapping[str, Cell]]:
        all_records = table.records() if table.records else ()
        return compress(all_records, map(is_kept, table.rows()))

    counts = Counter(map(is_kept, table.rows()))
    if not counts[True]:
        raise _no_rows_error(table, accepted)
    columns = " and ".join(table.columns[position] for position in accepted)
    table.note(f"kept {counts[True]:,} of {count_of(counts.total(), 'row')}, selected by {columns}")
    return replace(table, rows=rows, records=table.records and records, original=None)


def _matches(table: Table, position: int, cell: Cell, accepted: set[str]) -> bool:
    """Return whether a cell has an accepted value. A class number may be given by its name too."""
    values = _comparable_values(cell)
    class_names = table.class_names.get(table.columns[position], ())
    if isinstance(cell, int) and 0 <= cell < len(class_names):
        values += _comparable_values(class_names[cell])
    return not accepted.isdisjoint(values)


def _comparable_values(cell: Cell) -> list[str]:
    """Spell a cell's value, or each of a list's, so that case and a trailing `.0` make no difference."""
    items = list(cell) if is_sequence(cell) else [cell]
    values = []
    for item in items:
        text = cell_text(item).casefold()
        number = WHOLE_NUMBER.fullmatch(text)
        values.append(number[1] if number else text)
    return values


def _no_rows_error(table: Table, accepted: Mapping[int, set[str]]) -> SlothError:
    descriptions = []
    for position in accepted:
        counts = Counter(cell_text(row[position]) for row in table.rows())
        values = ", ".join(repr(value[:40]) for value, _ in counts.most_common(SHOWN_VALUES))
        descriptions.append(f"The commonest values of {table.columns[position]} are {values}.")
    return SlothError(f"No row of {table.name} has the values to select. {' '.join(descriptions)}")
