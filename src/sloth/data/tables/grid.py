"""From the raw rows of a CSV file or a sheet to a table, telling a title from a header from data."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

from sloth.data.tables.names import is_familiar
from sloth.data.tables.table import Original, Row, Table, column_names, count_of
from sloth.errors import SlothError, setting
from sloth.runtime.cells import Cell, looks_numeric, spell

RawRows = Callable[[], Iterator[tuple[int, Row]]]  # each with the line on which it starts
Sample = Sequence[Sequence[str]]  # the first rows as stripped text, none of them empty

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 10
CODE_FENCE = "```"  # which closes a table that was copied from a chat or a README
CERTAIN = 2  # how much evidence of a header needs no comment


@dataclass
class Tally:
    """What one pass over the body met."""

    rows: int = 0
    empty: int = 0
    headers: int = 0
    short: int = 0
    first_short_line: int = 0
    spilled: int = 0  # rows that fill the nameless column that a separator at the header's end makes

    @property
    def misfits(self) -> int:
        return self.short + self.spilled


@dataclass
class Grid:
    """Where the header and the body are."""

    name: str
    raw_rows: RawRows
    header: Row | None
    first_line: int
    width: int
    has_title: bool
    notes: list[str]
    tally: Tally = field(default_factory=Tally)

    def __post_init__(self) -> None:
        for _ in self.body(self.tally):  # so that a bad row is found before any work is done on the good ones
            pass

    def is_header(self, row: Row) -> bool:
        return self.header is not None and _folded(row) == _folded(self.header)

    def body(self, tally: Tally) -> Iterator[tuple[int, Row]]:
        width, gap = self.width, 0
        header: Sequence[str | None] = _folded(self.header) if self.header and width > 1 else [None]
        ends_nameless = header[-1] == ""
        for line, row in self.raw_rows():
            if line < self.first_line:
                continue
            first = _fold(row[0]) if row else ""
            if not first and is_empty(row) and not (width == 1 and row):
                gap += 1
                continue
            if width > 1 and row == [CODE_FENCE]:
                tally.empty += 1
                continue
            if width == 1:  # with one column, a blank line between rows is an empty text
                yield from ((blank, [""]) for blank in range(line - gap, line))
                tally.rows += gap
            else:
                tally.empty += gap
            gap = 0
            if first == header[0] and self.is_header(row):
                tally.headers += 1
                continue
            tally.rows += 1
            if ends_nameless and not is_empty(row[width - 1 :]):
                tally.spilled += 1
            yield line, row if len(row) == width else self._fit(line, row, tally)

    def _fit(self, line: int, row: Row, tally: Tally) -> Row:
        if len(row) < self.width:
            tally.short += 1
            tally.first_short_line = tally.first_short_line or line
            return row + [""] * (self.width - len(row))
        if is_empty(row[self.width :]):
            return row[: self.width]
        raise SlothError(
            f"{self.name}, line {line:,}, has {len(row)} cells where the table has "
            f"{count_of(self.width, 'column')}. Put double quotes around a text that holds the separator, "
            f"or pass {setting('separator', 'SEPARATOR')}."
        )

    def table(self, read_as: dict[str, object], original: Original | None = None) -> Table:
        notes, tally = list(self.notes), self.tally
        if tally.empty:
            notes.append(f"skipped {count_of(tally.empty, 'empty row')}")
        if tally.headers:
            notes.append(f"skipped {count_of(tally.headers, 'repeat')} of the header")
        if tally.short:
            notes.append(
                f"filled up {count_of(tally.short, 'short row')} with empty cells, "
                f"the first on line {tally.first_short_line:,}"
            )
        return Table(
            self.name,
            column_names(self.header or [""] * self.width),
            lambda: (row for _, row in self.body(Tally())),
            has_header=self.header is not None,
            read_as=read_as,
            notes=notes,
            original=original,
        )


def _fold(cell: Cell) -> str:
    return spell(cell).strip().casefold()


def _folded(row: Row) -> list[str]:
    return list(map(_fold, row))


def is_empty(row: Row) -> bool:
    return not any(map(str.strip, map(spell, row)))


def find_grid(name: str, raw_rows: RawRows, has_header: bool | None) -> Grid:
    sample = list(islice(((line, row) for line, row in raw_rows() if not is_empty(row)), SAMPLE_ROWS))
    if not sample:
        raise SlothError(f"{name} is empty. It needs at least one row of text.")
    texts = [[spell(cell).strip() for cell in row] for _, row in sample]
    notes = []
    start = 0 if has_header is False else count_title_rows(texts)
    if start:
        title = " ".join(filter(None, texts[0]))[:60]
        notes.append(f"skipped {count_of(start, 'row')} above the header, starting with {title!r}")
    if has_header is None:
        has_header = _guess_header(name, texts[start], texts[start + 1 :], notes)
    line, first = sample[start]
    has_title = any(not row[0].startswith("sep=") for row in texts[:start])  # Excel's hint is no content
    if not has_header:
        widths = [len(row) for row in texts]
        return Grid(name, raw_rows, None, line, max(widths, key=widths.count), has_title, notes)
    return Grid(name, raw_rows, first, line + 1, len(first), has_title, notes)


def _guess_header(name: str, first: list[str], body: list[list[str]], notes: list[str]) -> bool:
    evidence = header_evidence(first, body)
    shown = ", ".join(first)[:80]
    if evidence == 0 and len(first) > 1:
        raise SlothError(
            f"The first row of {name} ({shown!r}) could be column names or data. "
            f"Say which with {setting('header', True)} or {setting('header', False)}."
        )
    if evidence <= 0:
        notes.append(f"read the first row as data; if it names the columns, pass {setting('header', True)}")
    elif evidence < CERTAIN:
        notes.append(f"read {shown!r} as the header; if it is data, pass {setting('header', False)}")
    return evidence > 0


def header_evidence(first: Sequence[str], body: Sample) -> int:
    """Above zero if `first` names the columns of `body`, and below zero if it is one more row of it."""
    names = [cell.casefold() for cell in first]
    body = [row for row in body if [cell.casefold() for cell in row] != names]
    columns = [[row[i] for row in body if i < len(row) and row[i]] for i in range(len(first))]
    counting = list(map(str, range(len(first))))
    if len(first) > 1 and list(first) in (counting, ["", *counting[:-1]]):
        return CERTAIN  # what pandas writes for columns that have no names
    return sum(_vote(cell, values) for cell, values in zip(first, columns, strict=True) if cell)


def _vote(cell: str, values: list[str]) -> int:
    if looks_numeric(cell) or cell in values:
        return -2
    if _shape(cell) != cell and 2 * sum(_shape(value) == _shape(cell) for value in values) > len(values):
        return -2  # query_1 above query_2
    if is_familiar(cell):
        return 0 if not values and re.search(r"[-_]\d+$", cell) else 3  # with nothing below, it may be an id
    if values and sum(map(looks_numeric, values)) > 0.8 * len(values):
        return 3
    words = len(cell.split())
    if words > 4 or re.search(r"[.?!。？！]$", cell) or (not values and words > 1):
        return -1
    is_much_shorter = 2 * len(cell) * len(values) < sum(map(len, values))
    is_odd_one_out = 0 < 3 * len(set(values)) <= len(values)
    is_lone_word = words == 1 and sum(" " in value for value in values) > len(values) / 2
    return int(is_much_shorter or is_odd_one_out or is_lone_word)


def _shape(cell: str) -> str:
    return re.sub(r"\d+|(?<=[-_])[a-z]$", "#", cell)


def count_title_rows(rows: Sample) -> int:
    """A title is whatever lies above a header and fills fewer cells than the header does."""
    start = widest = 0
    for position, row in enumerate(rows[: MAX_TITLE_ROWS + 1]):
        # An index column often has no name, which must not make the header look like a title.
        filled = len(row) if all(row[1:]) else sum(map(bool, row))
        if position and filled > widest and header_evidence(row, rows[position + 1 :]) >= CERTAIN:
            start = position
        widest = max(widest, filled)
    return start
