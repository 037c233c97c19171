"""Reading CSV and other delimited files, and adding columns to one without changing its other bytes."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from sloth.data.tables.dialect import (
    NO_SEPARATOR,
    SEPARATORS,
    CellTooLong,
    Dialect,
    escapes_with_backslashes,
    guess_quoting,
    guess_separator,
    parse_separator,
)
from sloth.data.tables.grid import SAMPLE_ROWS, Grid, RowCounts, find_grid
from sloth.data.tables.input_file import MAX_LINE_CHARS, InputFile
from sloth.data.tables.table import Additions, OriginalFile, ReadOptions, Row, Table, column_names
from sloth.errors import SlothError, setting
from sloth.runtime.cells import MAX_CELL_CHARS, Cell, escape_cell, spell, unescape_cell


def read_delimited(file: InputFile, options: ReadOptions) -> Table:
    """Read a delimited file, detecting whatever `options` leave open."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARS))
    sample = list(islice((line for line in file.lines() if line.strip("\r\n")), SAMPLE_ROWS))
    if options.separator is None:
        separator = guess_separator(file.name, sample)
    else:
        separator = parse_separator(options.separator)

    has_backslashes = False
    if options.quoting is not False and not options.is_literal:
        has_backslashes = escapes_with_backslashes(file, Dialect.from_sample(sample, separator, True))

    def make_dialect(quoting: bool) -> Dialect:
        return replace(Dialect.from_sample(sample, separator, quoting), has_backslashes=has_backslashes)

    def read(quoting: bool) -> Grid:
        raw_rows = partial(_parse_rows, file, make_dialect(quoting), options.unescape)
        return find_grid(file.name, raw_rows, options.header, options.is_literal)

    if has_backslashes:
        quoting = True
        grid = read(quoting)
        grid.notes.append('read \\" as a quote inside a text')
    elif options.quoting is None and any('"' in line for line in file.lines()):
        quoting, grid = guess_quoting(file, sample, separator, read)
        if not quoting:
            grid.notes.append("read quotes as ordinary text, because they do not enclose cells")
    else:
        quoting = options.quoting is not False
        grid = read(quoting)

    separator_names = {character: name for name, character in SEPARATORS.items()}
    read_as = {
        "format": "csv",
        "encoding": file.encoding,
        "separator": separator_names.get(separator, separator),
        "quoting": quoting,
    }
    extend_lines = partial(_extend_lines, file, make_dialect(quoting), grid)
    return grid.to_table(read_as, OriginalFile(file, not grid.has_title, extend_lines))


def escape_row(cells: Sequence[Cell]) -> list[str]:
    """Write each cell as text that a spreadsheet will not run as a formula."""
    return [escape_cell(spell(cell)) for cell in cells]


def _parse_rows(file: InputFile, dialect: Dialect, unescape: bool) -> Iterator[tuple[int, Row]]:
    reader = dialect.reader(file.lines(), strict=True)
    too_long = f"has a cell over the limit of {MAX_CELL_CHARS:,} characters. Shorten or remove it"
    line = 1
    try:
        for row in reader:
            whole_row = "\n".join(["", *row])  # one look at this is quicker than one at each cell
            # The csv module's own limit belongs to the whole process, and any library may have raised it.
            if len(whole_row) > MAX_CELL_CHARS and max(map(len, row)) > MAX_CELL_CHARS:
                if reader.line_num == line:
                    raise CellTooLong(f"{file.name}, line {line:,}, {too_long}.")
                raise csv.Error("field limit")
            if unescape and "\n'" in whole_row:
                row = [unescape_cell(cell) for cell in row]
            yield line, row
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


def _extend_lines(file: InputFile, dialect: Dialect, grid: Grid, additions: Additions) -> Iterator[str]:
    """Yield the file's text with new cells at the end of each row. Other lines stay as they are.

    A file with no header gets one, which names the new columns.
    """
    output_dialect = dialect
    if dialect.separator == NO_SEPARATOR:  # a second column needs a separator, and then texts need quotes
        separator = "\t" if ".tsv" in file.name.lower() else ","
        output_dialect = Dialect(separator, quoting=True)

    def extend(text: str, cells: Row, new_cells: Sequence[Cell]) -> str:
        if output_dialect is not dialect:
            return _format_row(output_dialect, [*(cells or [""]), *escape_row(new_cells)])
        missing = grid.width - max(len(cells), 1)
        if missing < 0:  # the row ends in empty cells past the table's width
            text = text.rsplit(dialect.separator, -missing)[0]
        else:
            text += dialect.separator * missing
        return text + _format_row(output_dialect, ["", *escape_row(new_cells)])

    body_lines = (line for line, _ in grid.body(RowCounts()))
    new_rows = zip(body_lines, additions.rows, strict=True)
    next_body_line, new_cells = next(new_rows, (0, []))
    for line, raw_text, cells in _raw_records(file.lines(), dialect):
        text = raw_text.rstrip("\r\n")
        line_ending = raw_text.removeprefix(text)
        if line == 1 and grid.header is None:
            header = [*column_names([""] * grid.width), *additions.columns]
            yield _format_row(output_dialect, header) + (line_ending or "\n")

        if line == next_body_line:
            yield extend(text, cells, new_cells) + line_ending
            next_body_line, new_cells = next(new_rows, (0, []))
        elif grid.is_header([unescape_cell(cell) for cell in cells]):
            if additions.renamed:
                cells = [additions.renamed.get(cell.strip(), cell) for cell in cells]
                text = _format_row(output_dialect, cells)
            yield extend(text, cells, additions.columns) + line_ending
        else:
            yield raw_text


def _raw_records(lines: Iterable[str], dialect: Dialect) -> Iterator[tuple[int, str, Row]]:
    """Yield each row's first line number, its text exactly as the file has it, and its cells."""
    consumed: list[str] = []

    def recorded_lines() -> Iterator[str]:
        for line in lines:
            consumed.append(line)
            yield line

    line_number = 1
    for cells in dialect.reader(recorded_lines(), strict=True):
        yield line_number, "".join(consumed), cells
        line_number += len(consumed)
        consumed.clear()


def _format_row(dialect: Dialect, cells: Sequence[str]) -> str:
    line = io.StringIO()
    writer = csv.writer(line, delimiter=dialect.separator, quotechar='"' if dialect.quoting else None)
    try:
        writer.writerow(cells)
    except csv.Error as error:
        raise SlothError(
            f"A file without quoting cannot hold {' '.join(cells).strip()!r:.80}. Write to another file."
        ) from error
    return line.getvalue().removesuffix("\r\n")
