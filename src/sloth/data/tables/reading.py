"""Choosing the reader: by what a file holds rather than by its name, so that pipes work too."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sloth.console import log
from sloth.data.tables import records
from sloth.data.tables.delimited import read_delimited
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.labelling_tools import is_fasttext, read_fasttext, with_prodigy_answers
from sloth.data.tables.names import name_key
from sloth.data.tables.parquet import read_parquet
from sloth.data.tables.spreadsheets import read_spreadsheet, sheet_names
from sloth.data.tables.table import DETECT, ReadOptions, Row, Source, Table, count_of
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.cells import MAX_CELL_CHARS, is_sequence

SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
JSON_START = re.compile(r'\{\s*"|\[\s*[{\["]')
# A key, and then or further down a list of objects.
YAML_START = re.compile(r"(?=(?:#.*\n|---|\s)*+(?:- )?[\w-]+:\s)(?:.*\n)*? *- \w+: .*\n +\w+:")
# Structured text that must not be taken for lines of text.
UNREAD_STARTS = {
    "XML or HTML": re.compile(r"<\?xml|<!doctype|<([\w:-]+)[^<>\n]*>\s*\n\s*<(?!/?\1\b)", re.IGNORECASE),
    "TOML": re.compile(r"(?:#.*\n|\s|[\w-]+ = .*)*+\[\[[\w.-]+\]\]\s*\n"),
    "ARFF": re.compile(r"(?:%.*\n|\s)*+@relation\s", re.IGNORECASE),
    "Rasa's Markdown": re.compile(r"## *intent:"),
}
TEXT_SUFFIXES = {".txt", ".text", ".md", ".rst", ".eml", ".html", ".htm"}
SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test"}


def open_table(source: Source, options: ReadOptions = DETECT) -> Table:
    """Open a path, "-" for standard input, a list or a DataFrame, and log what had to be assumed."""
    if isinstance(source, Table):
        return source
    table = _read_file(source, options) if isinstance(source, str | os.PathLike) else _read_object(source)
    for note in table.notes:
        log.info(f"{table.name}: {note}.")
    table = records.with_nested_fields(with_prodigy_answers(table))
    table = replace(table, decimal_mark=options.decimal_mark)
    if options.id is None:
        return table
    place = next(
        (at for at, name in enumerate(table.columns) if name_key(name) == name_key(options.id)), None
    )
    if place is None and options.needs_id:
        raise SlothError(f"{table.name} has no column {options.id}. {suggest(options.id, table.columns)}")
    return replace(table, ids=place)


def names_in(path: str | Path, options: ReadOptions = DETECT) -> set[str]:
    """The exact names of a file's columns and sheets. Logs nothing, and leaves errors for later."""
    if not (path := Path(path).expanduser()).is_file():  # a pipe can be read only once
        return set()
    names: set[str] = set()
    with suppress(SlothError):
        if (file := InputFile(path)).head().startswith(SPREADSHEET_STARTS):
            names.update(sheet_names(file))
    for sheet in list(names) or [""]:
        with suppress(SlothError):
            table = _read_file(path.absolute(), replace(options, sheet=sheet))
            names.update(records.with_nested_fields(table).columns)
    return names


def _read_object(source: Source) -> Table:
    if hasattr(source, "to_pylist"):  # Arrow
        source = source.to_pylist()
    if hasattr(source, "itertuples") or hasattr(source, "iter_rows"):
        return records.read_dataframe(source)
    if isinstance(source, Mapping):
        name, rows = "the dictionary", records.find_records("the dictionary", source)
    elif is_sequence(source):
        name, rows = "the list", list(source)
    else:
        raise SlothError(f"Cannot read a table from {source!r:.60}. Pass a path, a list or a DataFrame.")
    return records.read_records(name, lambda: rows)


def _read_file(source: str | os.PathLike[str], options: ReadOptions) -> Table:
    file = InputFile("-" if str(source) == "-" else Path(source), options.encoding)
    if file.path.is_dir():
        return _read_folder(file.name, file.path, options.encoding)
    head = file.head()
    if head.startswith(b"PAR1\x15"):
        return read_parquet(file)
    if head.startswith(SPREADSHEET_STARTS):
        return read_spreadsheet(file, options)
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    start = head.decode(file.encoding, errors="ignore").lstrip("\ufeff \t\r\n")
    could_be_any = suffix not in (".csv", ".tsv") and not options.separator
    for known, pattern in UNREAD_STARTS.items():
        if could_be_any and pattern.match(start):
            raise SlothError(
                f"{file.name} is {known}, which is no table. Save its rows as CSV or JSON; "
                f"or if each line is a text, pass {setting('separator', 'none')}."
            )
    if start and (suffix in (".json", ".jsonl", ".ndjson") or (could_be_any and JSON_START.match(start))):
        read = records.read_json_lines if records.is_json_lines(file, suffix) else records.read_json
        return read(file, options.header)
    if could_be_any and (suffix in (".yml", ".yaml") or YAML_START.match(start)):
        return records.read_yaml(file)
    if is_fasttext(start) and not options.separator:
        return read_fasttext(file)
    return read_delimited(file, options)


def _read_folder(name: str, folder: Path, encoding: str | None) -> Table:
    """A folder for each class, and in it a file for each text. Texts with no such folder have no labels."""
    found = [path.relative_to(folder) for path in _files(folder)]
    texts = [path for path in found if _is_text(path)]
    if split := next((p.parts[0] for p in texts if len(p.parts) > 2 and p.parts[0].lower() in SPLITS), None):
        raise SlothError(f"{name} holds splits, not classes. Name one of them, such as {Path(name, split)}.")
    classified = [path for path in texts if len(path.parts) > 1]
    if not (files := classified or [path for path in texts if path.suffix.lower() == ".txt"]):
        raise SlothError(
            f"{name} is a folder with no text files. Name a table in it, "
            "or give it a folder of .txt files for each class."
        )

    def rows() -> Iterator[Row]:
        for path in files:
            text = InputFile(folder / path, encoding).read(MAX_CELL_CHARS + 2)  # one may be a byte-order mark
            if len(text) > MAX_CELL_CHARS:
                limit = f"{MAX_CELL_CHARS:,} characters"
                raise SlothError(f"{folder / path} is over the limit of {limit}. Shorten or remove it.")
            row = [path.as_posix(), text]
            yield [*row, path.parts[0]] if classified else row

    notes = []
    if skipped := sorted(set(found) - set(files)):
        notes.append(
            f"skipped {count_of(len(skipped), 'file')} that cannot be rows, starting with {skipped[0]}"
        )
    columns = ["id", "text", "label"] if classified else ["id", "text"]
    return Table(name, columns, rows, read_as={"format": "folders"}, notes=notes)


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """At any depth, through links that do not lead back up, and without what is hidden."""
    if (real := folder.resolve()) in above:
        return
    try:
        entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise SlothError(f"Could not read {folder}: {error.strerror}.") from error
    for path in entries:
        yield from [path] if path.is_file() else _files(path, (*above, real)) if path.is_dir() else ()


def _is_text(path: Path) -> bool:
    """Collections of mail and news number their files, with no extension that names a format."""
    extension = path.suffix.lower()
    return extension in TEXT_SUFFIXES or not 1 < len(extension) <= 8 or extension[1:].isdigit()
