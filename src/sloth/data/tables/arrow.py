"""Reading Arrow data: tables in memory, Hugging Face data sets, and what their `save_to_disk` writes."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from sloth.data.tables.class_names import class_names_in
from sloth.data.tables.table import Row, Table, column_names
from sloth.errors import SlothError

ROWS_AT_ONCE = 4096


def is_hugging_face_dataset(source: Any) -> bool:
    """Return whether an object is a `datasets.Dataset`, without importing that library."""
    return hasattr(source, "features") and hasattr(source, "with_format") and hasattr(source, "num_rows")


def read_hugging_face_dataset(dataset: Any) -> Table:
    """Read a `datasets.Dataset` as a table, in the order that any shuffle or selection has given it."""
    schema = dataset.features.arrow_schema

    def rows() -> Iterator[Row]:
        for batch in dataset.with_format("arrow").iter(batch_size=ROWS_AT_ONCE):
            yield from _rows_of(batch, schema.names)

    return _as_table("the Dataset", schema, rows)


def is_saved_dataset(path: Path) -> bool:
    """Return whether a path is an Arrow file, or a folder that `save_to_disk` has written."""
    if path.is_dir():
        has_one_split = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
        return has_one_split or (path / "dataset_dict.json").is_file()
    return path.suffix.lower() == ".arrow" and path.is_file()


def read_saved_dataset(name: str, path: Path) -> Table:
    """Read an Arrow file, or one split that `save_to_disk` has written.

    Args:
        name: What messages call the source.
        path: The file or the folder.

    Raises:
        SlothError: If the folder holds several splits, or a file is damaged.
    """
    import pyarrow

    if (path / "dataset_dict.json").is_file():
        splits = ", ".join(str(Path(name, state.parent.name)) for state in sorted(path.glob("*/state.json")))
        raise SlothError(f"{name} holds a folder for each split. Name one of them: {splits}.")

    try:
        files = [path]
        if path.is_dir():
            state = json.loads((path / "state.json").read_bytes())
            files = [path / Path(entry["filename"]).name for entry in state["_data_files"]]
        data = pyarrow.concat_tables([_map_file(file) for file in files])
    except (pyarrow.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        raise SlothError(f"{name} is damaged Arrow data ({error}). Save it again.") from error

    def rows() -> Iterator[Row]:
        for batch in data.to_batches(ROWS_AT_ONCE):
            yield from _rows_of(batch, data.schema.names)

    return _as_table(name, data.schema, rows)


def _map_file(path: Path) -> Any:
    """Open an Arrow file in either of its two layouts, without copying it into memory."""
    import pyarrow

    try:
        return pyarrow.ipc.open_stream(pyarrow.memory_map(str(path))).read_all()
    except pyarrow.ArrowInvalid:
        return pyarrow.ipc.open_file(pyarrow.memory_map(str(path))).read_all()


def _rows_of(batch: Any, names: Sequence[str]) -> Iterator[Row]:
    columns = [batch.column(name).to_pylist() for name in names]
    return map(list, zip(*columns, strict=True))


def _as_table(name: str, schema: Any, rows: Any) -> Table:
    return Table(
        name,
        column_names(schema.names),
        rows,
        read_as={"format": "arrow"},
        class_names=class_names_in(schema.metadata),
    )
