"""Reading the rows that a caller gives an exported model: lists, dicts and any library's tables."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from .cells import Cell, cell_text, is_sequence
from .decimal_mark import DecimalMark
from .errors import SlothError
from .names import name_key
from .numbers import COMMA, POINT
from .records import match_records
from .rows import Texts
from .schema import CellError, Schema

DECIMAL_MARKS = {None: None, "point": POINT, "comma": COMMA}

log = logging.getLogger(__name__)


def read_rows(given: Any, schema: Schema, decimal: str | None = None) -> list[Texts]:
    """Read rows through a model's schema.

    Args:
        given: A list of texts, of pairs or of dicts; a dict of columns; a table of pandas, Polars or Arrow;
            or one row, as a dict or a Series. Beside a bare text, the other columns count as empty.
        schema: The columns that the model reads.
        decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

    Returns:
        Each row's texts, which carry the values of its other columns.

    Raises:
        SlothError: If `given` has none of these forms, a column is absent, or a filled cell cannot be read.
    """
    if decimal not in DECIMAL_MARKS:
        raise SlothError(f"The decimal mark is point or comma, not {decimal!r}.")
    items = list(_items(given, schema))
    # Beside a bare text, every other column is empty. Its own cell is read below.
    empty_row = dict.fromkeys(schema.names)
    records = [dict(item) if hasattr(item, "keys") else empty_row for item in items]
    matched = match_records(records, schema, "the input")
    number_names = [column.name for column in schema.columns if column.type == "number"]

    def number_cells() -> Iterable[dict[str, Cell]]:
        return ({name: cells[name] for name in number_names} for cells in matched)

    decimal_mark = DecimalMark(DECIMAL_MARKS[decimal], number_cells, note=log.info)

    rows = []
    for number, (item, cells) in enumerate(zip(items, matched, strict=True), 1):
        try:
            if hasattr(item, "keys"):
                rows.append(schema.read(cells, decimal_mark))
            else:
                rows.append(_bare_texts(item, schema))
        except SlothError as error:
            message = f"Row {number:,}: {error}"
            if isinstance(error, CellError) and error.needs_decimal_mark:
                message += ' Name the mark with decimal="point" or decimal="comma".'
            raise SlothError(message) from None
    return rows


def _items(given: Any, schema: Schema) -> Iterable[Any]:
    """Split the input into one text, pair or mapping for each row."""
    if hasattr(given, "to_pylist"):  # Arrow
        return given.to_pylist()
    if hasattr(given, "to_dicts"):  # Polars
        return given.to_dicts()
    if hasattr(given, "itertuples"):  # pandas
        return given.to_dict("records")

    if isinstance(given, Mapping):
        if not (given and all(map(is_sequence, given.values()))):
            return [given]
        columns = [list(column) for column in given.values()]
        if len({len(column) for column in columns}) > 1:
            raise SlothError("The columns differ in length. Give each of them one cell for each row.")
        return [dict(zip(given, cells, strict=True)) for cells in zip(*columns, strict=True)]

    if not is_sequence(given):
        raise SlothError(
            f"This model takes a list of rows, a table, or one row with the keys {', '.join(schema.names)}; "
            f"not {given!r:.60}."
        )
    if _is_series_of_one_row(given, schema):
        return [given]
    return given


def _is_series_of_one_row(given: Any, schema: Schema) -> bool:
    """Return whether a pandas Series is one row of a table, and not one column."""
    # pandas names a column's Series after the column, and indexes a row's Series by the columns.
    known = set(map(name_key, schema.names))
    if not hasattr(given, "keys") or name_key(str(getattr(given, "name", ""))) in known:
        return False
    return not known.isdisjoint(name_key(str(key)) for key in given.keys())  # noqa: SIM118  (a Series)


def _bare_texts(item: Any, schema: Schema) -> Texts:
    cells = [item]
    if is_sequence(item):
        cells = list(item)
    text_names = [column.name for column in schema.columns if column.role == "text"]
    if len(cells) != len(text_names):
        raise SlothError(
            f"The model reads {' and '.join(text_names)}, so it cannot read {item!r:.60}. "
            "Give one text for each of these, or a dict."
        )
    return tuple(map(cell_text, cells))
