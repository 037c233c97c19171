"""Reading tables whose rows are objects: JSON, JSON Lines, YAML, Python lists and DataFrames."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import yaml

from sloth.console import log
from sloth.data.tables import labelling_tools as tools
from sloth.data.tables.grid import SAMPLE_ROWS, find_grid
from sloth.data.tables.input_file import MAX_LINE_CHARS, InputFile
from sloth.data.tables.names import names_text
from sloth.data.tables.table import OriginalFile, Row, Table, column_names
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.cells import is_sequence

DECODER = json.JSONDecoder(strict=False)  # hand-made files have raw tabs inside their strings


def read_records(
    name: str,
    records: Callable[[], Iterable[Any]],
    has_header: bool | None = False,
    original: OriginalFile | None = None,
) -> Table:
    """Read records as a table. They are all dicts, all sequences of one length, or all single texts.

    Args:
        name: What messages call the source.
        records: A function that iterates over the records from the start.
        has_header: Whether the first of some sequences names the columns. None means to detect it.
        original: The file, if columns can be added to its objects.
    """
    first = next(iter(records()), None)
    if tools.is_label_studio_task(first):
        return tools.read_label_studio(name, records)
    if tools.is_squad(first):
        return tools.read_squad(name, records)

    keys: dict[Any, None] = {}
    widths: set[int | None] = set()  # None stands for a dict
    for number, record in enumerate(records(), 1):
        if isinstance(record, Mapping):
            keys.update(dict.fromkeys(record))
            widths.add(None)
        else:
            widths.add(len(_cells(record)))
        if len(widths) > 1:
            raise SlothError(
                f"{name}, row {number:,}, is not shaped like the rows before it. "
                "Make all rows texts, or lists of one length, or objects."
            )
    if not widths:
        raise SlothError(f"{name} is empty. It needs at least one row of text.")

    width = widths.pop()
    if width is None:
        columns = column_names(list(keys))

        def rows() -> Iterator[Row]:
            return ([*map(record.get, keys)] for record in records())

        return Table(name, columns, rows, original=original, records=records)
    if has_header is False:
        columns = column_names([""] * width)
        return Table(name, columns, lambda: map(_cells, records()), has_header=False)
    return find_grid(name, lambda: enumerate(map(_cells, records()), 1), has_header).to_table({})


def _cells(record: Any) -> Row:
    return list(record) if is_sequence(record) else [record]


def read_dataframe(frame: Any) -> Table:
    """Read a pandas or Polars DataFrame as a table, in which every missing value is None."""

    def rows() -> Iterator[Row]:
        if hasattr(frame, "iter_rows"):  # Polars
            return map(list, frame.iter_rows())
        cells = frame.astype(object).where(frame.notna(), None)
        return map(list, cells.itertuples(index=False, name=None))

    return Table("the DataFrame", column_names(list(frame.columns)), rows, read_as={"format": "dataframe"})


def read_json_lines(file: InputFile, has_header: bool | None) -> Table:
    """Read a file with one JSON value on each line."""

    def records() -> Iterator[Any]:
        for number, line in enumerate(file.lines(), 1):
            if line.strip():
                yield _parse(file.name, line.strip(), number)

    table = read_records(file.name, records, has_header or False, OriginalFile(file))
    return _with_format(table, "jsonl", file)


def read_json(file: InputFile, has_header: bool | None, sheet: str | int | None = None) -> Table:
    """Read a JSON document that holds a table, in any of the layouts that `find_records` knows."""
    document = _parse(file.name, file.read(), 1)
    records = find_records(file.name, document, sheet)
    rows_are_lists = bool(records) and isinstance(records[0], list)
    if not rows_are_lists:
        has_header = False
    # Columns can be added in place only if the document is itself the list of rows.
    original = OriginalFile(file) if records is document else None
    table = read_records(file.name, lambda: records, has_header, original)
    return _with_format(table, "json", file)


def read_yaml(file: InputFile, sheet: str | int | None = None) -> Table:
    """Read a YAML file of rows, or Rasa's training data.

    Every value stays a text: YAML's own types would make the class `no` false, and 1.10 a number.
    """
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
            records += find_records(file.name, document, sheet)
    table = read_records(file.name, lambda: records)
    return _with_format(table, "yaml", file)


def _with_format(table: Table, file_format: str, file: InputFile) -> Table:
    return replace(table, read_as={"format": file_format, "encoding": file.encoding} | table.read_as)


def is_json_lines(file: InputFile, suffix: str) -> bool:
    """Tell JSON Lines from a single JSON document by the first line, since extensions are often wrong."""
    with file.open() as raw:
        head = raw.read(MAX_LINE_CHARS).decode(file.encoding, errors="ignore").removeprefix("\ufeff")
    lines = re.split(r"[\r\n]+", head.strip(), maxsplit=1)
    try:
        first = DECODER.decode(lines[0])
    except (ValueError, RecursionError):
        # Either a document that is spread over lines, or JSON Lines whose first row is damaged.
        opens_a_document = len(lines[0].strip()) <= 1 or head.lstrip().startswith("[")
        return suffix == ".jsonl" and not opens_a_document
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


def find_records(name: str, document: Any, sheet: str | int | None = None) -> list[Any]:
    """Find the list of rows in a JSON document, in the layouts that pandas and web services write.

    Args:
        name: What messages call the document.
        document: The parsed document.
        sheet: Which list to take if it has several, by its key or its position from 1.

    Raises:
        SlothError: If there are several lists, and it is unclear which is meant.
    """
    if isinstance(document, list):
        return document
    if not isinstance(document, Mapping):
        return [document]
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]  # pandas' orient="split"
    if tools.is_label_studio_task(document) or tools.is_squad(document):
        return [document]

    values = list(document.values())
    if not _are_columns_with_list_cells(values):
        table_keys = [key for key, value in document.items() if _is_list_of_rows(value)]
        if len(table_keys) > 1:
            return _choose_list(name, {str(key): document[key] for key in table_keys}, sheet)
        if table_keys:
            return document[table_keys[0]]

    if values and all(map(is_sequence, values)):
        return _records_from_columns(name, document)
    if values and all(isinstance(value, Mapping) for value in values):
        return _records_from_nested_dicts(document)
    return [document]


def _choose_list(name: str, lists: Mapping[str, list[Any]], sheet: str | int | None) -> list[Any]:
    """Choose the list of rows that the user has named, or else the only one that has texts."""
    if sheet is not None:
        by_position = {str(position): rows for position, rows in enumerate(lists.values(), 1)}
        by_key = {key.casefold(): rows for key, rows in lists.items()}
        rows = (by_position | by_key).get(str(sheet).casefold())
        if rows is None:
            raise SlothError(f"{name} has no list {sheet!r}. {suggest(str(sheet), lists)}")
        return rows

    with_texts = [key for key, rows in lists.items() if any(map(_has_text, rows[:SAMPLE_ROWS]))]
    if len(with_texts) != 1:
        raise SlothError(
            f"{name} holds several tables ({', '.join(lists)}). Choose one with {setting('sheet', 'NAME')}."
        )
    log.info(f"{name}: read the list {with_texts[0]}; for another, pass {setting('sheet', 'NAME')}.")
    return lists[with_texts[0]]


def _has_text(record: Any) -> bool:
    """Return whether a record has a string that is a sentence, or that is named like a text."""
    cells = record.items() if isinstance(record, Mapping) else enumerate(_cells(record))
    return any(
        isinstance(cell, str) and (names_text(str(key)) or len(cell.split()) > 3) for key, cell in cells
    )


def _records_from_columns(name: str, document: Mapping[Any, Any]) -> list[Any]:
    columns = [list(column) for column in document.values()]
    if len({len(column) for column in columns}) > 1:
        raise SlothError(f"The columns of {name} differ in length. Give each one a cell for every row.")
    return [dict(zip(document, row, strict=True)) for row in zip(*columns, strict=True)]


def _records_from_nested_dicts(document: Mapping[Any, Mapping[Any, Any]]) -> list[Any]:
    inner_keys = dict.fromkeys(key for inner in document.values() for key in inner)
    if all(str(key).isdigit() for key in inner_keys):  # columns, each keyed by row number
        return [{column: cells.get(key) for column, cells in document.items()} for key in inner_keys]
    return [{"id": key, **record} for key, record in document.items()]  # rows, keyed by their ids


def _are_columns_with_list_cells(values: list[Any]) -> bool:
    """Return whether these lists are a table's columns, so that any inner lists are cells and not rows."""
    if not all(isinstance(value, list) and value for value in values):
        return False
    if len({len(value) for value in values}) != 1:
        return False
    first_cells = [value[0] for value in values]
    has_texts = any(isinstance(cell, str) for cell in first_cells)
    has_objects = any(isinstance(cell, Mapping) for cell in first_cells)
    return has_texts and not has_objects


def _is_list_of_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], Mapping | list)
