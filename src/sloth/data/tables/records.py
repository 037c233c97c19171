"""Tables that come as objects: JSON, JSON Lines, YAML, Python lists and DataFrames."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

import yaml

from sloth.data.tables import labelling_tools as tools
from sloth.data.tables.grid import find_grid
from sloth.data.tables.input_file import MAX_LINE_CHARS, InputFile
from sloth.data.tables.table import Original, Row, Table, column_names
from sloth.errors import SlothError, setting
from sloth.runtime.cells import Cell, is_sequence, leaves

DECODER = json.JSONDecoder(strict=False)  # hand-made files have raw tabs inside their strings
NESTED_SAMPLE_ROWS = 2000
MAX_FIELDS = 1000  # in one column; with more, its keys are data, such as words and their counts


def read_records(
    name: str,
    records: Callable[[], Iterable[Any]],
    has_header: bool | None = False,
    original: Original | None = None,
) -> Table:
    """Dictionaries, whose keys are the columns; or sequences or single texts, which have no names."""
    if tools.is_label_studio_task(first := next(iter(records()), None)):
        return tools.read_label_studio(name, records)
    if tools.is_squad(first):
        return tools.read_squad(name, records)
    keys: dict[Any, None] = {}
    shapes: set[int | None] = set()
    for number, record in enumerate(records(), 1):
        if isinstance(record, Mapping):
            keys.update(dict.fromkeys(record))
            shapes.add(None)
        else:
            shapes.add(len(_cells(record)))
        if len(shapes) > 1:
            raise SlothError(
                f"{name}, row {number:,}, is not shaped like the rows before it. "
                "Make all rows texts, or lists of one length, or objects."
            )
    if not shapes:
        raise SlothError(f"{name} is empty. It needs at least one row of text.")
    if (width := shapes.pop()) is None:
        columns = column_names(list(keys))
        return Table(name, columns, lambda: ([*map(row.get, keys)] for row in records()), original=original)
    if has_header is False:
        columns = column_names([""] * width)
        return Table(name, columns, lambda: map(_cells, records()), has_header=False)
    return find_grid(name, lambda: enumerate(map(_cells, records()), 1), has_header).table({})


def _cells(record: Any) -> Row:
    return list(record) if is_sequence(record) else [record]


def read_dataframe(frame: Any) -> Table:
    def rows() -> Iterator[Row]:
        if hasattr(frame, "iter_rows"):  # Polars
            return map(list, frame.iter_rows())
        # pandas has four spellings of a missing value, and Table has one.
        cells = frame.astype(object).where(frame.notna(), None)
        return map(list, cells.itertuples(index=False, name=None))

    return Table("the DataFrame", column_names(list(frame.columns)), rows, read_as={"format": "dataframe"})


def read_json_lines(file: InputFile, has_header: bool | None) -> Table:
    def records() -> Iterator[Any]:
        for number, line in enumerate(file.lines(), 1):
            if line.strip():
                yield _parse(file.name, line.strip(), number)

    return _read_as("jsonl", file, read_records(file.name, records, has_header or False, Original(file)))


def read_json(file: InputFile, has_header: bool | None) -> Table:
    document = _parse(file.name, file.read(), 1)
    records = find_records(file.name, document)
    if not (records and isinstance(records[0], list)):
        has_header = False
    original = Original(file) if records is document else None
    return _read_as("json", file, read_records(file.name, lambda: records, has_header, original))


def read_yaml(file: InputFile) -> Table:
    """Every value stays a text: YAML's own types would make the class `no` false, and 1.10 a number."""
    try:
        with file.text() as text:
            documents = list(yaml.load_all(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
    except yaml.YAMLError as error:
        raise SlothError(
            f"{file.name} is not valid YAML ({' '.join(str(error).split())}). "
            f"Mend it; or if each line is a text, pass {setting('separator', 'none')}."
        ) from error
    records: list[Any] = []
    for document in documents:
        if isinstance(document, Mapping) and "nlu" in document:
            records += tools.rasa_examples(file.name, document["nlu"])
        else:
            records += find_records(file.name, document)
    return _read_as("yaml", file, read_records(file.name, lambda: records))


def _read_as(kind: str, file: InputFile, table: Table) -> Table:
    return replace(table, read_as={"format": kind, "encoding": file.encoding} | table.read_as)


def is_json_lines(file: InputFile, suffix: str) -> bool:
    """Whether a whole value is on the first line, with more after it. Extensions often get this wrong."""
    with file.open() as raw:
        head = raw.read(MAX_LINE_CHARS).decode(file.encoding, errors="ignore").removeprefix("\ufeff")
    lines = re.split(r"[\r\n]+", head.strip(), maxsplit=1)
    try:
        first = DECODER.decode(lines[0])
    except (ValueError, RecursionError):
        return suffix == ".jsonl" and len(lines[0].strip()) > 1 and not head.lstrip().startswith("[")
    return len(lines) > 1 or (suffix == ".jsonl" and isinstance(first, dict))


def _parse(name: str, text: str, first_line: int) -> Any:
    try:
        return DECODER.decode(text)
    except RecursionError as error:
        raise SlothError(f"{name}, line {first_line:,}, is nested too deeply. Flatten it.") from error
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        problem = getattr(error, "msg", error)
        raise SlothError(
            f"{name}, line {line:,}, is not valid JSON ({problem}). Mend or remove it."
        ) from error


def find_records(name: str, document: Any) -> list[Any]:
    """The rows of a JSON document, in the layouts that pandas and web services write."""
    if not isinstance(document, Mapping):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    if tools.is_label_studio_task(document) or tools.is_squad(document):
        return [document]
    tables = [key for key, value in document.items() if _is_list_of_rows(value)]
    if _has_column_of_lists(values):
        tables = []
    if len(tables) > 1:
        raise SlothError(
            f"{name} holds several tables ({', '.join(tables)}). Save each in a file of its own."
        )
    if tables:
        return document[tables[0]]
    if values and all(map(is_sequence, values)):
        values = list(map(list, values))
        if len(set(map(len, values))) > 1:
            raise SlothError(f"The columns of {name} differ in length. Give each one a cell for every row.")
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(value, Mapping) for value in values):
        inner_keys = dict.fromkeys(key for value in values for key in value)
        if all(str(key).isdigit() for key in inner_keys):  # columns, each keyed by row number
            return [{column: cells.get(key) for column, cells in document.items()} for key in inner_keys]
        return [{"id": key, **value} for key, value in document.items()]
    return [document]


def _has_column_of_lists(values: list[Any]) -> bool:
    """Lists are not rows but cells, such as labels, where a column of texts is just as long."""
    if not all(isinstance(value, list) and value for value in values) or len(set(map(len, values))) != 1:
        return False
    firsts = [value[0] for value in values]
    return any(isinstance(cell, str) for cell in firsts) and not any(
        isinstance(cell, Mapping) for cell in firsts
    )


def _is_list_of_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping | list)


def with_nested_fields(table: Table) -> Table:
    """`text` inside `data` becomes the column `data.text`. The objects stay too, to be written back."""
    if table.read_as.get("format") in ("csv", "spreadsheet", "fasttext", "folders"):
        return table
    sample = islice(table.rows(), NESTED_SAMPLE_ROWS)
    fields: dict[int, dict[str, Cell]] = {
        position: {} for row in sample for position, cell in enumerate(row) if isinstance(cell, dict)
    }
    if not fields:
        return table
    for row in table.rows():
        for position, found in fields.items():
            if len(found) <= MAX_FIELDS:
                found.update(leaves(table.columns[position], row[position]))
    names = {position: list(found) for position, found in sorted(fields.items()) if len(found) <= MAX_FIELDS}

    def rows() -> Iterator[Row]:
        for row in table.rows():
            inner = [(dict(leaves(table.columns[at], row[at])), own) for at, own in names.items()]
            yield [*row, *(found.get(name) for found, own in inner for name in own)]

    added = [name for own in names.values() for name in own]
    return replace(table, columns=column_names([*table.columns, *added]), rows=rows, nested=len(added))
