"""Detecting a delimited file's separator, from its first rows, and its quoting, from all of them."""

import csv
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from sloth.data.tables.grid import Grid, is_empty
from sloth.data.tables.header import STRONG_EVIDENCE, count_title_rows, header_evidence
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.names import is_familiar
from sloth.data.tables.table import Row
from sloth.errors import SlothError, setting
from sloth.runtime.cells import looks_numeric

NO_SEPARATOR = "\x1f"  # a file of one column is read with a separator that no text holds
# The rarest in prose come first, and so win a tie.
SEPARATORS = {"tab": "\t", "pipe": "|", "semicolon": ";", "comma": ",", "none": NO_SEPARATOR}
MIN_SEPARATOR_SCORE = 0.6  # if no separator scores this much, each line is one text

QUOTED_CELL = r'"(?:[^"]|"")*+"'
PLAIN_QUOTATION = re.compile(r'"[^"]+"')
BACKSLASH = re.compile(r'(\\["\\])|\\')  # the group is an escaped quote or backslash

GridReader = Callable[[bool], Grid]  # reads the whole file, with or without quoting


class CellTooLong(SlothError):
    """The error for an oversized cell that lies on a single line, so that no stray quote is to blame."""


@dataclass(frozen=True)
class Dialect:
    """How a delimited file separates and quotes its cells."""

    separator: str
    quoting: bool
    is_padded: bool = False  # whether spaces stand outside the quotes, as in `1, "text", "good"`
    has_backslashes: bool = False  # whether a quote inside a quoted cell is written as \", as Spark does

    @classmethod
    def from_sample(cls, sample: list[str], separator: str, quoting: bool, min_padded_cells: int = 1) -> Self:
        """Build the dialect for a separator and a quoting, detecting padding from the file's first lines."""
        if not quoting or separator == " ":
            return cls(separator, quoting)
        cell_character = f"[^{re.escape(separator)}\\r\\n]"
        cell = f"( *){QUOTED_CELL}( *)(?!{cell_character})|{cell_character}+"
        padded_cells = [spaces for spaces in re.findall(cell, "".join(sample)) if any(spaces)]
        return cls(separator, quoting, is_padded=len(padded_cells) >= min_padded_cells)

    def reader(self, lines: Iterable[str], *, strict: bool) -> Any:
        """Create a `csv.reader` for lines in this dialect."""
        if self.is_padded:  # the csv module can skip spaces before a quote, but not after one
            padded_closing_quote = re.compile(f'" +(?![^{re.escape(self.separator)}\\r\\n])')
            lines = (padded_closing_quote.sub('"', line) for line in lines)
        if self.has_backslashes:  # the csv module would drop a backslash that escapes nothing
            lines = (BACKSLASH.sub(lambda match: match[1] or "\\\\", line) for line in lines)
        return csv.reader(
            lines,
            delimiter=self.separator,
            quotechar='"' if self.quoting else None,
            escapechar="\\" if self.has_backslashes else None,
            skipinitialspace=self.is_padded,
            strict=strict,
        )


# The separator


def parse_separator(given: str) -> str:
    """Turn a separator as the user typed it, such as "tab", into its character."""
    names = {**SEPARATORS, "\\t": "\t", "space": " "}
    separator = names.get(given, given)
    if len(separator) != 1 or separator in '"\r\n':
        raise SlothError(f"A separator is one character or one of {', '.join(SEPARATORS)}, not {given!r}.")
    return separator


def guess_separator(name: str, sample: list[str]) -> str:
    """Choose the separator that splits a file's first lines most evenly, or else `NO_SEPARATOR`."""
    scores = {NO_SEPARATOR: MIN_SEPARATOR_SCORE}
    # In prose too, a comma and a space may come before a quote, but not on most lines.
    most_lines = len(sample) // 2 + 1
    for separator in "\t|;,":
        for quoting in (True, False):
            with suppress(csv.Error):
                dialect = Dialect.from_sample(sample, separator, quoting, min_padded_cells=most_lines)
                rows = [row for row in dialect.reader(sample, strict=False) if not is_empty(row)]
                scores[separator] = max(scores.get(separator, 0), _score_split(rows))

    best, *tied = (separator for separator, score in scores.items() if score == max(scores.values()))
    if best == "|" and tied:  # as in a text, a comma, and two labels joined by a pipe
        raise SlothError(
            f"The rows of {name} split as evenly at | as at {tied[0]}. Say which separates the columns "
            f"with {setting('separator', 'pipe')} or {setting('separator', tied[0])}."
        )
    return best


def _score_split(rows: list[Row]) -> float:
    """Score a way of splitting lines: the share of rows with the same width, plus 1 if a header has it too.

    A skipped title counts as a row of another width, so a split that fits the first row beats one that
    must skip it.
    """
    if not rows:
        return 0
    texts = [[cell.strip() for cell in row] for row in rows]
    title_rows = count_title_rows(texts)
    first_row = texts[title_rows]
    evidence = header_evidence(first_row, texts[title_rows + 1 :])
    widths = Counter(len(row) for row in texts[title_rows:])

    has_familiar_name = any(map(is_familiar, first_row))
    if len(first_row) > 1 and has_familiar_name and evidence >= STRONG_EVIDENCE:
        return 1 + widths[len(first_row)] / len(rows)

    width, count = widths.most_common(1)[0]
    has_one_column_header = len(first_row) == 1 and has_familiar_name
    if width == 1 or has_one_column_header or _is_prose(rows[title_rows:]):
        return 0
    score = count / widths.total()
    if count == len(rows) and evidence > 0:
        score += 1
    return score


