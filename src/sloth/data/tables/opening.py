"""Choosing the reader: by what a file holds rather than by its name, so that pipes work too."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from sloth.console import notice
from sloth.data.tables.binary import read_parquet, read_spreadsheet
from sloth.data.tables.delimited import read_delimited
from sloth.data.tables.records import (
    find_records,
    is_json_lines,
    read_dataframe,
    read_json,
    read_json_lines,
    read_records,
)
from sloth.data.tables.stream import Stream
from sloth.data.tables.table import DETECT, ReadOptions, Source, Table, setting
from sloth.errors import SlothError

SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
JSON_START = re.compile(r'\{\s*"|\[\s*[{\["]')


def open_table(source: Source, options: ReadOptions = DETECT) -> Table:
    """Open a path, "-" for standard input, a list or a DataFrame, and print what had to be assumed."""
    if isinstance(source, Table):
        return source
    table = _read_file(source, options) if isinstance(source, str | os.PathLike) else _read_object(source)
    for note in table.notes:
        notice(f"{table.name}: {note}.")
    return table


def _read_object(source: Source) -> Table:
    if hasattr(source, "itertuples") or hasattr(source, "iter_rows"):
        return read_dataframe(source)
    if not isinstance(source, Iterable):
        raise SlothError(f"Cannot read a table from {source!r}. Pass a path, a list or a DataFrame.")
    records = find_records("the dictionary", source) if isinstance(source, Mapping) else list(source)
    return read_records("the list", lambda: records)


def _read_file(source: str | os.PathLike[str], options: ReadOptions) -> Table:
    stream = Stream("-" if str(source) == "-" else Path(source))
    head = stream.head()
    if head.startswith(b"PAR1\x15"):
        return read_parquet(stream)
    if head.startswith(SPREADSHEET_STARTS):
        return read_spreadsheet(stream, options)
    encoding = stream.encoding(options.encoding)
    suffix = Path(stream.name.lower().removesuffix(".gz")).suffix
    start = head.decode(encoding, errors="ignore").lstrip("\ufeff \t\r\n")
    could_be_json = suffix not in (".csv", ".tsv") and not options.separator
    if start and (suffix in (".json", ".jsonl", ".ndjson") or (could_be_json and JSON_START.match(start))):
        read = read_json_lines if is_json_lines(stream, encoding, suffix) else read_json
    else:
        read = read_delimited
    table = read(stream, encoding, options)
    if encoding == "cp1252" and not options.encoding:
        table.notes.append(f"read as Windows-1252; for another encoding, pass {setting('encoding', 'NAME')}")
    return table
