"""Writing a table row by row, in the format that its extension names."""

import csv
import gzip
import io
import json
import math
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from sloth.data.tables.cells import escape_cell, spell
from sloth.data.tables.table import Cell, column_names, whole_characters
from sloth.errors import SlothError
from sloth.files import replacing

Rows = Iterable[Sequence[Cell]]

PARQUET_GROUP_ROWS = 20_000
EXCEL_MAX_ROWS = 1_048_576
EXCEL_MAX_CELL_CHARS = 32_767


def write_table(path: Path | None, columns: Sequence[str], rows: Rows) -> None:
    """Replace `path` once every row is written. With no path, write CSV to standard output."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes as a file, whatever the locale
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        _write_delimited(",", sys.stdout, columns, rows)
        return
    is_gzip = path.suffix.lower() == ".gz"
    suffix = Path(path.stem if is_gzip else path.name).suffix.lower()
    if path.is_dir():
        raise SlothError(f"{path} is a folder. Name a file to write, such as {path / 'out.csv'}.")
    if suffix in TEXT_WRITERS:
        opener: Any = gzip.open if is_gzip else open
        with (
            replacing(path) as partial_path,
            opener(partial_path, "wt", encoding="utf-8", errors="backslashreplace", newline="") as file,
        ):
            TEXT_WRITERS[suffix](file, columns, rows)
    elif suffix in BINARY_WRITERS and not is_gzip:
        with replacing(path) as partial_path:
            BINARY_WRITERS[suffix](partial_path, columns, rows)
    else:
        raise SlothError(
            f"Cannot tell which format to write from the name {path.name}. End it with "
            f"{', '.join(TEXT_WRITERS)} (each may be followed by .gz), {' or '.join(BINARY_WRITERS)}."
        )


def _write_delimited(separator: str, file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    minimal = csv.writer(file, delimiter=separator, lineterminator="\n")
    # Before Python 3.13, the writer does not quote a lone carriage return, which then ends the row.
    quoted = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in chain([columns], rows):
        cells = [escape_cell(spell(cell)) for cell in row]
        (quoted if "\r" in "".join(cells) else minimal).writerow(cells)


def _json_objects(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    names = column_names(columns)  # a repeated key would lose a column
    for row in rows:
        cells = map(_finite, row)
        yield json.dumps(dict(zip(names, cells, strict=True)), ensure_ascii=False, default=spell)


def _finite(cell: Cell) -> Cell:
    return None if isinstance(cell, float) and not math.isfinite(cell) else cell


def _write_json_lines(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    file.writelines(f"{line}\n" for line in _json_objects(columns, rows))


def _write_json(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    file.write("[")
    file.writelines(f"{',' if i else ''}\n{line}" for i, line in enumerate(_json_objects(columns, rows)))
    file.write("\n]\n")


def _write_parquet(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """A Parquet column has one type, known only after its last row: so park the rows, then convert."""
    import pickle

    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    def common_type(kinds: list[Any]) -> Any:
        try:
            schemas = [arrow.schema({"cell": kind}) for kind in kinds]
            return arrow.unify_schemas(schemas, promote_options="permissive").types[0]
        except arrow.ArrowException:
            return arrow.string()

    def type_of(cells: Sequence[Cell]) -> Any:
        try:
            return arrow.array(cells).type
        except (arrow.ArrowException, OverflowError, UnicodeError):
            return arrow.string()

    def column(cells: Sequence[Cell], kind: Any) -> Any:
        if kind == arrow.string():
            cells = [None if cell is None else spell(cell).encode(errors="replace") for cell in cells]
        return arrow.array(cells, kind)

    remaining = iter(rows)
    with tempfile.TemporaryFile(dir=path.parent) as parked:
        types = [[arrow.null()] * len(columns)]
        while group := list(zip(*islice(remaining, PARQUET_GROUP_ROWS), strict=True)):
            types.append([type_of(cells) for cells in group])
            pickle.dump(group, parked)
        kinds = [common_type(list(seen)) for seen in zip(*types, strict=True)]
        schema = arrow.schema(zip(column_names(columns), kinds, strict=True))
        parked.seek(0)
        with ParquetWriter(path, schema) as writer:
            for _ in types[1:]:
                writer.write_table(arrow.table(list(map(column, pickle.load(parked), kinds)), schema=schema))


def _write_excel(path: Path, columns: Sequence[str], rows: Rows) -> None:
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    # On a full disk, the library leaves its temporary files behind and its archive open.
    archive = io.BytesIO()
    try:
        with (
            tempfile.TemporaryDirectory(prefix=path.name, dir=path.parent) as parts,
            Workbook(archive, {"constant_memory": True, "tmpdir": parts}) as book,
        ):
            _fill_sheet(book.add_worksheet(), chain([columns], rows))
    except FileCreateError as error:
        cause = error.args[0]
        traceback.clear_frames(cause.__traceback__)  # closes the archive now, and not noisily at exit
        raise cause from None
    path.write_bytes(archive.getbuffer())


def _fill_sheet(sheet: Any, rows: Rows) -> None:
    for number, row in enumerate(rows):
        for position, cell in enumerate(map(_finite, row)):
            # Excel keeps 15 digits of a number, which would change a long id.
            if isinstance(cell, float) or (isinstance(cell, int) and abs(cell) < 10**15):
                failed = sheet.write(number, position, cell)
            else:  # stored as a string, it is never run as a formula
                text = whole_characters(spell(cell))
                failed = text and sheet.write_string(number, position, text)
            if failed:
                raise SlothError(
                    f"Row {number:,} does not fit in Excel, which holds {EXCEL_MAX_ROWS:,} rows and "
                    f"{EXCEL_MAX_CELL_CHARS:,} characters in a cell. Write .csv or .parquet instead."
                )


TEXT_WRITERS: dict[str, Callable[[IO[str], Sequence[str], Rows], None]] = {
    ".csv": partial(_write_delimited, ","),
    ".tsv": partial(_write_delimited, "\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
}
BINARY_WRITERS = {".parquet": _write_parquet, ".xlsx": _write_excel}
