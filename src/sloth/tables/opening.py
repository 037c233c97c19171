"""Choosing the reader: by what a file holds rather than by its name, so that pipes work too."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sloth.console import log
from sloth.errors import SlothError
from sloth.tables.cells import is_sequence
from sloth.tables.delimited import read_delimited
from sloth.tables.documents import YAML_START, read_yaml, refuse_other_formats
from sloth.tables.fasttext import is_fasttext, read_fasttext
from sloth.tables.folders import read_folder
from sloth.tables.nested import with_nested_fields
from sloth.tables.parquet import read_parquet
from sloth.tables.prodigy import with_answers
from sloth.tables.records import (
    find_records,
    is_json_lines,
    read_dataframe,
    read_json,
    read_json_lines,
    read_records,
)
from sloth.tables.spreadsheets import read_spreadsheet, sheet_names
from sloth.tables.stream import Stream
from sloth.tables.table import DETECT, ReadOptions, Source, Table

SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
JSON_START = re.compile(r'\{\s*"|\[\s*[{\["]')


def open_table(source: Source, options: ReadOptions = DETECT) -> Table:
    """Open a path, "-" for standard input, a list or a DataFrame, and print what had to be assumed."""
    if isinstance(source, Table):
        return source
    table = _read_file(source, options) if isinstance(source, str | os.PathLike) else _read_object(source)
    for note in table.notes:
        log.info(f"{table.name}: {note}.")
    return with_nested_fields(with_answers(table))


def names_in(path: str | Path, options: ReadOptions = DETECT) -> set[str]:
    """The exact names of a file's columns and sheets. Prints nothing, and leaves errors for later."""
    names: set[str] = set()
    if not (path := Path(path).expanduser()).is_file():  # a pipe can be read only once
        return names
    with suppress(SlothError):
        if (stream := Stream(path)).head().startswith(SPREADSHEET_STARTS):
            names.update(sheet_names(stream))
    for sheet in list(names) or [""]:
        with suppress(SlothError):
            names.update(
                with_nested_fields(_read_file(path.absolute(), replace(options, sheet=sheet))).columns
            )
    return names


def _read_object(source: Source) -> Table:
    if hasattr(source, "to_pylist"):  # Arrow
        source = source.to_pylist()
    if hasattr(source, "itertuples") or hasattr(source, "iter_rows"):
        return read_dataframe(source)
    if isinstance(source, Mapping):
        name, records = "the dictionary", find_records("the dictionary", source)
    elif is_sequence(source):
        name, records = "the list", list(source)
    else:
        raise SlothError(f"Cannot read a table from {source!r:.60}. Pass a path, a list or a DataFrame.")
    return read_records(name, lambda: records)


def _read_file(source: str | os.PathLike[str], options: ReadOptions) -> Table:
    stream = Stream("-" if str(source) == "-" else Path(source))
    if stream.path.is_dir():
        return read_folder(stream.name, stream.path, options)
    head = stream.head()
    if head.startswith(b"PAR1\x15"):
        return read_parquet(stream)
    if head.startswith(SPREADSHEET_STARTS):
        return read_spreadsheet(stream, options)
    encoding = stream.encoding(options.encoding)
    suffix = Path(stream.name.lower().removesuffix(".gz")).suffix
    start = head.decode(encoding, errors="ignore").lstrip("\ufeff \t\r\n")
    could_be_any = suffix not in (".csv", ".tsv") and not options.separator
    if could_be_any:
        refuse_other_formats(stream.name, start)
    if start and (suffix in (".json", ".jsonl", ".ndjson") or (could_be_any and JSON_START.match(start))):
        read = read_json_lines if is_json_lines(stream, encoding, suffix) else read_json
    elif could_be_any and (suffix in (".yml", ".yaml") or YAML_START.match(start)):
        read = read_yaml
    elif is_fasttext(start) and not options.separator:
        read = read_fasttext
    else:
        read = read_delimited
    return read(stream, encoding, options)
