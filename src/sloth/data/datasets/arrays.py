"""Joining inputs and labels that are given separately, as scikit-learn's X and y are, into one table."""

from collections.abc import Mapping, Sized
from typing import Any

from sloth.errors import SlothError
from sloth.runtime.cells import is_sequence


def are_labels(second: Any, first: Any) -> bool:
    """Return whether the second argument of `sloth.fit` is y, rather than a dev set."""
    if _is_sparse(second):
        return True
    if not _is_list(second) or len(second) == 0:
        return False
    item = next(iter(second))
    if isinstance(item, Mapping):
        return False
    # A dev row has several cells. So has a row of several labels, but then the first argument is bare texts.
    first_is_bare_texts = _is_list(first) and isinstance(next(iter(first), None), str)
    return first_is_bare_texts or not is_sequence(item)


def _is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "toarray")


def _is_list(rows: Any) -> bool:
    return is_sequence(rows) and isinstance(rows, Sized) and not hasattr(rows, "columns")


def as_columns(rows: Any) -> dict[str, list]:
    """Convert X to a dict of columns. Bare texts are named `text`, and pairs `text1` and `text2`."""
    if hasattr(rows, "columns"):
        return {str(name): list(rows[name]) for name in rows.columns}
    if not is_sequence(rows):
        raise SlothError(f"X is a list of texts or of pairs, a Series or a DataFrame, not {rows!r:.60}.")

    items = list(rows)
    if items and all(isinstance(item, Mapping) for item in items):
        names = dict.fromkeys(name for item in items for name in item)
        return {name: [item.get(name) for item in items] for name in names}

    cells = [list(item) if is_sequence(item) else [item] for item in items]
    widths = {len(row) for row in cells}
    if widths == {1}:
        return {"text": [row[0] for row in cells]}
    if widths == {2}:
        return {"text1": [row[0] for row in cells], "text2": [row[1] for row in cells]}
    raise SlothError("Each row of X is one text, or each is a pair. For more columns, pass a DataFrame.")


def with_labels(rows: Any, labels: Any, config: dict[str, Any]) -> list[dict[str, Any]]:
    """Join X and y into a list of records, and name its label column and any bare texts in `config`."""
    columns = as_columns(rows)
    if set(columns) in ({"text"}, {"text1", "text2"}):
        config.setdefault("dataset.text", list(columns))

    if _is_sparse(labels):
        labels = labels.toarray()
    labels = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    row_count = len(next(iter(columns.values()), ()))
    if len(labels) != row_count:
        raise SlothError(f"There are {row_count:,} rows and {len(labels):,} labels.")

    label_column = "label"
    while label_column in columns:
        label_column += "_"
    config["dataset.label"] = label_column
    columns[label_column] = labels
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
