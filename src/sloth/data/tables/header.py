"""Telling a header from a row of data, and from title lines above it."""

import re
from collections.abc import Sequence

from sloth.data.tables.names import is_familiar
from sloth.errors import SlothError, setting
from sloth.runtime.cells import looks_numeric

Sample = Sequence[Sequence[str]]  # a file's first rows as stripped text, without the empty ones

MAX_TITLE_ROWS = 10
STRONG_EVIDENCE = 2  # with this much evidence, a row is taken as the header without a note


def guess_has_header(name: str, first_row: list[str], body: Sample, notes: list[str]) -> bool:
    """Decide whether a table's first row names its columns, adding to `notes` if that is uncertain.

    Raises:
        SlothError: If the evidence is even.
    """
    evidence = header_evidence(first_row, body)
    shown = ", ".join(first_row)[:80]
    if evidence == 0 and len(first_row) > 1:
        raise SlothError(
            f"The first row of {name} ({shown!r}) could be column names or data. "
            f"Say which with {setting('header', True)} or {setting('header', False)}."
        )
    if evidence <= 0:
        notes.append(f"read the first row as data; if it names the columns, pass {setting('header', True)}")
    elif evidence < STRONG_EVIDENCE:
        notes.append(f"read {shown!r} as the header; if it is data, pass {setting('header', False)}")
    return evidence > 0


def header_evidence(first_row: Sequence[str], body: Sample) -> int:
    """Score how much a row looks like the header of the rows below it. Below zero, it looks like data."""
    numbers = [str(number) for number in range(len(first_row))]
    if len(first_row) > 1 and list(first_row) in (numbers, ["", *numbers[:-1]]):
        return STRONG_EVIDENCE  # this is what pandas writes for columns that have no names

    # A header may be repeated further down, and must not count as its own data.
    folded_first_row = [cell.casefold() for cell in first_row]
    body = [row for row in body if [cell.casefold() for cell in row] != folded_first_row]

    evidence = 0
    for index, cell in enumerate(first_row):
        if cell:
            values = [row[index] for row in body if index < len(row) and row[index]]
            evidence += _cell_evidence(cell, values)
    return evidence


def count_title_rows(rows: Sample) -> int:
    """Count the title rows above a header, which are told by filling fewer cells than the header does."""
    header_index = 0
    widest = 0
    for index, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        filled = len([cell for cell in row if cell])
        if all(row[1:]):
            filled = len(row)  # an index column often has no name, and that does not make a title
        if index > 0 and filled > widest and header_evidence(row, rows[index + 1 :]) >= STRONG_EVIDENCE:
            header_index = index
        widest = max(widest, filled)
    return header_index


def _cell_evidence(cell: str, values: list[str]) -> int:
    """Score how much one cell looks like the name of the column of values below it."""
    if looks_numeric(cell) or cell in values:
        return -2

    pattern = _mask_numbering(cell)
    same_pattern = [value for value in values if _mask_numbering(value) == pattern]
    if pattern != cell and len(same_pattern) > len(values) / 2:
        return -2  # query_1 above query_2

    if is_familiar(cell):
        could_be_an_id = not values and re.search(r"[-_]\d+$", cell)
        return 0 if could_be_an_id else 3
    if values and sum(map(looks_numeric, values)) > 0.8 * len(values):
        return 3

    word_count = len(cell.split())
    is_sentence = word_count > 4 or re.search(r"[.?!。？！]$", cell)
    if is_sentence or (not values and word_count > 1):
        return -1

    is_much_shorter = 2 * len(cell) * len(values) < sum(map(len, values))
    is_above_repeats = 0 < 3 * len(set(values)) <= len(values)
    is_word_above_phrases = word_count == 1 and sum(" " in value for value in values) > len(values) / 2
    if is_much_shorter or is_above_repeats or is_word_above_phrases:
        return 1
    return 0


def _mask_numbering(cell: str) -> str:
    return re.sub(r"\d+|(?<=[-_])[a-z]$", "#", cell)