def _is_prose(rows: list[Row]) -> bool:
    """Return whether the separator is only punctuation: followed by a space and by different words."""
    later_cells = [cell for row in rows for cell in row[1:]]
    after_a_space = [cell for cell in later_cells if cell.startswith(" ") and not looks_numeric(cell.strip())]
    first_cells = {row[0] for row in rows}
    last_cells = {row[-1] for row in rows}
    is_varied = min(len(first_cells), len(last_cells)) > len(rows) / 2
    return is_varied and len(after_a_space) > 0.8 * len(later_cells)


# The quoting


def escapes_with_backslashes(file: InputFile, dialect: Dialect) -> bool:
    """Return whether a file's quotes are sound only if a backslash escapes the quote after it."""

    def is_sound(candidate: Dialect) -> bool:
        try:
            deque(candidate.reader(file.lines(), strict=True), maxlen=0)
        except csv.Error:
            return False
        return True

    if not any('\\"' in line for line in file.lines()):
        return False
    return not is_sound(dialect) and is_sound(replace(dialect, has_backslashes=True))


def guess_quoting(file: InputFile, sample: list[str], separator: str, read: GridReader) -> tuple[bool, Grid]:
    """Decide whether quotes enclose cells, as in CSV, or are ordinary text, as in GLUE's files.

    Returns:
        Whether they enclose cells, and the file as read that way.

    Raises:
        SlothError: If neither reading works, or nothing tells them apart.
    """
    # CSV has a standard, by which quotes enclose cells. Other files are as common without quoting as with it.
    is_csv = separator in ",;" or (separator == NO_SEPARATOR and ".csv" in file.name.lower())
    if _has_quoted_column(sample, separator):
        quoting = True
        grid = read(True)
    else:
        quoting, grid = _choose_by_row_widths(read, is_csv)
    if is_csv or not quoting:
        return quoting, grid

    body_lines = islice(file.lines(), grid.first_line - 1, None)
    quotes_enclose_cells = _quotes_look_machine_written(body_lines, separator)
    if quotes_enclose_cells is None:
        raise _ambiguous_quoting_error(file.name, "has quotes around some texts that need none")
    if quotes_enclose_cells:
        return True, grid
    return False, read(False)


def _choose_by_row_widths(read: GridReader, is_csv: bool) -> tuple[bool, Grid]:
    """Read the file with and without quoting, and prefer quoting unless the rows fit better without."""

    def attempt(quoting: bool) -> Grid | SlothError:
        try:
            return read(quoting)
        except SlothError as error:
            return error

    quoted = attempt(True)
    literal = attempt(False)
    if isinstance(quoted, SlothError):
        if isinstance(literal, Grid) and not literal.counts.short:
            return False, literal
        if isinstance(literal, CellTooLong):
            raise literal
        raise quoted
    if isinstance(literal, SlothError) or literal.width != quoted.width:
        return True, quoted
    if literal.counts.misfits < quoted.counts.misfits:
        return False, literal

    if literal.counts.misfits == quoted.counts.misfits and literal.counts.rows != quoted.counts.rows:
        problem = (
            f"has {quoted.counts.rows:,} rows if quotes enclose cells "
            f"and {literal.counts.rows:,} if they are text"
        )
        if not is_csv:
            raise _ambiguous_quoting_error(quoted.name, problem)
        quoted.notes.append(f"{problem}; for the latter, pass {setting('quoting', False)}")
    return True, quoted


def _has_quoted_column(sample: list[str], separator: str) -> bool:
    """Return whether most cells of some column are quoted, in which case a stray quote is a mistake."""
    if not any(separator in line for line in sample):  # plain lines of speech are often whole quotations
        return False
    quoted_by_column = Counter(
        column
        for line in sample
        for column, cell in enumerate(line.split(separator))
        if re.fullmatch(QUOTED_CELL, cell.strip())
    )
    return 2 * max(quoted_by_column.values(), default=0) >= max(len(sample), 3)


def _quotes_look_machine_written(lines: Iterable[str], separator: str) -> bool | None:
    """Return whether the quotes stand where a CSV writer would put them, or None if that cannot be told.

    A program quotes the cells that need it, or a whole column. Excel also quotes any cell with a comma.
    """
    # For each column, whether its quoted and its unquoted cells have commas: {True}, {False} or both.
    commas_when_quoted: defaultdict[int, set[bool]] = defaultdict(set)
    commas_when_unquoted: defaultdict[int, set[bool]] = defaultdict(set)
    has_quote_inside_text = False
    for line in lines:
        for column, cell in enumerate(map(str.strip, line.split(separator))):
            if PLAIN_QUOTATION.fullmatch(cell):
                commas_when_quoted[column].add("," in cell)
            elif cell.startswith('"'):  # the quotes protect a separator, a line break or a doubled quote
                return True
            elif cell not in ("", "NA") and not looks_numeric(cell):
                commas_when_unquoted[column].add("," in cell)
                has_quote_inside_text = has_quote_inside_text or '"' in cell

    def is_consistent(column: int) -> bool:
        is_wholly_quoted = not commas_when_unquoted[column]
        is_quoted_by_excel = commas_when_quoted[column] == {True} and commas_when_unquoted[column] == {False}
        return is_wholly_quoted or is_quoted_by_excel

    if all(map(is_consistent, commas_when_quoted)):
        return True
    if has_quote_inside_text:
        return False
    return None


def _ambiguous_quoting_error(name: str, problem: str) -> SlothError:
    return SlothError(
        f"{name} {problem}. If quotes enclose cells, pass {setting('quoting', True)}; "
        f"if they are part of the text, {setting('quoting', False)}."
    )
