"""Opening any source as a table. A file's format is told by its content, so that pipes work too."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sloth.console import log
from sloth.data.tables import arrow, records
from sloth.data.tables.chats import with_chat_columns
from sloth.data.tables.class_names import class_names_in
from sloth.data.tables.delimited import read_delimited
from sloth.data.tables.filtering import filter_rows
from sloth.data.tables.folders import read_folder
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.labelling_tools import is_fasttext, read_fasttext, with_prodigy_answers
from sloth.data.tables.names import name_key
from sloth.data.tables.nested import FLAT_FORMATS, with_nested_fields
from sloth.data.tables.parquet import read_parquet
from sloth.data.tables.parquet_folder import PARQUET_START, is_parquet_folder
from sloth.data.tables.spreadsheets import read_spreadsheet, sheet_names
from sloth.data.tables.table import DETECT, ReadOptions, Source, Table
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.cells import is_sequence

SPREADSHEET_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
JSON_START = re.compile(r'\{\s*"|\[\s*[{\["]')
# A key, and then or further down a list of objects.
YAML_START = re.compile(r"(?=(?:#.*\n|---|\s)*+(?:- )?[\w-]+:\s)(?:.*\n)*? *- \w+: .*\n +\w+:")
# Structured formats that hold no table, and must not be mistaken for plain lines of text.
UNSUPPORTED_STARTS = {
    "XML or HTML": re.compile(r"<\?xml|<!doctype|<([\w:-]+)[^<>\n]*>\s*\n\s*<(?!/?\1\b)", re.IGNORECASE),
    "TOML": re.compile(r"(?:#.*\n|\s|[\w-]+ = .*)*+\[\[[\w.-]+\]\]\s*\n"),
    "ARFF": re.compile(r"(?:%.*\n|\s)*+@relation\s", re.IGNORECASE),
    "Rasa's Markdown": re.compile(r"## *intent:"),
}


def open_table(source: Source, options: ReadOptions = DETECT) -> Table:
    """Open a file or a Python object as a table, and log whatever had to be assumed.

    Args:
        source: A path, "-" for standard input, a list, a dict of columns or a DataFrame.
        options: How to read a file.

    Raises:
        SlothError: If the source is no table, or is ambiguous. The message names the option that helps.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        table = _read_file(source, options)
    else:
        table = _read_object(source, options)
    for note in table.notes:
        log.info(f"{table.name}: {note}.")

    table = with_nested_fields(with_prodigy_answers(table))
    if table.read_as.get("format") not in FLAT_FORMATS and not options.is_literal:
        table = with_chat_columns(table)
    return replace(
        filter_rows(table, options),
        decimal_mark=options.decimal_mark,
        ids=_find_id_column(table, options),
        missing=options.missing or (),
        is_literal=options.is_literal,
    )


def names_in(path: str | Path, options: ReadOptions = DETECT) -> set[str]:
    """Collect the names of a file's columns and sheets, silently. An unreadable file has none."""
    path = Path(path).expanduser()
    if not path.is_file():  # a pipe can be read only once
        return set()

    sheets = []
    with suppress(SlothError):
        file = InputFile(path)
        if file.head().startswith(SPREADSHEET_STARTS):
            sheets = sheet_names(file)

    names = set(sheets)
    for sheet in sheets or [""]:
        with suppress(SlothError):
            table = _read_file(path.absolute(), replace(options, sheet=sheet))
            names.update(with_nested_fields(table).columns)
    return names


def _find_id_column(table: Table, options: ReadOptions) -> int | None:
    if options.id is None:
        return None
    for index, name in enumerate(table.columns):
        if name_key(name) == name_key(options.id):
            return index
    if options.needs_id:
        raise SlothError(f"{table.name} has no column {options.id}. {suggest(options.id, table.columns)}")
    return None


def _read_object(source: Source, options: ReadOptions) -> Table:
    if arrow.is_hugging_face_dataset(source):
        return arrow.read_hugging_face_dataset(source)
    if hasattr(source, "to_pylist"):  # Arrow
        table = _read_object(source.to_pylist(), options)
        if not hasattr(source, "schema"):
            return table
        return replace(table, class_names=class_names_in(source.schema.metadata))
    if hasattr(source, "itertuples") or hasattr(source, "iter_rows"):  # pandas or Polars
        return records.read_dataframe(source)

    if isinstance(source, Mapping):
        name = "the dictionary"
        rows = records.find_records(name, source, options.sheet)
    elif is_sequence(source):
        name = "the list"
        rows = list(source)
    else:
        raise SlothError(f"Cannot read a table from {source!r:.60}. Pass a path, a list or a DataFrame.")
    return records.read_records(name, lambda: rows)


def _read_file(source: str | os.PathLike[str], options: ReadOptions) -> Table:
    file = InputFile("-" if str(source) == "-" else Path(source), options.encoding)
    if arrow.is_saved_dataset(file.path):
        return arrow.read_saved_dataset(file.name, file.path)
    if is_parquet_folder(file.path):
        return read_parquet(file)
    if file.path.is_dir():
        return read_folder(file.name, file.path, options.encoding)

    head = file.head()
    if head.startswith(PARQUET_START):
        return read_parquet(file)
    if head.startswith(SPREADSHEET_STARTS):
        return read_spreadsheet(file, options)

    start = head.decode(file.encoding, errors="ignore").lstrip("\ufeff \t\r\n")
    suffix = Path(file.name.lower().removesuffix(".gz")).suffix
    is_delimited = suffix in (".csv", ".tsv") or bool(options.separator)
    if not is_delimited:
        _check_is_supported(file.name, start)

    is_named_json = suffix in (".json", ".jsonl", ".ndjson")
    if start and (is_named_json or (not is_delimited and JSON_START.match(start))):
        if records.is_json_lines(file, suffix):
            return records.read_json_lines(file, options.header)
        return records.read_json(file, options.header, options.sheet)
    if not is_delimited and (suffix in (".yml", ".yaml") or YAML_START.match(start)):
        return records.read_yaml(file, options.sheet)
    if is_fasttext(start) and not options.separator:
        return read_fasttext(file)
    return read_delimited(file, options)


def _check_is_supported(name: str, start: str) -> None:
    for file_format, pattern in UNSUPPORTED_STARTS.items():
        if pattern.match(start):
            raise SlothError(
                f"{name} is {file_format}, which is no table. Save its rows as CSV or JSON; "
                f"or if each line is a text, pass {setting('separator', 'none')}."
            )
