"""What every format is read into, and the options that settle an ambiguous file."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from sloth.console import log
from sloth.data.tables.input_file import InputFile
from sloth.errors import SlothError
from sloth.runtime.cells import Cell, without_surrogates

if TYPE_CHECKING:
    from sloth.data.tables.delimited import Dialect
    from sloth.data.tables.grid import Grid

Row = list[Cell]
Rows = Iterable[Sequence[Cell]]
Source = Any  # a path, "-", a list or a DataFrame, which has no type here as pandas is optional


@dataclass(frozen=True)
class ReadOptions:
    """How to read a file. None means: work it out."""

    separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    quoting: bool | None = None
    decimal: str | None = None
    sheet: str | int | None = None
    missing: Sequence[str] | None = None  # the labels that mean "no label"
    id: str | None = None  # the column of ids
    needs_id: bool = True  # whether a file must have that column
    unescape: bool = True  # whether `'=1` in CSV is `=1`, as sloth writes it

    def __post_init__(self) -> None:
        if isinstance(self.missing, str | int):
            object.__setattr__(self, "missing", [self.missing])
        if self.decimal not in (None, ".", ",", "point", "comma"):
            raise SlothError(f"The decimal mark is point or comma, not {self.decimal!r}.")

    def for_another_file(self) -> "ReadOptions":
        return replace(self, needs_id=False)

    @property
    def decimal_mark(self) -> str | None:
        return {"point": ".", "comma": ","}.get(self.decimal or "", self.decimal)


DETECT = ReadOptions()


class Additions(NamedTuple):
    """Columns to put after a table's own."""

    columns: Sequence[str]
    rows: Iterable[Row]  # one for each row of the table
    renamed: Mapping[str, str]  # new names for those of the table's columns that would be hidden

    @classmethod
    def beside(cls, table: "Table", columns: Sequence[str], rows: Iterable[Row]) -> "Additions":
        own = table.own_columns
        hidden, prefix = [name for name in own if name in columns], "input_"
        while any(prefix + name in own for name in hidden):  # one for all, so that they still pair up
            prefix += "input_"
        for name in hidden:
            log.info(f"The file has a column {name} already; it is kept as {prefix + name}.")
        return cls(columns, rows, {name: prefix + name for name in hidden})


class Original(NamedTuple):
    """A table's file, where it can be copied with more columns and the rest of it left as it is."""

    file: InputFile
    is_replaceable: bool = True  # by that copy
    delimited: "tuple[Dialect, Grid] | None" = None


@dataclass(frozen=True)
class Table:
    """Each call of `rows` starts again from the top. Every row has one cell for each column."""

    name: str
    columns: list[str]  # unique, and never empty strings
    rows: Callable[[], Iterator[Row]]
    has_header: bool = True  # if not, the names are made up: column1, column2...
    read_as: dict[str, Any] = field(default_factory=dict)  # format, encoding, separator...
    notes: list[str] = field(default_factory=list)  # what was skipped, filled in or assumed
    doubts: list[str] = field(default_factory=list)  # those notes that the user should check
    labels: Sequence[str] = ()  # the columns that hold labels, where the format says so
    answers: int | None = None  # the column that says whether a row's label was accepted
    ids: int | None = None  # the column of ids, where the user has named it
    nested: int = 0  # how many of the last columns only repeat a field from inside another
    original: Original | None = None
    decimal_mark: str | None = None  # where the user has named it

    @property
    def own_columns(self) -> list[str]:
        return self.columns[: len(self.columns) - self.nested]

    def namesakes(self, position: int) -> list[int]:
        """The column, and those that repeat its name, as `column_names` or pandas has numbered them."""
        own = self.columns[position]
        suffixes = {at: name[len(own) :] for at, name in enumerate(self.columns) if name.startswith(own)}
        return [
            at for at, end in suffixes.items() if end in ("", f"_{at + 1}") or re.fullmatch(r"\.\d+", end)
        ]

    def note(self, message: str) -> None:
        """Say and record what had to be assumed, once the table is open."""
        self.notes.append(message)
        log.info(f"{self.name}: {message}.")

    def doubt(self, message: str) -> None:
        """Note a reading that may not be what the user meant."""
        if message not in self.doubts:
            self.doubts.append(message)
            self.note(message)


def column_names(header: Sequence[Cell]) -> list[str]:
    """The header's names, with a blank one named after its position and a repeated one numbered."""
    names: dict[str, None] = {}
    for position, cell in enumerate(header, 1):
        name = without_surrogates("" if cell is None else str(cell)).strip() or f"column{position}"
        while name in names:
            name = f"{name}_{position}"
        names[name] = None
    return list(names)


def count_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
