"""Turning what a Python caller passes, such as lists, dicts, Series and DataFrames, into a model's inputs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sloth.data.columns.inputs import read_inputs
from sloth.data.columns.roles import find_text_columns
from sloth.data.tables import ReadOptions, Table, cell_text, open_table
from sloth.data.tables.names import name_key
from sloth.data.tables.parquet_folder import is_parquet_folder
from sloth.errors import SlothError
from sloth.runtime.cells import is_sequence
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec


def as_rows(
    given: Any, spec: TaskSpec, text: Sequence[str] | None = None, decimal: str | None = None
) -> list[Texts]:
    """Read a Python caller's rows through a task's schema.

    Args:
        given: A list of texts, of pairs or of dicts; a DataFrame or a dict of columns; one row, as a dict
            or a Series; or the path of a table.
        spec: The task.
        text: The names of the text columns, where they are not the task's own.
        decimal: `point` or `comma`, the decimal mark of numbers that are given as texts.

    Returns:
        Each row's texts, which carry the values of its other columns.

    Raises:
        SlothError: If `given` has none of these forms, a column is absent, or a filled cell cannot be read.
    """
    if not (text or decimal) and _are_plain_rows(given, spec):  # the same, but quicker
        if isinstance(given[0], str):
            return [(cell_text(item),) for item in given]
        return [tuple(map(cell_text, item)) for item in given]

    options = ReadOptions(decimal=decimal)
    names = [*spec.schema.names, *_as_names(text)]
    if hasattr(given, "columns") or _is_path(given):
        return _read_table(open_table(given, options), spec, text)
    if _is_dict_of_columns(given):
        columns = {name: list(column) for name, column in given.items()}
        if not any(columns.values()):
            return []
        return _read_table(open_table(columns, options), spec, text)

    if is_one_row(given, names):
        given = [given]
    if not is_sequence(given):
        raise SlothError(
            f"This model takes {_expected(spec)}, a table, or one row with the keys "
            f"{', '.join(spec.schema.names)}; not {given!r:.60}."
        )
    items = list(given)
    if items and all(isinstance(item, Mapping) or is_one_row(item, names) for item in items):
        records = [dict(item) for item in items]
        return _read_table(open_table(records, options), spec, text)
    if text:
        raise SlothError("text= names columns, and a list has none. Leave it out, or pass a DataFrame.")
    return _read_bare_texts(items, spec)


def is_one_row(given: Any, names: Iterable[str]) -> bool:
    """Tell a single row, such as `frame.iloc[0]` or a dict of cells, from a collection of texts.

    Args:
        given: What the caller passed.
        names: The columns that a row would have.

    Returns:
        Whether `given` holds the cells of one row under their columns' names.
    """
    if not hasattr(given, "keys") or hasattr(given, "columns") or _is_dict_of_columns(given):
        return False
    keys = list(given.keys())
    if not keys or not all(isinstance(key, str) for key in keys):
        return False
    known = {name_key(str(name)) for name in names}
    # pandas names a column's Series after the column, and a row's after its index.
    series_name = getattr(given, "name", None)
    if isinstance(series_name, str) and name_key(series_name) in known:
        return False
    if series_name is not None and not isinstance(series_name, str):
        return True
    return not known.isdisjoint(map(name_key, keys))


def texts_per_row(given: Any, text: Sequence[str] | None) -> int:
    """Count the texts of a row, which picks the task of a model that reads either a text or a pair.

    Args:
        given: Rows as `as_rows` takes them, but no iterator.
        text: The names of the text columns, if the caller gave them.

    Returns:
        The count, or 0 if the rows do not show it.
    """
    if text:
        return len(_as_names(text))
    if not is_sequence(given) or hasattr(given, "columns"):
        return 0
    first = next(iter(given), None)
    if isinstance(first, str):
        return 1
    if is_sequence(first):
        return len(list(first))
    return 0


def _are_plain_rows(given: Any, spec: TaskSpec) -> bool:
    """Whether an input is a list of strings for a task of one text, or a list of 2-tuples for a pair task."""
    if type(given) is not list or not given:
        return False
    if spec.is_pair:
        return all(type(item) is tuple and len(item) == 2 for item in given)
    return all(isinstance(item, str) for item in given)


def _is_path(given: Any) -> bool:
    """Whether an input is a path rather than texts. A string counts only if it names Parquet data."""
    if isinstance(given, str):
        path = os.path.expanduser(given)  # noqa: PTH111  (`Path` would take an empty text for ".")
        return path.endswith(".parquet") or is_parquet_folder(path)
    return isinstance(given, os.PathLike)


def _as_names(text: Sequence[str] | None) -> list[str]:
    if isinstance(text, str):
        return [text]
    return list(text or ())


def _is_dict_of_columns(given: Any) -> bool:
    return isinstance(given, Mapping) and bool(given) and all(map(is_sequence, given.values()))


def _expected(spec: TaskSpec) -> str:
    if spec.is_pair:
        return "a list of pairs, such as [('a', 'b')]"
    return "a list of texts, such as ['a', 'b']"


def _read_table(table: Table, spec: TaskSpec, text: Sequence[str] | None) -> list[Texts]:
    return list(read_inputs(table, find_text_columns(table, spec, text), spec))


def _read_bare_texts(items: list[Any], spec: TaskSpec) -> list[Texts]:
    rows: list[Texts] = []
    for index, item in enumerate(items):
        cells = list(item) if is_sequence(item) else [item]
        if len(cells) != len(spec.text_columns) or isinstance(item, Mapping):
            raise SlothError(f"This model takes {_expected(spec)}, and item {index} is not one of them.")
        rows.append(tuple(map(cell_text, cells)))
    return rows
