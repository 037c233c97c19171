"""Tables that come as objects: JSON, JSON Lines, Python lists and DataFrames."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from sloth.errors import SlothError
from sloth.tables.cells import is_sequence
from sloth.tables.extending import extended_json
from sloth.tables.grid import find_layout
from sloth.tables.label_studio import is_label_studio_task, read_label_studio
from sloth.tables.squad import is_squad, read_squad
from sloth.tables.stream import Stream
from sloth.tables.table import MAX_LINE_CHARS, ReadOptions, Row, Table, column_names

DECODER = json.JSONDecoder(strict=False)  # hand-made files have raw tabs inside their strings


def read_records(name: str, records: Callable[[], Iterable[Any]], has_header: bool | None = False) -> Table:
    """Dictionaries, whose keys are the columns; or sequences or single texts, which have no names."""
    if is_label_studio_task(first := next(iter(records()), None)):
        return read_label_studio(name, records)
    if is_squad(first):
        return read_squad(name, records)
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
        return Table(name, columns, lambda: (list(map(each.get, keys)) for each in records()), is_whole=True)
    if has_header is False:
        columns = column_names([""] * width)
        return Table(name, columns, lambda: map(_cells, records()), has_header=False)
    layout = find_layout(name, lambda: enumerate(map(_cells, records()), 1), has_header)
    return replace(layout.table(layout.check(), {}), is_whole=False)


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


def read_json_lines(stream: Stream, encoding: str, options: ReadOptions) -> Table:
    def records() -> Iterator[Any]:
        for number, line in enumerate(stream.lines(encoding), 1):
            if line.strip():
                yield _parse(stream.name, line.strip(), number)

    table = read_records(stream.name, records, options.header or False)
    return _from_file(table, stream, encoding, "jsonl")


def read_json(stream: Stream, encoding: str, options: ReadOptions) -> Table:
    with stream.text(encoding) as text:
        document = _parse(stream.name, text.read().removeprefix("\ufeff"), 1)
    records = find_records(stream.name, document)
    has_lists = bool(records) and isinstance(records[0], list)
    table = read_records(stream.name, lambda: records, options.header if has_lists else False)
    return _from_file(
        replace(table, is_whole=table.is_whole and records is document), stream, encoding, "json"
    )


def _from_file(table: Table, stream: Stream, encoding: str, kind: str) -> Table:
    extended = partial(extended_json, stream, encoding, kind == "jsonl") if table.is_whole else None
    read_as = {"format": kind, "encoding": encoding} | table.read_as
    return replace(table, read_as=read_as, stream=stream, extended=extended)


def is_json_lines(stream: Stream, encoding: str, suffix: str) -> bool:
    """Whether a whole value is on the first line, with more after it. Extensions often get this wrong."""
    with stream.open() as file:
        head = file.read(MAX_LINE_CHARS).decode(encoding, errors="ignore").removeprefix("\ufeff")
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
    if is_label_studio_task(document) or is_squad(document):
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
