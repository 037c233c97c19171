"""The table that every format is read into, and the options that say how to read an ambiguous file."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sloth.console import log
from sloth.data.tables.input_file import InputFile
from sloth.errors import SlothError
from sloth.runtime.cells import Cell, without_surrogates

Row = list[Cell]
Rows = Iterable[Sequence[Cell]]
Source = Any  # a path, "-", a list or a DataFrame. It has no type, so that pandas need not be imported

DECIMAL_MARKS = {"point": ".", "comma": ",", ".": ".", ",": ","}


@dataclass(frozen=True)
class ReadOptions:
    """Options for reading a file. Those that are None are detected from the file.

    Attributes:
        separator: The character between cells, or its name, such as "tab".
        encoding: The text encoding. Only a byte-order mark is detected; the default is UTF-8.
        header: Whether the first row names the columns.
        quoting: Whether double quotes enclose cells, rather than being part of the text.
        decimal: The decimal mark of numbers: "point" or "comma".
        sheet: A workbook's sheet, or one of a JSON document's lists of rows, by its name or position from 1.
        missing: The labels that mean "no label".
        id: The name of the column of ids.
        needs_id: Whether it is an error if the file lacks that column.
        unescape: Whether `'=1` in CSV is read as `=1`, which undoes sloth's escaping of formulas.
        where: For some columns, the value or the list of values that a row must have to be read.
        needs_where: Whether it is an error if the file lacks one of those columns.
        votes: `soft` or `majority` reads several label columns, lists and repeated rows as votes, to train on
            their distribution or their leading class. `none` reads nothing so, and `auto` guesses.
        is_literal: Whether to read as releases before 0.4.0 did, which a run that began with one needs.
            They took further header rows, merged cells, class numbers and lists of votes as they stood.
    """

    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    missing: Sequence[str] | None = None
    id: str | None = None
    needs_id: bool = True
    unescape: bool = True
    where: Mapping[str, Any] | None = None
    needs_where: bool = True
    votes: str = "auto"
    is_literal: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.where, Mapping | None):
            raise SlothError(f"where is a dict, such as {{'status': 'approved'}}, not {self.where!r:.60}.")
        if isinstance(self.missing, str | int):
            object.__setattr__(self, "missing", [self.missing])
        if self.decimal not in (None, *DECIMAL_MARKS):
            raise SlothError(f"The decimal mark is point or comma, not {self.decimal!r}.")
        if self.votes not in ("auto", "soft", "majority", "none"):
            raise SlothError(f"votes is auto, soft, majority or none, not {self.votes!r}.")

    def with_default_votes(self, votes: str) -> "ReadOptions":
        """Return these options with a model's way of reading `votes`, unless the user has chosen one."""
        if self.votes != "auto":
            return self
        return replace(self, votes=votes)

    def for_another_file(self) -> "ReadOptions":
        """Return these options for a command's second file, which may lack the columns that they name."""
        return replace(self, needs_id=False, needs_where=False)

    @property
    def decimal_mark(self) -> str | None:
        """The decimal mark as a character, or None if the user did not give one."""
        return DECIMAL_MARKS.get(self.decimal or "")


DETECT = ReadOptions()


class Additions(NamedTuple):
    """New columns, such as predictions, to write after a table's own columns."""

    columns: Sequence[str]
    rows: Iterable[Row]  # one for each row of the table
    renamed: Mapping[str, str]  # new names for the table's columns that have the name of a new one

    @classmethod
    def beside(cls, table: "Table", columns: Sequence[str], rows: Iterable[Row]) -> "Additions":
        """Prepare new columns for a table, and rename with `input_` any existing ones of the same name."""
        clashing = [name for name in table.own_columns if name in columns]
        # All get the same prefix, so that columns which belong together still look it.
        prefix = "input_"
        while any(prefix + name in table.own_columns for name in clashing):
            prefix += "input_"
        for name in clashing:
            log.info(f"The file has a column {name} already; it is kept as {prefix + name}.")
        return cls(columns, rows, {name: prefix + name for name in clashing})


class OriginalFile(NamedTuple):
    """The file that a table was read from, for writing a copy of it with added columns."""

    file: InputFile
    is_replaceable: bool = True  # whether a copy with more columns keeps everything, and so may replace it
    extend_lines: Callable[[Additions], Iterator[str]] | None = None  # gives that copy of a delimited file


@dataclass(frozen=True)
class Table:
    """Named columns and rows that can be read any number of times, whatever format they came from.

    Attributes:
        name: What messages call the table, such as its file's path.
        columns: The column names, which are unique and never empty.
        rows: A function that iterates over the rows from the top. Each has a cell for every column.
        has_header: Whether the names came from the data. If not, they are column1, column2 and so on.
        read_as: The format, encoding, separator and other settings that it was read with.
        notes: What had to be skipped, filled in or assumed.
        doubts: Those of the notes that the user should check.
        labels: The columns that hold labels, where the format says so.
        answers: The index of Prodigy's column that says whether a row's label was accepted.
        ids: The index of the column of ids, if the user has named one.
        nested: How many of the last columns only repeat a field from inside another column.
        original: The file, if it can be copied with more columns.
        decimal_mark: The decimal mark of its numbers, if the user has named one.
        records: If the rows are objects, a function that iterates over them. It shows which keys a row
            lacks, where `rows` has None.
        class_names: For each column of class numbers, the names that the file's metadata gives them.
        missing: The labels that mean "no label", if the user has named any.
        is_literal: Whether it is read as releases before 0.4.0 did.
    """

    name: str
    columns: list[str]
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True
    read_as: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    labels: Sequence[str] = ()
    answers: int | None = None
    ids: int | None = None
    nested: int = 0
    original: OriginalFile | None = None
    decimal_mark: str | None = None
    records: Callable[[], Iterable[Mapping[Any, Cell]]] | None = None
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)
    missing: Sequence[str] = ()
    is_literal: bool = False

    @property
    def own_columns(self) -> list[str]:
        """The columns that the file itself has, without those made from nested fields."""
        return self.columns[: len(self.columns) - self.nested]

    def namesakes(self, position: int) -> list[int]:
        """List the indices of all columns that had this column's name before repeats were numbered."""
        base_name = self.columns[position]
        indices = []
        for index, name in enumerate(self.columns):
            # We number a repeat by its position, as in label_3, and pandas by its count, as in label.1.
            if re.fullmatch(rf"{re.escape(base_name)}(_{index + 1}|\.\d+)?", name):
                indices.append(index)
        return indices

    def note(self, message: str) -> None:
        """Log and record an assumption that was made about the table after it was opened."""
        self.notes.append(message)
        log.info(f"{self.name}: {message}.")

    def doubt(self, message: str) -> None:
        """Log and record, once, an assumption that the user should check."""
        if message not in self.doubts:
            self.doubts.append(message)
            self.note(message)


def column_names(header: Sequence[Cell]) -> list[str]:
    """Make unique column names from a header, using the position for a blank or repeated name."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = "" if cell is None else without_surrogates(str(cell)).strip()
        if not name:
            name = f"column{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)


def count_of(count: int, noun: str) -> str:
    """Write a count with its noun in the singular or the plural, as in "1 row" and "2,000 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
