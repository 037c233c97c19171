"""Reading and writing workbooks. Their libraries are imported late, so that reading CSV starts fast."""

import io
import re
import tempfile
import traceback
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import chain
from pathlib import Path
from typing import Any

from sloth.data.tables.grid import find_grid, is_empty
from sloth.data.tables.header import MAX_TITLE_ROWS
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.table import ReadOptions, Row, Rows, Table
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.cells import Cell, for_json, spell, without_surrogates

EXCEL_MAX_ROWS = 1_048_576
EXCEL_MAX_CELL_CHARS = 32_767
EXCEL_MAX_INTEGER = 10**15  # Excel keeps 15 digits of a number, which would change a longer id
EXCEL_DATES = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}
EXCEL_DATE = re.compile(r"(19|[2-9]\d)[-\d :]+")  # from 1900, with no zone and no part of a second


def sheet_names(file: InputFile) -> list[str]:
    """List the sheets of a workbook. A file that is no workbook has none."""
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(CalamineError), file.open() as raw:
        return CalamineWorkbook.from_filelike(raw).sheet_names
    return []


def read_spreadsheet(file: InputFile, options: ReadOptions) -> Table:
    """Read the chosen sheet of an Excel or OpenDocument workbook, or else its only sheet with a table."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.open() as raw:
            book = CalamineWorkbook.from_filelike(raw)
        names = book.sheet_names
        if options.sheet is not None:
            names = [_find_sheet(names, options.sheet)]
        sheets = {name: _read_sheet(book, name, options.is_literal) for name in names}
    except CalamineError as error:
        raise SlothError(
            f"{file.name} is no readable spreadsheet ({error}). If it is a zip archive, unpack it; "
            "if it has a password, save it without."
        ) from error

    filled = [name for name, rows in sheets.items() if not all(map(is_empty, rows))] or names[:1]
    tables = [name for name in filled if not _is_cover_sheet(sheets[name])] or filled
    if len(tables) > 1:
        raise SlothError(
            f"{file.name} has several sheets: {', '.join(tables)}. "
            f"Choose one with {setting('sheet', 'NAME')}."
        )
    (sheet,) = tables

    rows = [[_int_if_integral(cell) for cell in row] for row in sheets[sheet]]
    grid = find_grid(file.name, lambda: enumerate(map(list, rows), 1), options.header, options.is_literal)
    if len(filled) > 1:
        grid.notes.append(f"read the sheet {sheet}; for another, pass {setting('sheet', 'NAME')}")
    return grid.to_table({"format": "spreadsheet", "sheet": sheet})


def _read_sheet(book: Any, name: str, is_literal: bool) -> list[Row]:
    """Read a sheet's rows, giving the value of a merged cell to every row that it spans."""
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
    except MergedCellsNotSupported:  # OpenDocument
        return book.get_sheet_by_name(name, load_merged_cells=False).to_python()
    rows = sheet.to_python()
    if is_literal or not rows:
        return rows

    # A row with nothing of its own only makes the one above it taller.
    filled_rows = {index for index, row in enumerate(rows) if not is_empty(row)}
    first_row, first_column = sheet.start
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        source_row = top - first_row
        column = left - first_column
        if source_row not in filled_rows or not 0 <= column < len(rows[source_row]):
            continue
        for index in range(source_row + 1, min(bottom - first_row + 1, len(rows))):
            if index in filled_rows:
                rows[index][column] = rows[source_row][column]
    return rows


def _is_cover_sheet(rows: list[Row]) -> bool:
    """Return whether a sheet is only a note about the data: a few lines in one column."""
    return len(rows) <= MAX_TITLE_ROWS and all(len(row) == 1 for row in rows)


def _find_sheet(names: list[str], wanted: str | int) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    by_name = {name.casefold(): name for name in names}
    name = (by_position | by_name).get(str(wanted).casefold())
    if not name:
        raise SlothError(f"There is no sheet {wanted!r}. {suggest(str(wanted), names)}")
    return name


def _int_if_integral(cell: Cell) -> Cell:
    """Turn a whole float back into an integer, since a spreadsheet stores 3 as 3.0."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return cell


def write_excel(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """Write a table as an .xlsx workbook, in constant memory, with no cell that could run as a formula."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    # On a full disk, the library leaves its temporary files behind and its archive open.
    archive = io.BytesIO()
    try:
        with (
            tempfile.TemporaryDirectory(prefix=path.name, dir=path.parent) as parts,
            Workbook(archive, {"constant_memory": True, "tmpdir": parts}) as book,
        ):
            _fill_sheet(book, chain([columns], rows))
    except FileCreateError as error:
        cause = error.args[0]
        traceback.clear_frames(cause.__traceback__)  # closes the archive now, and not noisily at exit
        raise cause from None
    path.write_bytes(archive.getbuffer())


def _fill_sheet(book: Any, rows: Rows) -> None:
    sheet = book.add_worksheet()
    dates = {kind: book.add_format({"num_format": pattern}) for kind, pattern in EXCEL_DATES.items()}
    for number, row in enumerate(rows):
        for position, cell in enumerate(map(for_json, row)):
            if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < EXCEL_MAX_INTEGER):
                failed = sheet.write(number, position, cell)
            elif type(cell) in dates and EXCEL_DATE.fullmatch(str(cell)):
                failed = sheet.write_datetime(number, position, cell, dates[type(cell)])
                sheet.set_column(position, position, 19)  # or Excel shows ####
            else:  # stored as a string, it is never run as a formula
                text = without_surrogates(spell(cell))
                failed = text and sheet.write_string(number, position, text)
            if failed:
                raise SlothError(
                    f"Row {number:,} does not fit in Excel, which holds {EXCEL_MAX_ROWS:,} rows and "
                    f"{EXCEL_MAX_CELL_CHARS:,} characters in a cell. Write .csv or .parquet instead."
                )
