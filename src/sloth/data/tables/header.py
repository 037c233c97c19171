"""Telling a header from a row of data, and from title lines above it."""

import re
from collections.abc import Sequence

from sloth.data.tables.names import is_familiar, name_key
from sloth.errors import SlothError, setting
from sloth.runtime.cells import looks_numeric

Sample = Sequence[Sequence[str]]  # a file's first rows as stripped text, without the empty ones

MAX_TITLE_ROWS = 10
STRONG_EVIDENCE = 2  # with this much evidence, a row is taken as the header without a note
MAX_EXTRA_HEADER_ROWS = 3
MIN_BODY_ROWS = 4  # that it takes to see what a column holds
DATE = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}")
QUESTION = re.compile(r"[?？]\W{0,3}$")
NO_VALUE = {"", "-", "?", "na", "n/a", "#n/a", "nan", "none", "null", "unknown"}


def guess_has_header(
    name: str, first_row: list[str], body: Sample, notes: list[str], is_literal: bool = False
) -> bool:
    """Decide whether a table's first row names its columns, adding to `notes` if that is uncertain.

    Raises:
        SlothError: If the evidence is even.
    """
    evidence = header_evidence(first_row, body)
    if not is_literal:
        evidence += _form_evidence(first_row, body)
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


def count_extra_header_rows(header: Sequence[str], rows: Sample) -> int:
    """Count the rows below a header that still describe the columns, as a survey's questions and ids do.

    Args:
        header: The column names.
        rows: The rows below them.

    Returns:
        How many of the first rows are no data.
    """
    body = rows[MAX_EXTRA_HEADER_ROWS:]
    if len(header) < 2 or len(body) < MIN_BODY_ROWS:
        return 0
    columns = [_column(body, index) for index in range(len(header))]
    count = 0
    for row in rows[:MAX_EXTRA_HEADER_ROWS]:
        is_repeat = [cell.casefold() for cell in row] == [name.casefold() for name in header]
        if is_repeat or not _describes_columns(row, header, columns):
            break
        count += 1
    return count


def lacks_name_for_row_names(rows: Sample) -> bool:
    """Return whether the first row is a header without a cell above the row numbers, as R writes one."""
    header, *body = rows
    if len(body) < 2 or any(len(row) != len(header) + 1 for row in body) or not any(row[-1] for row in body):
        return False
    row_names = {row[0] for row in body}
    are_codes = all(re.search(r"\d", name) and " " not in name for name in row_names)
    if len(row_names) < len(body) or not are_codes:
        return False
    return header_evidence(["", *header], body) >= STRONG_EVIDENCE


def _describes_columns(row: Sequence[str], header: Sequence[str], columns: Sample) -> bool:
    """Return whether a row differs from the data in several columns, and resembles it in none."""
    evidence = 0.0
    for cell, name, values in zip(row, header, columns, strict=False):
        filled = [value for value in values if value]
        is_typed = bool(filled) and all(map(_is_number_or_date, filled))
        is_word_above_numbers = is_typed and not re.search(r"\d", cell)
        if cell.casefold() in NO_VALUE:
            if is_typed and len(filled) == len(values) and not cell:
                evidence += 0.75
        elif cell in filled or (is_typed and _is_number_or_date(cell)):
            return False
        elif _is_question_above_answers(cell, filled):
            evidence += 2
        elif (
            is_word_above_numbers or name_key(cell) == name_key(name) or _is_object_above_texts(cell, filled)
        ):
            evidence += 1
        elif _are_categories(filled):
            evidence += 0.5
    return evidence >= STRONG_EVIDENCE


def _form_evidence(first_row: Sequence[str], body: Sample) -> int:
    """Score the signs of a form's header: a word above dates, or a question above a few fixed answers."""
    evidence = 0
    for index, cell in enumerate(first_row):
        values = [value for value in _column(body, index) if value]
        if cell.casefold() in NO_VALUE or len(values) < MIN_BODY_ROWS or cell in values:
            continue
        is_word_above_dates = all(map(DATE.match, values)) and not re.search(r"\d", cell)
        if is_word_above_dates or (len(first_row) > 1 and _is_question_above_answers(cell, values)):
            evidence += 3
    return evidence


def _column(rows: Sample, index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row)]


def _is_number_or_date(cell: str) -> bool:
    return looks_numeric(cell) or DATE.match(cell) is not None


def _are_categories(values: Sequence[str]) -> bool:
    return 0 < 3 * len(set(values)) <= len(values)


def _is_question_above_answers(cell: str, values: Sequence[str]) -> bool:
    if not QUESTION.search(cell) or any(map(QUESTION.search, values)):
        return False
    are_short = all(len(value.split()) <= 3 for value in values)
    return len(cell.split()) > 1 and are_short and _are_categories(values)


def _is_object_above_texts(cell: str, values: Sequence[str]) -> bool:
    return cell.startswith('{"') and not any(value.startswith("{") for value in values)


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
    is_above_repeats = _are_categories(values)
    is_word_above_phrases = word_count == 1 and sum(" " in value for value in values) > len(values) / 2
    if is_much_shorter or is_above_repeats or is_word_above_phrases:
        return 1
    return 0


def _mask_numbering(cell: str) -> str:
    return re.sub(r"\d+|(?<=[-_])[a-z]$", "#", cell)
