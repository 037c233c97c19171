"""Turning the rows of a table into a model's inputs, through the model's schema."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from sloth.data.columns.roles import find_column
from sloth.data.tables import Cell, Row, Table
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.decimal_mark import DecimalMark
from sloth.runtime.records import check_keys
from sloth.runtime.rows import Texts, cells_of
from sloth.runtime.schema import CellError
from sloth.runtime.task_spec import TaskSpec

FEWEST_SUMMED_ROWS = 5  # of fewer, the last one may be their sum by chance
MADE_UP_NAME = re.compile(r"column\d+")


def read_inputs(
    table: Table, text_positions: Sequence[int], spec: TaskSpec, rows: Iterable[Row] | None = None
) -> Iterator[Texts]:
    """Read a table's rows as a task's inputs.

    A table that has no header and nothing but the texts is a list of bare texts, whose other cells count
    as empty. Any other table needs every column of the schema.

    Args:
        table: The table.
        text_positions: Where it has the task's text, or its pair of texts.
        spec: The task.
        rows: The table's rows, if they are in memory already. Their keys are then not checked.

    Yields:
        Each row's texts, which carry the values of its other columns.

    Raises:
        SlothError: If the table lacks a column, a row lacks a key, or a filled cell cannot be read.
    """
    if is_list_of_texts(table, text_positions):
        spec = spec.without_fields()
    positions = _field_positions(table, text_positions, spec)
    # The texts may come from columns of other names, and a task's own two names need not differ.
    text_names = tuple(table.columns[position] for position in text_positions)
    positions.update(zip(text_names, text_positions, strict=True))
    schema = replace(spec, text_columns=text_names).schema

    number_positions = {
        column.name: positions[column.name] for column in schema.columns if column.type == "number"
    }
    decimal_mark = table_decimal_mark(table, number_positions)
    if rows is None:
        check_row_keys(table, text_positions, spec)
        rows = table.rows()
    totals = _Totals()
    for number, row in enumerate(rows, 1):
        try:
            texts = schema.read({name: row[position] for name, position in positions.items()}, decimal_mark)
        except CellError as error:
            message = f"Row {number:,} of {table.name}: {error}"
            if error.needs_decimal_mark:
                message += (
                    f" Name the mark with {setting('decimal', 'point')} or {setting('decimal', 'comma')}."
                )
            raise SlothError(message) from None
        totals.add(texts)
        yield texts

    summed = totals.summed_column()
    if summed is not None and table.read_as:
        table.doubt(f"its last row looks like a total, since its {summed} is the sum of the others")


def is_list_of_texts(table: Table, text_positions: Sequence[int]) -> bool:
    """Tell whether a table has no header and nothing but the texts, so that no other column is read."""
    return not table.has_header and len(table.columns) == len(text_positions)


def check_row_keys(table: Table, text_positions: Sequence[int], spec: TaskSpec) -> None:
    """Refuse a table of objects, such as JSON Lines, in which rows lack a key that a model reads.

    Args:
        table: The table. One whose rows are not objects always passes.
        text_positions: Where it has the task's text, or its pair of texts.
        spec: The task.

    Raises:
        SlothError: If a row lacks a key that it may not leave out.
    """
    if table.records is None:
        return
    positions = [*text_positions, *(find_column(table, name) for name in spec.fields)]
    columns = {}
    for position, column in zip(positions, spec.schema.columns, strict=True):
        # A blank key has a made-up name, which no row has.
        if position is not None and not MADE_UP_NAME.fullmatch(table.columns[position]):
            columns[table.columns[position]] = column
    check_keys(table.records, columns, table.name)


def table_decimal_mark(table: Table, number_positions: Mapping[str, int]) -> DecimalMark:
    """Prepare to settle a table's ambiguous numbers, such as `11.025`, from its other cells.

    Args:
        table: The table.
        number_positions: Where it has each column that is read as numbers, by the model's name for it.

    Returns:
        The table's decimal mark, which reads the rows only if a number is ambiguous.
    """

    def number_cells() -> Iterator[dict[str, Cell]]:
        for row in table.rows():
            yield {name: row[position] for name, position in number_positions.items()}

    has_semicolons = table.read_as.get("separator") == "semicolon"
    return DecimalMark(table.decimal_mark, number_cells, has_semicolons, note=table.doubt)


class _Totals:
    """The running sum of each number column, for noticing a spreadsheet's closing row of totals."""

    def __init__(self) -> None:
        self._filled: defaultdict[str, int] = defaultdict(int)  # cells that are not zero
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._last: Texts = ()

    def add(self, row: Texts) -> None:
        for name, value in cells_of(self._last).items():
            if isinstance(value, float) and value != 0:
                self._filled[name] += 1
                self._sums[name] += value
        self._last = row

    def summed_column(self) -> str | None:
        for name, value in cells_of(self._last).items():
            has_enough_rows = self._filled[name] >= FEWEST_SUMMED_ROWS
            if has_enough_rows and value != 0 and math.isclose(float(value), self._sums[name], rel_tol=1e-6):
                return name
        return None


def _field_positions(table: Table, text_positions: Sequence[int], spec: TaskSpec) -> dict[str, int]:
    positions = {}
    for name in spec.fields:
        position = find_column(table, name)
        if position is None:
            continue
        if position in text_positions:
            raise SlothError(
                f"The model reads {name} beside its text, so that column of {table.name} cannot be the "
                f"text. Add the column {spec.text_columns[0]}, or name another with {setting('text', ['A'])}."
            )
        positions[name] = position

    absent = [name for name in spec.fields if name not in positions]
    if absent:
        used = {*text_positions, *positions.values()}
        unused = [name for position, name in enumerate(table.columns) if position not in used]
        hint = suggest(absent[0], unused)
        if not hint.startswith("Did you mean"):
            hint = f"It has: {', '.join(table.columns):.500}."
        raise SlothError(
            f"The model reads {' and '.join(absent)}, which {table.name} lacks. {hint} "
            "Add or rename the column. Its cells may be empty where the value is unknown."
        )
    return positions
