"""Turning the raw rows of a CSV file or a sheet into a table with a header and rows of one width."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from sloth.data.tables.header import (
    count_extra_header_rows,
    count_title_rows,
    guess_has_header,
    lacks_name_for_row_names,
)
from sloth.data.tables.table import OriginalFile, Row, Table, column_names, count_of
from sloth.errors import SlothError, setting
from sloth.runtime.cells import Cell, spell

RawRows = Callable[[], Iterator[tuple[int, Row]]]  # yields each row with the line on which it starts

SAMPLE_ROWS = 200
CODE_FENCE = "```"  # closes a table that was copied from a chat or a README


@dataclass
class RowCounts:
    """Counts of the regular and irregular rows that one pass over a table's body met."""

    rows: int = 0
    empty: int = 0
    repeated_headers: int = 0
    short: int = 0
    first_short_line: int = 0
    # A separator at the end of the header makes a nameless last column. These rows have something in it.
    overflowing: int = 0

    @property
    def misfits(self) -> int:
        """The number of rows with too few or too many cells."""
        return self.short + self.overflowing


@dataclass
class Grid:
    """A file's raw rows, together with where its header and its body were found.

    Making one reads all rows once, so that a bad row is reported before any work is done on the good ones.
    """

    name: str
    raw_rows: RawRows
    header: Row | None
    first_line: int  # of the body
    width: int
    has_title: bool  # or anything else about its header that a copy with more columns would break
    notes: list[str]
    counts: RowCounts = field(default_factory=RowCounts)

    def __post_init__(self) -> None:
        for _ in self.body(self.counts):
            pass

    def is_header(self, row: Row) -> bool:
        """Return whether a row equals the header, ignoring case and surrounding spaces."""
        return self.header is not None and _fold_row(row) == _fold_row(self.header)

    def body(self, counts: RowCounts) -> Iterator[tuple[int, Row]]:
        """Yield each data row, at the table's width, with its line number, and update `counts`."""
        first_name = None
        last_name = None
        if self.header and self.width > 1:
            first_name = _fold(self.header[0])
            last_name = _fold(self.header[-1])

        pending_blanks = 0
        for line, row in self.raw_rows():
            if line < self.first_line:
                continue
            # The first cell is tested alone first, which settles most rows cheaply.
            first_cell = _fold(row[0]) if row else ""
            if not first_cell and self._is_blank_line(row):
                pending_blanks += 1
                continue
            if self.width > 1 and row == [CODE_FENCE]:
                counts.empty += 1
                continue

            if self.width == 1:  # with one column, a blank line between rows is an empty text
                for blank_line in range(line - pending_blanks, line):
                    yield blank_line, [""]
                counts.rows += pending_blanks
            else:
                counts.empty += pending_blanks
            pending_blanks = 0

            if first_cell == first_name and self.is_header(row):
                counts.repeated_headers += 1
                continue
            counts.rows += 1
            if last_name == "" and not is_empty(row[self.width - 1 :]):
                counts.overflowing += 1
            if len(row) != self.width:
                row = self._resize(line, row, counts)
            yield line, row

    def _is_blank_line(self, row: Row) -> bool:
        if self.width == 1 and row:
            return False  # an empty cell that was written out, as "" is
        return is_empty(row)

    def _resize(self, line: int, row: Row, counts: RowCounts) -> Row:
        if len(row) < self.width:
            counts.short += 1
            counts.first_short_line = counts.first_short_line or line
            return row + [""] * (self.width - len(row))
        if is_empty(row[self.width :]):
            return row[: self.width]
        raise SlothError(
            f"{self.name}, line {line:,}, has {len(row)} cells where the table has "
            f"{count_of(self.width, 'column')}. Put double quotes around a text that holds the separator, "
            f"or pass {setting('separator', 'SEPARATOR')}."
        )

    def to_table(self, read_as: dict[str, object], original: OriginalFile | None = None) -> Table:
        """Build the table, with a note for each kind of row that was skipped or filled up."""
        notes = list(self.notes)
        if self.counts.empty:
            notes.append(f"skipped {count_of(self.counts.empty, 'empty row')}")
        if self.counts.repeated_headers:
            notes.append(f"skipped {count_of(self.counts.repeated_headers, 'repeat')} of the header")
        if self.counts.short:
            notes.append(
                f"filled up {count_of(self.counts.short, 'short row')} with empty cells, "
                f"the first on line {self.counts.first_short_line:,}"
            )
        return Table(
            self.name,
            column_names(self.header or [""] * self.width),
            lambda: (row for _, row in self.body(RowCounts())),
            has_header=self.header is not None,
            read_as=read_as,
            notes=notes,
            original=original,
        )


def find_grid(name: str, raw_rows: RawRows, has_header: bool | None, is_literal: bool = False) -> Grid:
    """Locate the title, the header and the body among a file's raw rows.

    Args:
        name: What messages call the file.
        raw_rows: A function that yields each row with its line number.
        has_header: Whether the first row after any title names the columns. None means to detect it.
        is_literal: Whether to take any further header rows as data, as early releases did.

    Raises:
        SlothError: If the file is empty, its header is ambiguous, or a row has too many cells.
    """
    filled_rows = ((line, row) for line, row in raw_rows() if not is_empty(row))
    sample = list(islice(filled_rows, SAMPLE_ROWS))
    if not sample:
        raise SlothError(f"{name} is empty. It needs at least one row of text.")
    texts = [[spell(cell).strip() for cell in row] for _, row in sample]

    if has_header is not False and lacks_name_for_row_names(texts):
        line, first_row = sample[0]
        note = "read the first column as row names, since the header has no cell for it"
        return Grid(name, raw_rows, ["", *first_row], line + 1, len(first_row) + 1, True, [note])

    notes = []
    title_rows = 0 if has_header is False else count_title_rows(texts)
    if title_rows:
        title = " ".join(filter(None, texts[0]))[:60]
        notes.append(f"skipped {count_of(title_rows, 'row')} above the header, starting with {title!r}")
    # Excel's "sep=;" line is only a hint, which a copy of the file can do without.
    has_title = any(not row[0].startswith("sep=") for row in texts[:title_rows])

    if has_header is None:
        has_header = guess_has_header(name, texts[title_rows], texts[title_rows + 1 :], notes, is_literal)
    line, first_row = sample[title_rows]
    if has_header and not is_literal:
        extra_rows = count_extra_header_rows(texts[title_rows], texts[title_rows + 1 :])
        if extra_rows:
            shown = ", ".join(filter(None, texts[title_rows + 1]))[:60]
            notes.append(f"skipped {count_of(extra_rows, 'further header row')}, starting with {shown!r}")
            line, _ = sample[title_rows + extra_rows]
            has_title = True
    if has_header:
        return Grid(name, raw_rows, first_row, line + 1, len(first_row), has_title, notes)

    widths = [len(row) for row in texts]
    commonest_width = max(widths, key=widths.count)
    return Grid(name, raw_rows, None, line, commonest_width, has_title, notes)


def is_empty(row: Row) -> bool:
    """Return whether every cell of a row is blank."""
    return not any(spell(cell).strip() for cell in row)


def _fold(cell: Cell) -> str:
    return spell(cell).strip().casefold()


def _fold_row(row: Row) -> list[str]:
    return [_fold(cell) for cell in row]
