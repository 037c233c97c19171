"""Texts and labels that come apart, as scikit-learn's X and y do."""

from collections.abc import Mapping, Sized
from typing import Any

from sloth.errors import SlothError
from sloth.runtime.cells import is_sequence


def are_labels(second: Any, first: Any) -> bool:
    """Whether `fit`'s second argument is y, and no dev set, whose rows would have several cells."""
    if not (_is_list(second) and len(second)):
        return False
    item, has_bare_texts = next(iter(second)), _is_list(first) and isinstance(next(iter(first), None), str)
    return not isinstance(item, Mapping) and (has_bare_texts or not is_sequence(item))


def _is_list(rows: Any) -> bool:
    return is_sequence(rows) and isinstance(rows, Sized) and not hasattr(rows, "columns")


def as_columns(rows: Any) -> dict[str, list]:
    """A table's own; or `text`, or `text1` and `text2`."""
    if hasattr(rows, "columns"):
        return {str(name): list(rows[name]) for name in rows.columns}
    if not is_sequence(rows):
        raise SlothError(f"X is a list of texts or of pairs, a Series or a DataFrame, not {rows!r:.60}.")
    if (items := list(rows)) and all(isinstance(item, Mapping) for item in items):
        names = dict.fromkeys(name for item in items for name in item)
        return {name: [item.get(name) for item in items] for name in names}
    cells = [list(item) if is_sequence(item) else [item] for item in items]
    if (widths := set(map(len, cells))) not in ({1}, {2}):
        raise SlothError("Each row of X is one text, or each is a pair. For more columns, pass a DataFrame.")
    names = dict.fromkeys(["text"] if widths == {1} else ["text1", "text2"])
    return dict(zip(names, map(list, zip(*cells, strict=True)), strict=True))


def with_labels(rows: Any, labels: Any, config: dict[str, Any]) -> list[dict[str, Any]]:
    """One table. Its label column, and its text columns if it had no names, go into `config`."""
    columns = as_columns(rows)
    if set(columns) in ({"text"}, {"text1", "text2"}):
        config.setdefault("dataset.text", list(columns))
    name = "label"
    while name in columns:
        name += "_"
    labels = [each.tolist() if hasattr(each, "tolist") else each for each in labels]
    if len(labels) != (count := len(next(iter(columns.values()), ()))):
        raise SlothError(f"There are {count:,} rows and {len(labels):,} labels.")
    config["dataset.label"], columns[name] = name, labels
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
