"""Writing a table row by row, in the format that its extension names."""

import csv
import gzip
import io
import json
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from sloth.errors import SlothError
from sloth.files import check_no_overwrite, is_same_file, replacing
from sloth.tables.cells import escape_cell, for_json, spell
from sloth.tables.parquet import extend_parquet, write_parquet
from sloth.tables.table import Additions, Cell, Table, column_names, whole_characters

Rows = Iterable[Sequence[Cell]]

EXCEL_MAX_ROWS = 1_048_576
EXCEL_MAX_CELL_CHARS = 32_767
EXCEL_DATES = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss"}
EXCEL_DATE = re.compile(r"(19|[2-9]\d)[-\d :]+")  # from 1900, with no zone and no part of a second


def write_table(path: Path | None, columns: Sequence[str], rows: Rows) -> None:
    """Replace `path` once every row is written. With no path, write CSV to standard output."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes as a file, whatever the locale
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        _write_delimited(",", sys.stdout, columns, rows)
        return
    suffix = _format_suffix(path)
    if path.is_dir():
        raise SlothError(f"{path} is a folder. Name a file to write, such as {path / 'out.csv'}.")
    if suffix in TEXT_WRITERS:
        with _replacing_text(path) as file:
            TEXT_WRITERS[suffix](file, columns, rows)
    elif path.suffix.lower() in BINARY_WRITERS:
        with replacing(path) as partial_path:
            BINARY_WRITERS[suffix](partial_path, columns, rows)
    else:
        raise SlothError(
            f"Cannot tell which format to write from the name {path.name}. End it with "
            f"{', '.join(TEXT_WRITERS)} (each may be followed by .gz), {' or '.join(BINARY_WRITERS)}."
        )


def check_can_extend(table: Table, source: str, path: Path | None) -> None:
    """Before any work: `path` may be the table's own file only if that can keep all that it holds."""
    if path is None:
        check_no_overwrite([source], ["-"])
    elif not (table.is_whole and _is_copied(table, path, is_in_place=True)):
        check_no_overwrite(
            [source], [path], loss="all but the rows, such as its layout, a title or other sheets"
        )


def write_extended(table: Table, source: str, path: Path | None, new: Additions) -> None:
    """The table with more columns. Over its own file, or in its own typed format, the rest is only copied."""
    is_in_place = path is not None and is_same_file(source, path)
    if not (path and table.stream and _is_copied(table, path, is_in_place)):
        names = [new.renamed.get(name, name) for name in table.own_columns]
        rows = ([*row[: len(names)], *added] for row, added in zip(table.rows(), new.rows, strict=True))
        write_table(path, [*names, *new.columns], rows)
    elif table.extended:
        own = table.stream.written_as(table.read_as["encoding"]) if is_in_place else ()
        with _replacing_text(path, *own) as file:
            file.writelines(table.extended(new))
    else:
        with replacing(path) as partial_path:
            extend_parquet(table.stream, new, partial_path)


def _is_copied(table: Table, path: Path, is_in_place: bool) -> bool:
    """A new CSV file is always the plain kind, whatever the input's separator and encoding."""
    kind, suffix = table.read_as.get("format"), _format_suffix(path)
    if not table.extended:
        return kind == "parquet" and path.suffix.lower() == ".parquet"
    if is_in_place:  # but a file of plain lines has no columns to add to
        return suffix in TEXT_WRITERS or table.read_as.get("separator") != "none"
    return kind != "csv" and suffix == f".{kind}"


def _format_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def _replacing_text(path: Path, mark: bytes = b"", encoding: str = "utf-8") -> Iterator[IO[str]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    errors = "backslashreplace" if encoding == "utf-8" else "strict"  # UTF-8 lacks only halves of emoji
    try:
        with replacing(path) as partial_path, opener(partial_path, "wb") as file:
            file.write(mark)
            with io.TextIOWrapper(file, encoding, errors, newline="") as text:
                yield text
    except UnicodeEncodeError as error:
        raise SlothError(
            f"{path} is in {encoding}, which has no {error.object[error.start]!r}. Write to another file."
        ) from error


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
        cells = map(for_json, row)
        yield json.dumps(dict(zip(names, cells, strict=True)), ensure_ascii=False, default=spell)


def _write_json_lines(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    file.writelines(f"{line}\n" for line in _json_objects(columns, rows))


def _write_json(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    file.write("[")
    file.writelines(f"{',' if i else ''}\n{line}" for i, line in enumerate(_json_objects(columns, rows)))
    file.write("\n]\n")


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
BINARY_WRITERS = {".parquet": write_parquet, ".xlsx": _write_excel}
