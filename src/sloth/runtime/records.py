"""Rows that come as objects, such as dicts and lines of JSON, each of which may lack some keys."""

import difflib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from .cells import Cell, leaves, without_surrogates
from .errors import SlothError
from .names import find_name, name_key
from .schema import InputColumn, Schema

Records = Callable[[], Iterable[Mapping[Any, Cell]]]  # iterates over the rows from the start

LOOK_ALIKE_SIMILARITY = 0.75  # as `difflib` measures it; `plna` and `plan` have this much
EMPTY_SHARE_MARGIN = 1.25  # a key may be absent this many times as often as it was empty in training
CHANCE_DEVIATIONS = 3


def with_nested_fields(record: Mapping[Any, Cell]) -> dict[str, Cell]:
    """Add the fields of a row's nested objects under dotted names, such as `data.text`.

    Args:
        record: The row.

    Returns:
        Its cells, under the names that a table's columns would have.
    """
    cells = {without_surrogates(str(key)).strip(): cell for key, cell in record.items()}
    nested = {name: leaf for key, cell in cells.items() for name, leaf in leaves(key, cell)}
    return nested | cells


def match_records(
    records: Sequence[Mapping[Any, Cell]], schema: Schema, source: str
) -> list[dict[str, Cell]]:
    """Pick a model's columns from each row, whatever the case, spacing and punctuation of its keys.

    Args:
        records: The rows.
        schema: The columns that the model reads.
        source: What messages call the rows, such as "the request".

    Returns:
        Each row's cell for every column of the schema. That of a key which may be left out is None.

    Raises:
        SlothError: If a row lacks a key that it may not leave out.
    """
    renamed = []
    for record in records:
        cells = with_nested_fields(record)
        keys = list(cells)
        for name in schema.names:
            position = find_name(name, keys)
            if position is not None and keys[position] not in schema.names:
                cells[name] = cells[keys[position]]
        renamed.append(cells)
    check_keys(lambda: renamed, {column.name: column for column in schema.columns}, source)
    return [{name: cells.get(name) for name in schema.names} for cells in renamed]


def check_keys(records: Records, columns: Mapping[str, InputColumn], source: str) -> None:
    """Refuse rows that lack a key which the model reads, unless it plainly stands for an empty cell.

    It does if the column was empty about as often in training, and no similar key is there in its place.

    Args:
        records: The rows.
        columns: The columns that the model reads, by the key that the rows have for each.
        source: What messages call the rows, such as a file's path.

    Raises:
        SlothError: If a row lacks a key that it may not leave out.
    """
    has_filled_rows = any(records())
    row_count = 0
    absent_counts: Counter[str] = Counter()
    first_rows: dict[str, int] = {}
    for record in records():
        row_count += 1
        is_blank_line = has_filled_rows and not record  # it is kept as an empty row, as in any file
        if is_blank_line or columns.keys() <= record.keys():
            continue
        cells = with_nested_fields(record)
        for key in columns:
            if key not in cells:
                absent_counts[key] += 1
                first_rows.setdefault(key, row_count)

    for key, absent_count in absent_counts.items():
        look_alike = _find_look_alike(records, key, columns)
        if look_alike is not None:
            number, other_key = look_alike
            raise SlothError(
                f"Row {number:,} of {source} has no {key}, which the model reads, but it has {other_key}. "
                "Rename that key, or add the missing one with null (None in Python)."
            )
        if not _is_usually_empty(columns[key], absent_count, row_count):
            raise SlothError(
                f"Row {first_rows[key]:,} of {source} has no {key} ({absent_count:,} of {row_count:,} rows "
                f"lack it). The model reads: {', '.join(columns)}. "
                "Add the key, with null (None in Python) for a value that is unknown."
            )


def _is_usually_empty(column: InputColumn, absent_count: int, row_count: int) -> bool:
    """Tell whether the training rows left a column empty about as often as these rows lack it."""
    if column.role == "text" or absent_count == row_count or column.empty_share == 0:
        return False
    if column.empty_share is None:  # the model kept no record, and its training rows may have been sparse
        return True
    expected = EMPTY_SHARE_MARGIN * column.empty_share * row_count
    return absent_count <= math.ceil(expected + CHANCE_DEVIATIONS * math.sqrt(expected))


def _find_look_alike(records: Records, key: str, read_keys: Iterable[str]) -> tuple[int, str] | None:
    """Find a similar key that occurs only in rows without `key`, and the number of its first row."""
    first_rows: dict[str, int] = {}
    unrelated = set(read_keys)
    for number, record in enumerate(records(), 1):
        cells = with_nested_fields(record)
        if key in cells:
            unrelated.update(cells)
        else:
            for other_key in cells:
                first_rows.setdefault(other_key, number)

    candidates = {name_key(other_key): other_key for other_key in first_rows if other_key not in unrelated}
    matches = difflib.get_close_matches(name_key(key), candidates, n=1, cutoff=LOOK_ALIKE_SIMILARITY)
    if not matches:
        return None
    other_key = candidates[matches[0]]
    return first_rows[other_key], other_key
