"""Writing a table in the format that its file's extension names."""

import csv
import gzip
import io
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from sloth.data.tables.delimited import escape_row
from sloth.data.tables.parquet import write_parquet
from sloth.data.tables.spreadsheets import write_excel
from sloth.data.tables.table import Rows, column_names
from sloth.errors import SlothError
from sloth.files import replacing
from sloth.runtime.cells import for_json, spell


def write_table(path: Path | None, columns: Sequence[str], rows: Rows) -> None:
    """Write a table to a file, which is replaced only once every row is written.

    Args:
        path: The file, whose extension gives the format. None writes CSV to standard output.
        columns: The column names.
        rows: The rows, which are read once.

    Raises:
        SlothError: If the extension names no format, or the format cannot hold the rows.
    """
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # write the same bytes as to a file, in any locale
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        write_csv(sys.stdout, columns, rows)
        return
    if path.is_dir():
        raise SlothError(f"{path} is a folder. Name a file to write, such as {path / 'out.csv'}.")

    suffix = format_suffix(path)
    if suffix in TEXT_WRITERS:
        with replacing_text(path) as file:
            TEXT_WRITERS[suffix](file, columns, rows)
    elif path.suffix.lower() in BINARY_WRITERS:
        with replacing(path) as partial_path:
            BINARY_WRITERS[suffix](partial_path, columns, rows)
    else:
        raise SlothError(
            f"Cannot tell which format to write from the name {path.name}. End it with "
            f"{', '.join(TEXT_WRITERS)} (each may be followed by .gz), {' or '.join(BINARY_WRITERS)}."
        )


def format_suffix(path: Path) -> str:
    """Return the lower-case extension that names a file's format, ignoring a final `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


@contextmanager
def replacing_text(path: Path, byte_order_mark: bytes = b"", encoding: str = "utf-8") -> Iterator[IO[str]]:
    """Open a text file that replaces `path` when the block ends. A `.gz` file is compressed."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    errors = "backslashreplace" if encoding == "utf-8" else "strict"  # UTF-8 lacks only halves of emoji
    try:
        with replacing(path) as partial_path, opener(partial_path, "wb") as file:
            file.write(byte_order_mark)
            with io.TextIOWrapper(file, encoding, errors, newline="") as text:
                yield text
    except UnicodeEncodeError as error:
        raise SlothError(
            f"{path} is in {encoding}, which has no {error.object[error.start]!r}. Write to another file."
        ) from error


def write_csv(file: IO[str], columns: Sequence[str], rows: Rows, separator: str = ",") -> None:
    """Write a header and rows as CSV, escaping any cell that a spreadsheet would run as a formula."""
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    # Before Python 3.13, the writer does not quote a lone carriage return, which then ends the row.
    quoting_writer = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in chain([columns], rows):
        cells = escape_row(row)
        if "\r" in "".join(cells):
            quoting_writer.writerow(cells)
        else:
            writer.writerow(cells)


def _json_objects(columns: Sequence[str], rows: Rows) -> Iterator[str]:
    names = column_names(columns)  # a repeated key would lose a column
    for row in rows:
        record = dict(zip(names, map(for_json, row), strict=True))
        yield json.dumps(record, ensure_ascii=False, default=spell)


def _write_json_lines(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    file.writelines(f"{line}\n" for line in _json_objects(columns, rows))


def _write_json(file: IO[str], columns: Sequence[str], rows: Rows) -> None:
    file.write("[")
    separator = "\n"
    for line in _json_objects(columns, rows):
        file.write(separator + line)
        separator = ",\n"
    file.write("\n]\n")


TEXT_WRITERS: dict[str, Callable[[IO[str], Sequence[str], Rows], None]] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, separator="\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
}
BINARY_WRITERS = {".parquet": write_parquet, ".xlsx": write_excel}
