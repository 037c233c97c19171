"""Excel and OpenDocument workbooks. Their libraries are imported late, so that CSV starts fast."""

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

from sloth.data.tables.grid import MAX_TITLE_ROWS, find_grid, is_empty
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.table import ReadOptions, Row, Rows, Table
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.cells import Cell, for_json, spell, without_surrogates

EXCEL_MAX_ROWS = 1_048_576
EXCEL_MAX_CELL_CHARS = 32_767
EXCEL_DATES = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}
EXCEL_DATE = re.compile(r"(19|[2-9]\d)[-\d :]+")  # from 1900, with no zone and no part of a second


def sheet_names(file: InputFile) -> list[str]:
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(CalamineError), file.open() as raw:
        return CalamineWorkbook.from_filelike(raw).sheet_names
    return []


def read_spreadsheet(file: InputFile, options: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.open() as raw:
            book = CalamineWorkbook.from_filelike(raw)
        names = book.sheet_names if options.sheet is None else [_sheet_name(book.sheet_names, options.sheet)]
        sheets = {name: book.get_sheet_by_name(name).to_python() for name in names}
    except CalamineError as error:
        raise SlothError(
            f"{file.name} is no readable spreadsheet ({error}). If it is a zip archive, unpack it; "
            "if it has a password, save it without."
        ) from error
    filled = [name for name, rows in sheets.items() if not all(map(is_empty, rows))] or names[:1]
    tables = [name for name in filled if not _is_cover(sheets[name])] or filled
    if len(tables) > 1:
        raise SlothError(
            f"{file.name} has several sheets: {', '.join(tables)}. "
            f"Choose one with {setting('sheet', 'NAME')}."
        )
    rows = [[_int_if_integral(cell) for cell in row] for row in sheets[tables[0]]]
    grid = find_grid(file.name, lambda: enumerate(map(list, rows), 1), options.header)
    if len(filled) > 1:
        grid.notes.append(f"read the sheet {tables[0]}; for another, pass {setting('sheet', 'NAME')}")
    return grid.table({"format": "spreadsheet", "sheet": tables[0]})


def _is_cover(rows: list[Row]) -> bool:
    """A few lines in one column are a note about the data."""
    return len(rows) <= MAX_TITLE_ROWS and all(len(row) == 1 for row in rows)


def _sheet_name(names: list[str], wanted: str | int) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    by_name = {name.casefold(): name for name in names}
    if name := (by_position | by_name).get(str(wanted).casefold()):
        return name
    raise SlothError(f"There is no sheet {wanted!r}. {suggest(str(wanted), names)}")


def _int_if_integral(cell: Cell) -> Cell:
    """A spreadsheet stores 3 as 3.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def write_excel(path: Path, columns: Sequence[str], rows: Rows) -> None:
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
    dates = {kind: book.add_format({"num_format": shown}) for kind, shown in EXCEL_DATES.items()}
    for number, row in enumerate(rows):
        for position, cell in enumerate(map(for_json, row)):
            # Excel keeps 15 digits of a number, which would change a long id.
            if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 10**15):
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
