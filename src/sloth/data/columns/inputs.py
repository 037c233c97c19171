"""Turning the rows of a table into a model's inputs, through the model's schema."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from sloth.data.columns.roles import find_column
from sloth.data.tables import Row, Table
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.numbers import COMMA, POINT, DecimalMark, has_comma, number_readings
from sloth.runtime.rows import Texts, cells_of
from sloth.runtime.schema import CellError
from sloth.runtime.task_spec import TaskSpec

FEWEST_SUMMED_ROWS = 5  # of fewer, the last one may be their sum by chance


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
        rows: The table's rows, if they are in memory already.

    Yields:
        Each row's texts, which carry the values of its other columns.

    Raises:
        SlothError: If the table lacks a column, or a filled cell cannot be read.
    """
    if not table.has_header and len(table.columns) == len(text_positions):
        spec = spec.without_fields()
    positions = _field_positions(table, text_positions, spec)
    # The texts may come from columns of other names, and a task's own two names need not differ.
    text_names = tuple(table.columns[position] for position in text_positions)
    positions.update(zip(text_names, text_positions, strict=True))
    schema = replace(spec, text_columns=text_names).schema

    number_positions = [positions[column.name] for column in schema.columns if column.type == "number"]
    decimal_mark = TableDecimalMark(table, number_positions)
    if rows is None:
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


class TableDecimalMark(DecimalMark):
    """The decimal mark of a table, which a file's unambiguous numbers can show.

    Rows in memory may come from anywhere, so their neighbours can raise a doubt but never settle one.

    Args:
        table: The table.
        number_positions: Where it has the columns that are read as numbers.
    """

    def __init__(self, table: Table, number_positions: Sequence[int]) -> None:
        super().__init__(table.decimal_mark)
        self._table = table
        self._number_positions = number_positions
        self._is_noted = False

    def settle(self, text: str) -> str | None:
        """Choose the decimal mark for a number such as `11.025`, from the rest of the table.

        It is called only where the user has named no mark.

        Args:
            text: A number such as `11.025` or `11,025`.

        Returns:
            The decimal mark, or None if the user must be asked.
        """
        read_as = self._table.read_as
        # Spreadsheets separate with semicolons where a point marks thousands.
        if not has_comma(text) and read_as.get("separator") != "semicolon":
            if COMMA in self._marks_in_use:
                return None
            return POINT

        is_file = read_as.get("format") not in (None, "dataframe")
        if not is_file or len(self._marks_in_use) != 1:
            return None
        ((mark, example),) = self._marks_in_use.items()
        if not self._is_noted:
            self._is_noted = True
            value = number_readings(text)[mark]
            self._table.doubt(f"read {text} as {value:.15g}, since {example} shows the file's decimal mark")
        return mark

    @cached_property
    def _marks_in_use(self) -> dict[str, str]:
        """Each decimal mark that some number needs, with the first such number."""
        marks: dict[str, str] = {}
        for row in self._table.rows():
            for position in self._number_positions:
                cell = row[position]
                if not isinstance(cell, str):
                    continue
                readings = number_readings(cell.strip())
                if len(readings) == 1:
                    marks.setdefault(next(iter(readings)), cell.strip())
        return marks
