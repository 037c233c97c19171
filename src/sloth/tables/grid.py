"""From the raw rows of a CSV file or a sheet to a table, accounting for every one of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import islice

from sloth.errors import SlothError, setting
from sloth.tables.cells import spell
from sloth.tables.header import CERTAIN, count_title_rows, header_evidence
from sloth.tables.table import Cell, Row, Table, column_names, count_of

Grid = Callable[[], Iterator[tuple[int, Row]]]  # each row with the line on which it starts

SAMPLE_ROWS = 200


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
class Layout:
    """Where the header and the body are."""

    name: str
    grid: Grid
    header: Row | None
    first_line: int
    width: int
    has_title: bool = False
    notes: list[str] = field(default_factory=list)

    def is_header(self, row: Row) -> bool:
        return self.header is not None and _folded(row) == _folded(self.header)

    def body(self, tally: Tally) -> Iterator[tuple[int, Row]]:
        width, gap = self.width, 0
        header = _folded(self.header) if self.header and width > 1 else [None]
        ends_nameless = header[-1] == ""
        for line, row in self.grid():
            if line < self.first_line:
                continue
            first = _fold(row[0]) if row else ""
            if not first and is_empty(row) and not (width == 1 and row):
                gap += 1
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

    def check(self) -> Tally:
        """Walk the whole body, so that a bad row is found before any work is done on the good ones."""
        tally = Tally()
        for _ in self.body(tally):
            pass
        return tally

    def table(self, tally: Tally, read_as: dict[str, object]) -> Table:
        notes = list(self.notes)
        if tally.empty:
            notes.append(f"skipped {count_of(tally.empty, 'empty row')}")
        if tally.headers:
            notes.append(f"skipped {count_of(tally.headers, 'repeat')} of the header")
        if tally.short:
            notes.append(
                f"filled up {count_of(tally.short, 'short row')} with empty cells, "
                f"the first on line {tally.first_short_line:,}"
            )
        columns = column_names(self.header or [""] * self.width)
        return Table(
            self.name,
            columns,
            lambda: (row for _, row in self.body(Tally())),
            has_header=self.header is not None,
            read_as=read_as,
            notes=notes,
            is_whole=not self.has_title,
        )


def _fold(cell: Cell) -> str:
    return spell(cell).strip().casefold()


def _folded(row: Row) -> list[str | None]:
    return list(map(_fold, row))


def is_empty(row: Row) -> bool:
    return not any(map(str.strip, map(spell, row)))


def find_layout(name: str, grid: Grid, has_header: bool | None) -> Layout:
    sample = list(islice(((line, row) for line, row in grid() if not is_empty(row)), SAMPLE_ROWS))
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
        return Layout(name, grid, None, line, max(widths, key=widths.count), has_title, notes)
    return Layout(name, grid, first, line + 1, len(first), has_title, notes)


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
