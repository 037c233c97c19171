"""The columns that a model reads, and how their cells become its inputs."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from numbers import Real
from typing import Literal

from .cells import Cell, cell_text
from .decimal_mark import DecimalMark, TrainedNumbers
from .errors import SlothError
from .numbers import POINT, is_ambiguous, number_readings
from .rows import RowWithFeatures, Texts, Value, cells_of

# How R, pandas, databases, spreadsheets and people write that there is no number.
NO_NUMBER = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-", "–", "—", "?"})
WHOLE_WITH_ZEROS = re.compile(r"(-?\d+)[.,]00?")
UNDECLARED = DecimalMark()
DECIMAL_POINT = DecimalMark(POINT)


class CellError(SlothError):
    """A filled cell that its column cannot read. A caller that knows the row adds it to the message.

    Args:
        column: The column's name.
        cell: The cell as it was written.
        problem: The rest of a sentence about the cell, and the fix.
        needs_decimal_mark: Whether naming the decimal mark, or another one, would settle it.
    """

    def __init__(self, column: str, cell: str, problem: str, needs_decimal_mark: bool = False) -> None:
        super().__init__(column, cell, problem, needs_decimal_mark)
        self.column = column
        self.cell = cell
        self.problem = problem
        self.needs_decimal_mark = needs_decimal_mark

    def __str__(self) -> str:
        return f"{self.cell!r:.60} in the column {self.column} {self.problem}"


@dataclass(frozen=True)
class InputColumn:
    """One column that a model reads.

    Attributes:
        name: Its name in the training data.
        role: `text` for the text or either text of a pair, `context` for a further text that the encoder
            reads before the first one, and `feature` for a column that the trees read.
        type: What its cells are parsed into.
        percent: What a percent sign does to a number. In a column that was trained on percentages, `13%`
            is the `share` 0.13. In any other it is `refused`, as it might mean 13 or 0.13. Models of
            format 3 learnt with the sign `ignored`.
        three_decimals_mark: The decimal mark of its training numbers that had three or more decimals, or
            None if none had. With `has_thousands`, it is the evidence on a number such as `1.250`.
        has_thousands: Whether any of its training numbers reached 1,000.
        empty_share: The share of its training cells that were empty, or None if the model kept no record.
    """

    name: str
    role: Literal["text", "context", "feature"] = "feature"
    type: Literal["text", "category", "number"] = "category"
    percent: Literal["refused", "share", "ignored"] = "refused"
    # These describe the training cells. Two columns that differ only in them give the same values.
    three_decimals_mark: str | None = field(default=POINT, compare=False)
    has_thousands: bool = field(default=True, compare=False)
    empty_share: float | None = field(default=None, compare=False)

    def read(self, cell: Cell, decimal_mark: DecimalMark = UNDECLARED) -> Value:
        """Parse one cell.

        Args:
            cell: A text from a file, or a value of any type from Python, JSON, Parquet or a spreadsheet.
            decimal_mark: That of the cell's file or request.

        Returns:
            A float for a number, and otherwise a text. An empty cell gives the empty text.

        Raises:
            CellError: If a filled cell of a number column is no number, or is ambiguous.
        """
        text = cell_text(cell)
        if self.type == "text":
            return text
        if self.type == "category":
            return _category(text)
        if text.casefold() in NO_NUMBER:
            return ""
        if isinstance(cell, float) and math.isfinite(cell):
            return self._scaled(text, float(cell))
        if isinstance(cell, Real | Decimal):  # a number already, which Python spells with a point
            decimal_mark = DECIMAL_POINT
        return self._scaled(text, self._written_number(text, decimal_mark))

    def _written_number(self, text: str, decimal_mark: DecimalMark) -> float:
        readings = number_readings(text)
        if not readings:
            raise CellError(self.name, text, "is not a number. Correct it, or leave the cell empty.")
        mark = decimal_mark.declared
        if mark is None and not is_ambiguous(readings):
            return next(iter(readings.values()))
        if mark is None:
            trained = TrainedNumbers(self.three_decimals_mark, self.has_thousands)
            mark = decimal_mark.settle(text, self.name, trained)
        if mark is None:
            low, high = sorted(readings.values(), key=abs)
            problem = f"could be {low:.15g} or {high:.15g}, depending on the decimal mark."
            raise CellError(self.name, text, problem, needs_decimal_mark=True)
        if mark not in readings:
            problem = f"is no number with {mark!r} as its decimal mark. Write all numbers in one way."
            raise CellError(self.name, text, problem, needs_decimal_mark=True)
        return readings[mark]

    def _scaled(self, text: str, number: float) -> float:
        if "%" in text and self.percent == "refused":
            problem = (
                "is a percentage, and the column's numbers in the training data are not. "
                "Write it as they are written, without the sign."
            )
            raise CellError(self.name, text, problem)
        if "%" in text and self.percent == "share":
            return float(Decimal(repr(number)) / 100)  # exactly the float that 0.13 gives
        if self.percent == "share" and abs(number) > 1:
            problem = f"has no percent sign, in a column of percentages. Write {text}% or {100 * number:g}%."
            raise CellError(self.name, text, problem)
        return number


@dataclass(frozen=True)
class Schema:
    """The columns that a model reads. Every route turns its rows into the model's inputs through `read`.

    Attributes:
        columns: The texts in the order in which the model reads them, and then the other columns.

    Example:
        >>> schema = Schema((InputColumn("body", "text", "text"), InputColumn("amount", type="number")))
        >>> row = schema.read({"body": "Where is my parcel?", "amount": "1.234,50 EUR"})
        >>> row, row.cells
        (('Where is my parcel?',), {'amount': 1234.5})
    """

    columns: tuple[InputColumn, ...]

    @property
    def names(self) -> list[str]:
        """The names of all its columns."""
        return [column.name for column in self.columns]

    def read(self, cells: Mapping[str, Cell], decimal_mark: DecimalMark = UNDECLARED) -> Texts:
        """Turn one row into the model's input.

        Args:
            cells: A cell for each column, under the column's exact name. Other keys are ignored.
            decimal_mark: That of the row's file or request.

        Returns:
            The row's texts, which carry the values of its other filled cells.

        Raises:
            SlothError: If a column is absent.
            CellError: If a filled cell cannot be read.
        """
        texts = []
        values = {}
        for column in self.columns:
            if column.name not in cells:
                raise SlothError(f"The row has no {column.name}. The model reads: {', '.join(self.names)}.")
            if column.role == "text":
                texts.append(cell_text(cells[column.name]))
            else:
                values[column.name] = column.read(cells[column.name], decimal_mark)
        return RowWithFeatures.of(texts, values)

    def values(self, rows: Sequence[Texts], name: str) -> list[Value]:
        """Give one column of rows that have been read already.

        Args:
            rows: Results of `read`. Those of another model's schema, such as a student's rows that its
                teacher labels, are converted where the column's type differs.
            name: The column's name.

        Returns:
            Each row's value, or the empty text if it has none.
        """
        column = self.columns[self.names.index(name)]
        values = []
        for row in rows:
            value = cells_of(row).get(name, "")
            if value != "" and isinstance(value, float) != (column.type == "number"):
                value = column.read(value)
            values.append(value)
        return values


def merge_columns(columns: Iterable[InputColumn]) -> tuple[InputColumn, ...]:
    """Combine the columns of several models, so that a row is read once for all of them.

    Args:
        columns: Those of every model, in which a name may repeat.

    Returns:
        One column for each name.

    Raises:
        SlothError: If two models parse a column in ways that do not go together.
    """
    merged: dict[tuple[str, str], InputColumn] = {}
    for column in columns:
        known = merged.setdefault((column.name, column.role), column)
        if known != column and (known.type != column.type or "share" in (known.percent, column.percent)):
            raise SlothError(
                f"These models read the column {column.name} in different ways, such as one as numbers and "
                "one as categories. Use them one at a time, or train them on the same data."
            )
        merged[column.name, column.role] = _stricter_column(known, column)
    return tuple(merged.values())


def _stricter_column(first: InputColumn, second: InputColumn) -> InputColumn:
    """Combine two models' columns into one that assumes only what both of them would."""
    shares = [column.empty_share for column in (first, second) if column.empty_share is not None]
    merged = replace(
        first,
        has_thousands=first.has_thousands or second.has_thousands,
        empty_share=min(shares, default=None),
    )
    if first.percent != second.percent:
        merged = replace(merged, percent="refused")
    if first.three_decimals_mark != second.three_decimals_mark:
        merged = replace(merged, three_decimals_mark=None)
    return merged


def category_key(category: str) -> str:
    """Give the spelling under which two categories count as the same.

    Args:
        category: A value of a category column.

    Returns:
        The category without regard to case, spacing, a closing period, or how Unicode encodes its letters.
    """
    folded = unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", category).casefold())
    return " ".join(folded.split()).removesuffix(".") or folded


def _category(text: str) -> str:
    """Normalise a category, so that a code such as `3.0` becomes `3`.

    pandas turns whole numbers into floats beside an empty cell.
    """
    match = WHOLE_WITH_ZEROS.fullmatch(text)
    if match:
        return match[1]
    return text
