"""CSV and its relatives. The separator comes from the first rows, the quoting from all of them."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from sloth.errors import SlothError, setting
from sloth.tables.cells import looks_numeric, unescape_cell
from sloth.tables.dialect import NO_SEPARATOR, Dialect, has_quoted_column, quotes_enclose
from sloth.tables.extending import extended_delimited
from sloth.tables.grid import SAMPLE_ROWS, Layout, Tally, find_layout, is_empty
from sloth.tables.header import CERTAIN, count_title_rows, header_evidence
from sloth.tables.names import is_familiar
from sloth.tables.stream import Stream
from sloth.tables.table import MAX_CELL_CHARS, MAX_LINE_CHARS, ReadOptions, Row, Table

# Rarest in prose first, which breaks ties.
SEPARATORS = {"tab": "\t", "pipe": "|", "semicolon": ";", "comma": ",", "none": NO_SEPARATOR}

Reading = tuple[Layout, Tally]


class CellTooLong(SlothError):
    """One line alone holds a cell that is over the limit, so no quote is to blame."""


def read_delimited(stream: Stream, encoding: str, options: ReadOptions) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    sample = list(islice((line for line in stream.lines(encoding) if line.strip("\r\n")), SAMPLE_ROWS))
    separator = _given_separator(options.separator) or _guess_separator(stream.name, sample)

    def read(quoting: bool) -> Reading:
        dialect = Dialect.of(sample, separator, quoting)
        grid = partial(_parse, stream, encoding, dialect, options.unescape)
        layout = find_layout(stream.name, grid, options.header)
        return layout, layout.check()

    def attempt(quoting: bool) -> Reading | SlothError:
        try:
            return read(quoting)
        except SlothError as error:
            return error

    # CSV has a standard, by which quotes enclose cells. Other files are as common without quoting as with it.
    is_csv = separator in ",;" or (separator == NO_SEPARATOR and ".csv" in stream.name.lower())
    quoting = options.quoting is not False
    if options.quoting is not None or not any('"' in line for line in stream.lines(encoding)):
        layout, tally = read(quoting)
    else:
        if has_quoted_column(sample, separator):
            layout, tally = read(True)
        else:
            quoting, (layout, tally) = _choose_quoting(attempt(True), attempt(False), is_csv)
        if quoting and not is_csv:
            verdict = quotes_enclose(islice(stream.lines(encoding), layout.first_line - 1, None), separator)
            if verdict is None:
                raise _doubtful_quotes(stream.name, "has quotes around some texts that need none")
            if not verdict:
                quoting, (layout, tally) = False, read(False)
        if not quoting:
            layout.notes.append("read quotes as ordinary text, because they do not enclose cells")
    shown = next((name for name, mark in SEPARATORS.items() if mark == separator), separator)
    read_as = {"format": "csv", "encoding": encoding, "separator": shown, "quoting": quoting}
    extended = partial(extended_delimited, stream, encoding, Dialect.of(sample, separator, quoting), layout)
    return replace(layout.table(tally, read_as), stream=stream, extended=extended)


def _parse(stream: Stream, encoding: str, dialect: Dialect, unescape: bool) -> Iterator[tuple[int, Row]]:
    reader = dialect.reader(stream.lines(encoding), strict=True)
    too_long = f"has a cell over the limit of {MAX_CELL_CHARS:,} characters. Shorten or remove it"
    line = 1
    try:
        for row in reader:
            cells = "\n".join(["", *row])  # one look at the whole row is quicker than one at each cell
            # The csv module's own limit is the whole process's, and any library may have raised it.
            if len(cells) > MAX_CELL_CHARS and max(map(len, row)) > MAX_CELL_CHARS:
                if reader.line_num == line:
                    raise CellTooLong(f"{stream.name}, line {line:,}, {too_long}.")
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
        raise SlothError(f"{stream.name}, line {line:,}, {problem}") from error


def _choose_quoting(
    quoted: Reading | SlothError, literal: Reading | SlothError, is_csv: bool
) -> tuple[bool, Reading]:
    """Quotes enclose cells, as in CSV, unless the rows fit better with quotes as text, as in GLUE."""
    if isinstance(quoted, SlothError):
        if isinstance(literal, CellTooLong):
            raise literal
        if isinstance(literal, SlothError) or literal[1].short:
            raise quoted
        return False, literal
    if isinstance(literal, SlothError) or literal[0].width != quoted[0].width:
        return True, quoted
    (layout, tally), (_, literal_tally) = quoted, literal
    if literal_tally.misfits < tally.misfits:
        return False, literal
    if literal_tally.misfits == tally.misfits and literal_tally.rows != tally.rows:
        problem = (
            f"has {tally.rows:,} rows if quotes enclose cells and {literal_tally.rows:,} if they are text"
        )
        if not is_csv:
            raise _doubtful_quotes(layout.name, problem)
        layout.notes.append(f"{problem}; for the latter, pass {setting('quoting', False)}")
    return True, quoted


def _doubtful_quotes(name: str, problem: str) -> SlothError:
    return SlothError(
        f"{name} {problem}. If quotes enclose cells, pass {setting('quoting', True)}; "
        f"if they are part of the text, {setting('quoting', False)}."
    )


def _given_separator(given: str | None) -> str | None:
    separator = {**SEPARATORS, "\\t": "\t", "space": " "}.get(given or "", given)
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise SlothError(f"A separator is one character or one of {', '.join(SEPARATORS)}, not {given!r}.")
    return separator


def _guess_separator(name: str, sample: list[str]) -> str:
    fits = {SEPARATORS["none"]: 0.6}  # the least that a separator must reach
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
