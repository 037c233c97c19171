"""Excel and OpenDocument workbooks. Their library is imported late, so that CSV starts fast."""

from contextlib import suppress
from dataclasses import replace

from sloth.errors import SlothError, setting, suggest
from sloth.tables.grid import find_layout, is_empty
from sloth.tables.header import MAX_TITLE_ROWS
from sloth.tables.stream import Stream
from sloth.tables.table import Cell, ReadOptions, Row, Table


def sheet_names(stream: Stream) -> list[str]:
    from python_calamine import CalamineError, CalamineWorkbook

    with suppress(CalamineError), stream.open() as file:
        return CalamineWorkbook.from_filelike(file).sheet_names
    return []


def read_spreadsheet(stream: Stream, options: ReadOptions) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with stream.open() as file:
            book = CalamineWorkbook.from_filelike(file)
        names = book.sheet_names if options.sheet is None else [_sheet_name(book.sheet_names, options.sheet)]
        sheets = {name: book.get_sheet_by_name(name).to_python() for name in names}
    except CalamineError as error:
        raise SlothError(
            f"{stream.name} is no readable spreadsheet ({error}). If it is a zip archive, unpack it; "
            "if it has a password, save it without."
        ) from error
    filled = [name for name, rows in sheets.items() if not all(map(is_empty, rows))] or names[:1]
    tables = [name for name in filled if not _is_cover(sheets[name])] or filled
    if len(tables) > 1:
        raise SlothError(
            f"{stream.name} has several sheets: {', '.join(tables)}. "
            f"Choose one with {setting('sheet', 'NAME')}."
        )
    rows = [[_whole(cell) for cell in row] for row in sheets[tables[0]]]
    layout = find_layout(stream.name, lambda: enumerate(map(list, rows), 1), options.header)
    if len(filled) > 1:
        layout.notes.append(f"read the sheet {tables[0]}; for another, pass {setting('sheet', 'NAME')}")
    table = layout.table(layout.check(), {"format": "spreadsheet", "sheet": tables[0]})
    return replace(table, is_whole=False)  # a workbook also has formulas, formatting and other sheets


def _is_cover(rows: list[Row]) -> bool:
    """A few lines in one column are a note about the data."""
    return len(rows) <= MAX_TITLE_ROWS and all(len(row) == 1 for row in rows)


def _sheet_name(names: list[str], wanted: str | int) -> str:
    by_position = {str(position): name for position, name in enumerate(names, 1)}
    by_name = {name.casefold(): name for name in names}
    if name := (by_position | by_name).get(str(wanted).casefold()):
        return name
    raise SlothError(f"There is no sheet {wanted!r}. {suggest(str(wanted), names)}")


def _whole(cell: Cell) -> Cell:
    """A spreadsheet stores 3 as 3.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell
