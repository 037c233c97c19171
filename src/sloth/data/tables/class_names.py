"""Reading the class names that Hugging Face's `datasets` stores in the metadata of Parquet and Arrow data."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from sloth.runtime.cells import Cell, is_sequence

HIDDEN_LABEL = -1  # of a row whose answer the publisher keeps


def class_names_in(metadata: Mapping[bytes, bytes] | None) -> dict[str, list[str]]:
    """Find the columns that hold class numbers, or lists of them.

    Args:
        metadata: The metadata of an Arrow schema.

    Returns:
        The class names of each such column. Metadata that is absent or damaged gives none.
    """
    try:
        features = json.loads((metadata or {})[b"huggingface"])["info"]["features"]
        names_by_column = {column: _names_of(feature) for column, feature in features.items()}
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError):
        return {}
    return {column: names for column, names in names_by_column.items() if names}


def _names_of(feature: Any) -> list[str]:
    if isinstance(feature, list):  # how older versions describe a list
        return _names_of(feature[0])
    if feature.get("_type") == "ClassLabel":
        return [str(name) for name in feature["names"]]
    if "_type" in feature and "feature" in feature:
        return _names_of(feature["feature"])
    return []


def decode_classes(cell: Cell, names: Sequence[Cell]) -> Cell:
    """Replace the class numbers in a cell by their names.

    Args:
        cell: A class number, or a list of them.
        names: The name of each class.

    Returns:
        The name or the list of names. It is None for a hidden label, and any other value stays as it is.
    """
    if is_sequence(cell):
        return [decode_classes(item, names) for item in cell]
    if cell == HIDDEN_LABEL:
        return None
    if isinstance(cell, int) and 0 <= cell < len(names):
        return names[cell]
    return cell
