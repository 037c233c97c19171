"""Deciding from the training rows whether a column holds numbers or categories."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sloth.data.columns.roles import require_column
from sloth.data.tables import Cell, Row, Table, cell_text
from sloth.runtime.numbers import number_readings
from sloth.runtime.schema import NO_NUMBER, InputColumn
from sloth.runtime.task_spec import TaskSpec

NUMERIC_SHARE = 0.8  # of the filled cells. Above it, a cell that is no number is a mistake or a code
MOST_CODES = 64  # different values, which is as many categories as the trees tell apart
LEAST_LETTER_CODE_SHARE = 0.02  # of the filled cells. Fewer are more likely to be typing mistakes
DIGIT_CODE = re.compile(r"-?\d+(\.0)?")
LETTER_CODE = re.compile(r"(?=.*\d)[^\W_]+(-[^\W_]+)*")


def with_column_types(spec: TaskSpec, table: Table, rows: Sequence[Row]) -> TaskSpec:
    """Give a type to each of a task's categories and numbers that has none yet.

    Args:
        spec: The task, with its `table_fields` chosen.
        table: The training table.
        rows: Its rows.

    Returns:
        The task, with its `typed_fields` complete.
    """
    columns = {column.name: column for column in spec.typed_fields}
    for name in spec.table_fields:
        if name not in columns:
            position = require_column(table, name)
            columns[name] = infer_column(name, [row[position] for row in rows])
    return replace(spec, typed_fields=tuple(columns.values()))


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


def _are_codes(numbers: list[str], others: list[str]) -> bool:
    if not others or not all(map(DIGIT_CODE.fullmatch, numbers)):
        return False
    filled = len(numbers) + len(others)
    if len({*numbers, *others}) <= min(MOST_CODES, filled / 2):
        return True
    return all(map(LETTER_CODE.fullmatch, others)) and len(others) >= LEAST_LETTER_CODE_SHARE * filled
