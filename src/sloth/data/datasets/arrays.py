"""Joining inputs and labels that are given separately, as scikit-learn's X and y are, into one table."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from sloth.errors import SlothError
from sloth.runtime.cells import is_sequence


def are_labels(second: Any, first: Any) -> bool:
    """Return whether the second argument of `sloth.fit` is y, rather than a dev set."""
    if _is_sparse(second):
        return True
    # A dev row has several cells. So have several labels and a soft one, but then train is bare texts.
    first_is_bare_texts = _is_list(first) and isinstance(next(iter(first), None), str)
    if hasattr(second, "columns"):
        return first_is_bare_texts
    if not _is_list(second) or len(second) == 0:
        return False
    item = next(iter(second))
    is_matrix_of_floats = getattr(second, "ndim", 1) == 2 and second.dtype.kind == "f"
    return first_is_bare_texts or is_matrix_of_floats or not (isinstance(item, Mapping) or is_sequence(item))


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
    if hasattr(labels, "columns"):  # a column for each class
        label_columns = as_columns(labels)
        labels = _as_records(label_columns)
        if len(label_columns) == 1:
            (labels,) = label_columns.values()
    labels = [label.tolist() if hasattr(label, "tolist") else label for label in labels]
    row_count = len(next(iter(columns.values()), ()))
    if len(labels) != row_count:
        raise SlothError(f"There are {row_count:,} rows and {len(labels):,} labels.")

    label_column = _unused_name("label", columns)
    config["dataset.label"] = label_column
    columns[label_column] = labels
    return _as_records(columns)


def with_weights(rows: Any, weights: Any, config: dict[str, Any]) -> list[dict[str, Any]]:
    """Add a column of weights to a DataFrame or a list of records, and name it in `config`."""
    are_records = _is_list(rows) and all(isinstance(row, Mapping) for row in rows)
    if not (are_records or hasattr(rows, "columns")):
        raise SlothError(
            "A list of weights goes with X and y, a DataFrame or a list of dicts. For other rows, put the "
            'weights in a column and pass its name, as in sample_weight="weight".'
        )
    columns = as_columns(rows)
    row_count = len(next(iter(columns.values()), ()))
    weights = np.asarray(weights, dtype=object)
    if weights.shape != (row_count,):
        raise SlothError(f"There are {row_count:,} rows, and sample_weight has the shape {weights.shape}.")

    weight_column = _unused_name("sample_weight", columns)
    config["dataset.row_weights"] = weight_column
    columns[weight_column] = weights.tolist()
    return _as_records(columns)


def _unused_name(name: str, columns: Mapping[str, list]) -> str:
    while name in columns:
        name += "_"
    return name


def _as_records(columns: Mapping[str, list]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
