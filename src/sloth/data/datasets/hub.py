"""The splits of a Hugging Face data set, as tables."""

from collections.abc import Iterator
from typing import Any

from sloth.data.tables import Row, Table
from sloth.data.tables.names import names_label
from sloth.errors import SlothError, import_extra, suggest

DEV_SPLITS = ("validation", "dev", "valid", "val")
HIDDEN_LABEL = -1  # of a row whose answer the publisher keeps
ROWS_AT_ONCE = 4096


def open_hub_tables(
    path: str, subset: str | None, train: str, dev: str | None, test: str | None
) -> tuple[Table, Table | None, Table | None]:
    """Load a data set from the Hugging Face hub.

    Args:
        path: The data set's name, such as `nyu-mll/glue`.
        subset: Its configuration, if it has several.
        train: The name of the split to train on.
        dev: The name of the dev split. None takes the validation split, if that shows its labels.
        test: The name of the test split, if one is wanted.

    Returns:
        The train, dev and test tables.

    Raises:
        SlothError: If the data set cannot be loaded, or lacks a named split.
    """
    datasets = import_extra("datasets", "hub")
    try:
        splits = datasets.load_dataset(path, subset)
    except Exception as error:  # the library raises whatever its file readers and the network do
        raise SlothError(
            f"Could not load the data set {path} ({str(error).strip()}). "
            "Check its name, dataset.subset and the network."
        ) from error

    def open_split(name: str) -> Table:
        if name not in splits:
            raise SlothError(f"{path} has no split {name!r}. {suggest(name, splits)}")
        return _as_table(f"{path} ({name})", splits[name])

    if not dev:
        labelled = (name for name in DEV_SPLITS if name in splits and not _hidden_columns(splits[name]))
        dev = next(labelled, None)
    train_table = open_split(train)
    dev_table = open_split(dev) if dev else None
    test_table = open_split(test) if test else None
    return train_table, dev_table, test_table


def _hidden_columns(split: Any) -> list[str]:
    """Return the label columns that hold only -1, which is how the hub hides a test split's labels."""
    labels = [name for name in split.column_names if names_label(name)]
    return [name for name in labels if all(value == HIDDEN_LABEL for value in split[name])]


def _as_table(name: str, split: Any) -> Table:
    meanings: dict[str, dict[Any, Any]] = {column: {HIDDEN_LABEL: None} for column in _hidden_columns(split)}
    for column, feature in split.features.items():
        if hasattr(feature, "int2str"):  # a ClassLabel
            meanings[column] = {HIDDEN_LABEL: None, **dict(enumerate(feature.names))}

    def rows() -> Iterator[Row]:
        for batch in split.iter(batch_size=ROWS_AT_ONCE):
            for column, meaning in meanings.items():
                batch[column] = [meaning.get(value, value) for value in batch[column]]
            yield from map(list, zip(*(batch[column] for column in split.column_names), strict=True))

    return Table(name, list(split.column_names), rows, read_as={"format": "hub"})
