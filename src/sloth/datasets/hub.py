"""The splits of a Hugging Face data set, as tables."""

from collections.abc import Iterator
from typing import Any

from sloth.errors import SlothError, import_extra, suggest
from sloth.tables import Row, Table
from sloth.tables.names import names_label

DEV_SPLITS = ("validation", "dev", "valid", "val")
HIDDEN = -1  # the label of a row whose answer the publisher keeps


def open_hub_tables(
    path: str, subset: str | None, train: str, dev: str | None, test: str | None
) -> tuple[Table, Table | None, Table | None]:
    """With no `dev` named, the data set's own validation split, if it has one that shows its labels."""
    datasets = import_extra("datasets", "hub")
    try:
        splits = datasets.load_dataset(path, subset)
    except Exception as error:  # the library raises whatever its file readers and the network do
        raise SlothError(
            f"Could not load the data set {path} ({str(error).strip()}). "
            "Check its name, dataset.subset and the network."
        ) from error

    def table(split: str) -> Table:
        if split not in splits:
            raise SlothError(f"{path} has no split {split!r}. {suggest(split, splits)}")
        return _as_table(f"{path} ({split})", splits[split])

    dev = dev or next((name for name in DEV_SPLITS if name in splits and not _hidden(splits[name])), None)
    return table(train), table(dev) if dev else None, table(test) if test else None


def _hidden(split: Any) -> list[str]:
    """The label columns that hold nothing but the hidden label. Among other values, -1 is a label."""
    labels = [name for name in split.column_names if names_label(name)]
    return [name for name in labels if all(value == HIDDEN for value in split[name])]


def _as_table(name: str, split: Any) -> Table:
    meanings: dict[str, dict[Any, Any]] = {column: {HIDDEN: None} for column in _hidden(split)}
    for column, feature in split.features.items():
        if hasattr(feature, "int2str"):  # a ClassLabel
            meanings[column] = {HIDDEN: None, **dict(enumerate(feature.names))}

    def rows() -> Iterator[Row]:
        for batch in split.iter(batch_size=4096):
            for column, meaning in meanings.items():
                batch[column] = [meaning.get(value, value) for value in batch[column]]
            yield from map(list, zip(*(batch[column] for column in split.column_names), strict=True))

    return Table(name, list(split.column_names), rows, read_as={"format": "hub"})
