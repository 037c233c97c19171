"""CSV and its relatives. The separator comes from the first rows, the quoting from all of them."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

from sloth.data.tables.grid import (
    CERTAIN,
    SAMPLE_ROWS,
    Grid,
    count_title_rows,
    find_grid,
    header_evidence,
    is_empty,
)
from sloth.data.tables.input_file import MAX_LINE_CHARS, InputFile
from sloth.data.tables.names import is_familiar
from sloth.data.tables.table import Original, ReadOptions, Row, Table
from sloth.errors import SlothError, setting
from sloth.runtime.cells import MAX_CELL_CHARS, looks_numeric, unescape_cell

NO_SEPARATOR = "\x1f"  # one column is read with a separator that no text holds
# Rarest in prose first, which breaks ties.
SEPARATORS = {"tab": "\t", "pipe": "|", "semicolon": ";", "comma": ",", "none": NO_SEPARATOR}
QUOTED = r'"(?:[^"]|"")*+"'
QUOTATION = re.compile(r'"[^"]+"')


class CellTooLong(SlothError):
    """One line alone holds a cell that is over the limit, so no quote is to blame."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quoting: bool
    is_padded: bool = False  # spaces stand outside the quotes, as in `1, "text", "good"`

    @classmethod
    def of(cls, sample: list[str], separator: str, quoting: bool, least_padded: int = 1) -> Self:
        """Padded, if that many cells of the file's first lines are."""
        if not quoting or separator == " ":
            return cls(separator, quoting)
        other = f"[^{re.escape(separator)}\\r\\n]"
        cells = re.findall(f"( *){QUOTED}( *)(?!{other})|{other}+", "".join(sample))
        return cls(separator, quoting, sum(map(any, cells)) >= least_padded)

    def reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        if self.is_padded:  # the csv module can skip spaces before a quote, but not after one
            closing = re.compile(f'" +(?![^{re.escape(self.separator)}\\r\\n])')
            lines = (closing.sub('"', line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar='"' if self.quoting else None,
            skipinitialspace=self.is_padded,
            strict=strict,
        )


def read_delimited(file: InputFile, options: ReadOptions) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    sample = list(islice((line for line in file.lines() if line.strip("\r\n")), SAMPLE_ROWS))
    separator = _given_separator(options.separator) or _guess_separator(file.name, sample)

    def read(quoting: bool) -> Grid:
        raw_rows = partial(_parse, file, Dialect.of(sample, separator, quoting), options.unescape)
        return find_grid(file.name, raw_rows, options.header)

    if options.quoting is None and any('"' in line for line in file.lines()):
        quoting, grid = _guess_quoting(file, sample, separator, read)
        if not quoting:
            grid.notes.append("read quotes as ordinary text, because they do not enclose cells")
    else:
        quoting = options.quoting is not False
        grid = read(quoting)
    shown = next((name for name, mark in SEPARATORS.items() if mark == separator), separator)
    return grid.table(
        {"format": "csv", "encoding": file.encoding, "separator": shown, "quoting": quoting},
        Original(file, not grid.has_title, (Dialect.of(sample, separator, quoting), grid)),
    )


def _parse(file: InputFile, dialect: Dialect, unescape: bool) -> Iterator[tuple[int, Row]]:
    reader = dialect.reader(file.lines(), strict=True)
    too_long = f"has a cell over the limit of {MAX_CELL_CHARS:,} characters. Shorten or remove it"
    line = 1
    try:
        for row in reader:
            cells = "\n".join(["", *row])  # one look at the whole row is quicker than one at each cell
            # The csv module's own limit is the whole process's, and any library may have raised it.
            if len(cells) > MAX_CELL_CHARS and max(map(len, row)) > MAX_CELL_CHARS:
                if reader.line_num == line:
                    raise CellTooLong(f"{file.name}, line {line:,}, {too_long}.")
                raise csv.Error("field limit")
            yield line, list(map(unescape_cell, row)) if unescape and "\n'" in cells else row
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            problem = f"{too_long}, or close the quote that it starts with."
        else:
            problem = (
                'has a quoted cell that is not closed properly. Write a quote inside one as "", '
                f"or if quotes are ordinary text in this file, pass {setting('quoting', False)}."
            )
        raise SlothError(f"{file.name}, line {line:,}, {problem}") from error


def _given_separator(given: str | None) -> str | None:
    separator = {**SEPARATORS, "\\t": "\t", "space": " "}.get(given or "", given)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise SlothError(f"A separator is one character or one of {', '.join(SEPARATORS)}, not {given!r}.")
    return separator


def _guess_separator(name: str, sample: list[str]) -> str:
    fits = {NO_SEPARATOR: 0.6}  # the least that a separator must reach
    for separator in "\t|;,":
        for quoting in (True, False):
            with suppress(csv.Error):
                # In prose too, a comma and a space may come before a quote; but not on most lines.
                dialect = Dialect.of(sample, separator, quoting, least_padded=len(sample) // 2 + 1)
                rows = [row for row in dialect.reader(sample, strict=False) if not is_empty(row)]
                fits[separator] = max(fits.get(separator, 0), _fit(rows))
    best, *tied = (separator for separator, fit in fits.items() if fit == max(fits.values()))
    if best == "|" and tied:  # as in a text, a comma, and two joined labels
        raise SlothError(
            f"The rows of {name} split as evenly at | as at {tied[0]}. Say which separates the columns "
            f"with {setting('separator', 'pipe')} or {setting('separator', tied[0])}."
        )
    return best


def _fit(rows: list[Row]) -> float:
    """The share of rows that split into the same number of cells, and a bonus if a header does too.

    A skipped title is among those that do not, so a reading that fits the first row beats one that skips it.
    """
    if not rows:
        return 0
    texts = [[cell.strip() for cell in row] for row in rows]
    start = count_title_rows(texts)
    first, evidence = texts[start], header_evidence(texts[start], texts[start + 1 :])
    widths = Counter(len(row) for row in texts[start:])
    if len(first) > 1 and evidence >= CERTAIN and any(map(is_familiar, first)):
        return 1 + widths[len(first)] / len(rows)
    width, count = widths.most_common(1)[0]
    if width == 1 or (len(first) == 1 and is_familiar(first[0])) or _is_prose(rows[start:]):
        return 0
    return count / widths.total() + (count == len(rows) and evidence > 0)


def _is_prose(rows: list[Row]) -> bool:
    """Punctuation is followed by a space and more words, and by different ones each time."""
    later_cells = [cell for row in rows for cell in row[1:]]
    spaced = [cell for cell in later_cells if cell.startswith(" ") and not looks_numeric(cell.strip())]
    is_varied = all(2 * len({row[end] for row in rows}) > len(rows) for end in (0, -1))
    return is_varied and len(spaced) > 0.8 * len(later_cells)


def _guess_quoting(
    file: InputFile, sample: list[str], separator: str, read: Callable[[bool], Grid]
) -> tuple[bool, Grid]:
    """Quotes enclose cells, as in CSV, unless the rows fit better with quotes as text, as in GLUE."""
    # CSV has a standard, by which quotes enclose cells. Other files are as common without quoting as with it.
    is_csv = separator in ",;" or (separator == NO_SEPARATOR and ".csv" in file.name.lower())
    quoting, grid = (True, read(True)) if _has_quoted_column(sample, separator) else _best_fit(read, is_csv)
    if is_csv or not quoting:
        return quoting, grid
    enclose = _quotes_enclose(islice(file.lines(), grid.first_line - 1, None), separator)
    if enclose is None:
        raise _doubtful_quotes(file.name, "has quotes around some texts that need none")
    return (True, grid) if enclose else (False, read(False))


def _best_fit(read: Callable[[bool], Grid], is_csv: bool) -> tuple[bool, Grid]:
    def attempt(quoting: bool) -> Grid | SlothError:
        try:
            return read(quoting)
        except SlothError as error:
            return error

    quoted, literal = attempt(True), attempt(False)
    if isinstance(quoted, SlothError):
        if isinstance(literal, Grid) and not literal.tally.short:
            return False, literal
        raise literal if isinstance(literal, CellTooLong) else quoted
    if isinstance(literal, SlothError) or literal.width != quoted.width:
        return True, quoted
    if literal.tally.misfits < quoted.tally.misfits:
        return False, literal
    rows = quoted.tally.rows
    if literal.tally.misfits == quoted.tally.misfits and literal.tally.rows != rows:
        problem = f"has {rows:,} rows if quotes enclose cells and {literal.tally.rows:,} if they are text"
        if not is_csv:
            raise _doubtful_quotes(quoted.name, problem)
        quoted.notes.append(f"{problem}; for the latter, pass {setting('quoting', False)}")
    return True, quoted


def _has_quoted_column(sample: list[str], separator: str) -> bool:
    """If most cells of a column are in quotes, then quotes enclose cells, and a stray one is a mistake."""
    if not any(separator in line for line in sample):  # lines of speech are often whole quotations
        return False
    quoted = Counter(
        position
        for line in sample
        for position, cell in enumerate(line.split(separator))
        if re.fullmatch(QUOTED, cell.strip())
    )
    return 2 * max(quoted.values(), default=0) >= max(len(sample), 3)


def _quotes_enclose(lines: Iterable[str], separator: str) -> bool | None:
    """For rows that can be read either way. None if nothing tells a quoted cell from a quotation.

    A program quotes the cells that need it, or a whole column; Excel also those with a comma.
    """
    quoted, bare = defaultdict[int, set[bool]](set), defaultdict[int, set[bool]](set)  # if they have commas
    has_loose_quote = False
    for line in lines:
        for position, cell in enumerate(map(str.strip, line.split(separator))):
            if QUOTATION.fullmatch(cell):
                quoted[position].add("," in cell)
            elif cell.startswith('"'):  # around a separator, a line break or a doubled quote
                return True
            elif cell not in ("", "NA") and not looks_numeric(cell):
                bare[position].add("," in cell)
                has_loose_quote |= '"' in cell
    if all(not bare[at] or (quoted[at], bare[at]) == ({True}, {False}) for at in quoted):
        return True
    return False if has_loose_quote else None


def _doubtful_quotes(name: str, problem: str) -> SlothError:
    return SlothError(
        f"{name} {problem}. If quotes enclose cells, pass {setting('quoting', True)}; "
        f"if they are part of the text, {setting('quoting', False)}."
    )
