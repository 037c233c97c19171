"""Writing a table in the format that its extension names, or a copy of its file with more columns."""

import csv
import gzip
import io
import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from sloth.data.tables.delimited import NO_SEPARATOR, Dialect
from sloth.data.tables.grid import Grid, Tally
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.parquet import extend_parquet, write_parquet
from sloth.data.tables.spreadsheets import write_excel
from sloth.data.tables.table import Additions, Row, Rows, Table, column_names
from sloth.errors import SlothError
from sloth.files import check_no_overwrite, is_same_file, replacing
from sloth.runtime.cells import Cell, escape_cell, for_json, spell, unescape_cell

# A text, which is a key if a colon follows; a bracket; or the end of an object, with the space before it.
JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[\[\]{]|(?<!\s)\s*+\}', re.DOTALL)


def write_table(path: Path | None, columns: Sequence[str], rows: Rows) -> None:
    """Replace `path` once every row is written. With no path, write CSV to standard output."""
    if path is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the same bytes as a file, whatever the locale
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace", newline="")
        write_csv(sys.stdout, columns, rows)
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


def write_csv(file: IO[str], columns: Sequence[str], rows: Rows, separator: str = ",") -> None:
    minimal = csv.writer(file, delimiter=separator, lineterminator="\n")
    # Before Python 3.13, the writer does not quote a lone carriage return, which then ends the row.
    quoted = csv.writer(file, delimiter=separator, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in chain([columns], rows):
        cells = _escaped(row)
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


TEXT_WRITERS: dict[str, Callable[[IO[str], Sequence[str], Rows], None]] = {
    ".csv": write_csv,
    ".tsv": partial(write_csv, separator="\t"),
    ".jsonl": _write_json_lines,
    ".json": _write_json,
}
BINARY_WRITERS = {".parquet": write_parquet, ".xlsx": write_excel}


def check_can_extend(table: Table, source: str, path: Path | None) -> None:
    """Before any work: `path` may be the table's own file only if that can keep all that it holds."""
    if path is None:
        check_no_overwrite([source], ["-"])
    elif not (table.original and table.original.is_replaceable and _is_copied(table, path, is_in_place=True)):
        loss = "all but the rows, such as its layout, a title or other sheets"
        check_no_overwrite([source], [path], loss=loss)


def write_extended(table: Table, source: str, path: Path | None, new: Additions) -> None:
    """The table with more columns. Over its own file, or in its own typed format, the rest is only copied."""
    is_in_place = path is not None and is_same_file(source, path)
    if not (path and table.original and _is_copied(table, path, is_in_place)):
        names = [new.renamed.get(name, name) for name in table.own_columns]
        rows = ([*row[: len(names)], *added] for row, added in zip(table.rows(), new.rows, strict=True))
        write_table(path, [*names, *new.columns], rows)
        return
    (file, _, delimited), kind = table.original, table.read_as["format"]
    if kind == "parquet":
        with replacing(path) as partial_path:
            extend_parquet(file, new, partial_path)
        return
    with _replacing_text(path, *(file.written_as() if is_in_place else ())) as copy:
        if delimited:
            copy.writelines(_extended_delimited(file, *delimited, new))
        else:
            copy.writelines(_extended_json(file, kind == "jsonl", new))


def _is_copied(table: Table, path: Path, is_in_place: bool) -> bool:
    """A new CSV file is always the plain kind, whatever the input's separator and encoding."""
    kind, suffix = table.read_as["format"], _format_suffix(path)
    if kind == "parquet":
        return path.suffix.lower() == ".parquet"
    if is_in_place:  # but a file of plain lines has no columns to add to
        return suffix in TEXT_WRITERS or table.read_as.get("separator") != "none"
    return kind != "csv" and suffix == f".{kind}"


def _extended_json(file: InputFile, is_lines: bool, new: Additions) -> Iterator[str]:
    """For a list of objects, or an object on each line."""
    row_depth, depth, answers = 1 if is_lines else 2, 0, iter(new.rows)
    is_ascii = not file.encoding.lower().startswith("utf")

    def change(token: re.Match[str]) -> str:
        nonlocal depth
        if token[1]:
            key = json.loads(token[1], strict=False).strip() if token[2] and depth == row_depth else ""
            return json.dumps(new.renamed[key]) + token[2] if key in new.renamed else token[0]
        depth += 1 if token[0] in "[{" else -1
        if depth != row_depth - 1 or not token[0].endswith("}"):
            return token[0]
        added = dict(zip(new.columns, map(for_json, next(answers)), strict=True))
        members = json.dumps(added, ensure_ascii=is_ascii, default=spell)[1:-1]
        return ("" if token.string[token.start() - 1] == "{" else ", ") + members + token[0]

    for text in file.lines() if is_lines else [file.read()]:
        yield JSON_TOKEN.sub(change, text)


def _extended_delimited(file: InputFile, dialect: Dialect, grid: Grid, new: Additions) -> Iterator[str]:
    """Lines that are no rows stay as they are. A file with no header gets one, which names what is added."""
    written = dialect
    if dialect.separator == NO_SEPARATOR:  # a second column needs a separator, and then texts need quotes
        written = Dialect("\t" if ".tsv" in file.name.lower() else ",", quoting=True)

    def extended(own: str, cells: Row, added: Sequence[Cell]) -> str:
        if written is not dialect:
            return _joined(written, [*(cells or [""]), *_escaped(added)])
        missing = grid.width - max(len(cells), 1)  # below zero, the row ends in empty cells
        kept = own.rsplit(dialect.separator, max(-missing, 0))[0] + dialect.separator * missing
        return kept + _joined(written, ["", *_escaped(added)])

    answers = zip((line for line, _ in grid.body(Tally())), new.rows, strict=True)
    next_line, answer = next(answers, (0, []))
    for line, record, cells in _records(file.lines(), dialect):
        own = record.rstrip("\r\n")
        ending = record.removeprefix(own)
        if line == 1 and grid.header is None:
            yield _joined(written, [*column_names([""] * grid.width), *new.columns]) + (ending or "\n")
        if line == next_line:
            yield extended(own, cells, answer) + ending
            next_line, answer = next(answers, (0, []))
        elif grid.is_header(list(map(unescape_cell, cells))):
            if new.renamed:
                cells = [new.renamed.get(cell.strip(), cell) for cell in cells]
                own = _joined(written, cells)
            yield extended(own, cells, new.columns) + ending
        else:
            yield record


def _records(lines: Iterable[str], dialect: Dialect) -> Iterator[tuple[int, str, Row]]:
    """Each row's first line number, its text as the file has it, and its cells."""
    taken: list[str] = []

    def watched() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    number = 1
    for cells in dialect.reader(watched(), strict=True):
        yield number, "".join(taken), cells
        number += len(taken)
        taken.clear()


def _escaped(cells: Sequence[Cell]) -> list[str]:
    return [escape_cell(spell(cell)) for cell in cells]


def _joined(dialect: Dialect, cells: Sequence[str]) -> str:
    line = io.StringIO()
    writer = csv.writer(line, delimiter=dialect.separator, quotechar='"' if dialect.quoting else None)
    try:
        writer.writerow(cells)
    except csv.Error as error:
        raise SlothError(
            f"A file without quoting cannot hold {' '.join(cells).strip()!r:.80}. Write to another file."
        ) from error
    return line.getvalue().removesuffix("\r\n")
