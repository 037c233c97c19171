"""Telling a title from a header from data, by the first rows of a CSV file or a sheet."""

import re
from collections.abc import Sequence

from sloth.tables.cells import looks_numeric
from sloth.tables.names import is_familiar

Lines = Sequence[Sequence[str]]  # rows of stripped text, none of them empty

MAX_TITLE_ROWS = 10
CERTAIN = 2  # how much evidence needs no comment


def header_evidence(first: Sequence[str], body: Lines) -> int:
    """Above zero if `first` names the columns of `body`, and below zero if it is one more row of it."""
    names = [cell.casefold() for cell in first]
    body = [row for row in body if [cell.casefold() for cell in row] != names]
    columns = [[row[i] for row in body if i < len(row) and row[i]] for i in range(len(first))]
    if len(first) > 1 and list(first) in (_counting(len(first)), ["", *_counting(len(first) - 1)]):
        return CERTAIN  # what pandas writes for columns that have no names
    return sum(_vote(cell, values) for cell, values in zip(first, columns, strict=True) if cell)


def _counting(count: int) -> list[str]:
    return [str(number) for number in range(count)]


def _vote(cell: str, values: list[str]) -> int:
    if looks_numeric(cell):
        return -2
    if cell in values:
        return -2
    if _shape(cell) != cell and 2 * sum(_shape(value) == _shape(cell) for value in values) > len(values):
        return -2  # query_1 above query_2
    if is_familiar(cell):
        return 0 if not values and re.search(r"[-_]\d+$", cell) else 3  # with nothing below, it may be an id
    if values and sum(map(looks_numeric, values)) > 0.8 * len(values):
        return 3
    words = len(cell.split())
    if words > 4 or re.search(r"[.?!。？！]$", cell) or (not values and words > 1):
        return -1
    is_much_shorter = 2 * len(cell) * len(values) < sum(map(len, values))
    is_odd_one_out = 0 < 3 * len(set(values)) <= len(values)
    is_lone_word = words == 1 and sum(" " in value for value in values) > len(values) / 2
    return int(is_much_shorter or is_odd_one_out or is_lone_word)


def _shape(cell: str) -> str:
    return re.sub(r"\d+|(?<=[-_])[a-z]$", "#", cell)


def count_title_rows(rows: Lines) -> int:
    """A title is whatever lies above a header and fills fewer cells than the header does."""
    start = widest = 0
    for position, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # An index column often has no name, which must not make the header look like a title.
        filled = len(row) if all(row[1:]) else sum(map(bool, row))
        if position and filled > widest and header_evidence(row, rows[position + 1 :]) >= CERTAIN:
            start = position
        widest = max(widest, filled)
    return start
