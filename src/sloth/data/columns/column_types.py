"""Deciding from the training rows whether a column holds numbers or categories, and what they are like."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.columns.inputs import table_decimal_mark
from sloth.data.columns.roles import find_column, require_column
from sloth.data.tables import Cell, Row, Table, cell_text
from sloth.runtime.decimal_mark import DecimalMark
from sloth.runtime.numbers import POINT, number_readings, separator_of
from sloth.runtime.schema import NO_NUMBER, CellError, InputColumn
from sloth.runtime.task_spec import TaskSpec

NUMERIC_SHARE = 0.8  # of the filled cells. Above it, a cell that is no number is a mistake or a code
MOST_CODES = 64  # different values. Among more, a word is taken for a mistake unless it looks like a code
LEAST_LETTER_CODE_SHARE = 0.02  # of the filled cells. Fewer are more likely to be typing mistakes
DIGIT_CODE = re.compile(r"-?\d+(\.0)?")
LONG_CODE = re.compile(r"\d{5,}")  # such as a barcode or a postcode, of which others may have letters
THREE_DECIMALS = re.compile(r"[.,]\d{3}\D*$")
LETTER_CODE = re.compile(r"(?=.*\d)[^\W_]+(-[^\W_]+)*")


def with_column_types(spec: TaskSpec, table: Table, rows: Sequence[Row]) -> TaskSpec:
    """Give a type to each of a task's further columns that has none yet, and record what its cells are like.

    Args:
        spec: The task, with its `fields` chosen.
        table: The training table.
        rows: Its rows.

    Returns:
        The task, with its `typed_fields` complete.
    """
    known = {column.name for column in spec.typed_fields}
    # An updated model's text field may be absent, which reading the rows reports.
    text_fields = [name for name in spec.text_fields if find_column(table, name) is not None]
    new_names = [name for name in (*text_fields, *spec.table_fields) if name not in known]
    positions = {name: require_column(table, name) for name in new_names}
    cells = {name: [row[position] for row in rows] for name, position in positions.items()}
    columns = []
    for name in positions:
        if spec.reads_records and name in spec.text_fields:
            columns.append(_infer_record_column(name, cells[name]))
        elif name in spec.text_fields:
            columns.append(InputColumn(name, "context", "text"))
        else:
            columns.append(infer_column(name, cells[name]))

    numbers = {column.name: positions[column.name] for column in columns if column.type == "number"}
    decimal_mark = table_decimal_mark(table, numbers)
    described = [_described(column, cells[column.name], decimal_mark) for column in columns]
    return replace(spec, typed_fields=(*spec.typed_fields, *described))


def _described(column: InputColumn, cells: Sequence[Cell], decimal_mark: DecimalMark) -> InputColumn:
    """Record how often a column is empty, and whether its numbers have three decimals or thousands."""
    as_written = replace(column, percent="ignored")
    empty_count = 0
    three_decimals_mark = None
    has_thousands = False
    for cell in cells:
        try:
            value = as_written.read(cell, decimal_mark)
        except CellError:  # reading the rows reports it, with its row
            continue
        if value == "":
            empty_count += 1
        elif isinstance(value, float):
            has_thousands = has_thousands or abs(value) >= 1000
            three_decimals_mark = three_decimals_mark or _three_decimals_mark(cell, value)
    return replace(
        column,
        three_decimals_mark=three_decimals_mark,
        has_thousands=has_thousands,
        empty_share=empty_count / max(len(cells), 1),
    )


def _three_decimals_mark(cell: Cell, value: float) -> str | None:
    """Return the decimal mark of a number with three or more decimals, or None if it has fewer."""
    # The tolerance is for amounts in cents that were stored in 32 bits or added up.
    has_three_decimals = not math.isclose(value, round(value, 2), rel_tol=1e-6)
    if not isinstance(cell, str):
        return POINT if has_three_decimals else None

    separator = separator_of(cell)
    if separator is None:
        return None
    is_decimal_mark = number_readings(cell.strip()).get(separator) == value
    is_padded = THREE_DECIMALS.search(cell) is not None  # as 1.250 is
    if is_decimal_mark and (has_three_decimals or is_padded):
        return separator
    return None


def infer_column(name: str, cells: Sequence[Cell]) -> InputColumn:
    """Decide from a column's cells whether it holds numbers or categories.

    A column of amounts with a stray word stays a number column, so that reading it reports the word.

    Args:
        name: The column's name.
        cells: All its cells in the training data.

    Returns:
        A number column if nearly all its filled cells are numbers, unless they are codes that stand beside
        others such as `A1`. Otherwise a category column.
    """
    numbers = []
    others = []
    for text in map(cell_text, cells):
        if number_readings(text):
            numbers.append(text)
        elif text.casefold() not in NO_NUMBER:
            others.append(text)

    is_mostly_numbers = bool(numbers) and len(numbers) >= NUMERIC_SHARE * (len(numbers) + len(others))
    if not is_mostly_numbers or _are_codes(numbers, others):
        return InputColumn(name, type="category")
    if any("%" in text for text in numbers):
        return InputColumn(name, type="number", percent="share")
    return InputColumn(name, type="number")


def _infer_record_column(name: str, cells: Sequence[Cell]) -> InputColumn:
    """Read a record's column as numbers if it holds nothing but amounts, and otherwise as words or codes."""
    texts = {text for text in map(cell_text, cells) if text.casefold() not in NO_NUMBER}
    are_amounts = all(number_readings(text) and "%" not in text for text in texts)
    if texts and are_amounts and not all(map(LONG_CODE.fullmatch, texts)):
        return InputColumn(name, "context", "number")
    return InputColumn(name, "context", "category")  # in which pandas' 52104.0 is the code 52104


def _are_codes(numbers: list[str], others: list[str]) -> bool:
    if not others or not all(map(DIGIT_CODE.fullmatch, numbers)):
        return False
    filled = len(numbers) + len(others)
    if len({*numbers, *others}) <= min(MOST_CODES, filled / 2):
        return True
    return all(map(LETTER_CODE.fullmatch, others)) and len(others) >= LEAST_LETTER_CODE_SHARE * filled
