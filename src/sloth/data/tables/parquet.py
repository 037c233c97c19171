"""Parquet files. pyarrow is imported late, so that CSV starts fast."""

import json
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from sloth.data.tables.input_file import InputFile
from sloth.data.tables.table import Additions, Original, Row, Rows, Table, column_names
from sloth.errors import SlothError
from sloth.runtime.cells import Cell, spell

GROUP_ROWS = 20_000


def read_parquet(file: InputFile) -> Table:
    def rows() -> Iterator[Row]:
        with _opened(file) as parquet:
            for batch in parquet.iter_batches(batch_size=4096, use_threads=False):
                yield from map(list, zip(*map(_cells, batch.columns), strict=True))

    with _opened(file) as parquet:
        columns = column_names(parquet.schema_arrow.names)
        # Arrow reads Spark's old timestamps right only from the year 1677 to 2262.
        original = Original(file, all(column.physical_type != "INT96" for column in parquet.schema))
    return Table(file.name, columns, rows, read_as={"format": "parquet"}, original=original)


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    with file.open() as raw:
        try:
            yield ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
        except pyarrow.ArrowException as error:
            raise SlothError(f"{file.name} is damaged Parquet ({error}). Copy it again.") from error


def _cells(column: Any) -> list[Cell]:
    """Python's times have no nanoseconds, so those that do are read as text."""
    ticks = column.drop_null().cast("int64").to_pylist() if getattr(column.type, "unit", "") == "ns" else ()
    return (column.cast("string") if any(tick % 1000 for tick in ticks) else column).to_pylist()


def write_parquet(path: Path, columns: Sequence[str], rows: Rows) -> None:
    from pyarrow.parquet import ParquetWriter

    groups = _typed_groups(columns, rows, path.parent)
    with ParquetWriter(path, next(groups).schema) as writer:
        for group in groups:
            writer.write_table(group)


def extend_parquet(file: InputFile, new: Additions, path: Path) -> None:
    """The file's own columns never leave Arrow, and so keep their types."""
    import pyarrow as arrow
    from pyarrow.parquet import ParquetWriter

    def batches() -> Iterator[Any]:
        with _opened(file) as parquet:
            yield from parquet.iter_batches(batch_size=GROUP_ROWS, use_threads=False)

    with _opened(file) as parquet:
        own, about = parquet.schema_arrow, parquet.metadata
    groups = _typed_groups(new.columns, new.rows, path.parent)
    pending = next(groups)
    fields = [field.with_name(new.renamed.get(field.name.strip(), field.name)) for field in own]
    schema = arrow.schema([*fields, *pending.schema], _metadata(about.metadata or {}, new.renamed))
    codec = about.row_group(0).column(0).compression if about.num_row_groups else "UNCOMPRESSED"
    with ParquetWriter(path, schema, compression=codec.replace("UNCOMPRESSED", "NONE")) as writer:
        for batch in batches():
            while len(pending) < len(batch):
                pending = arrow.concat_tables([pending, next(groups)])
            writer.write_table(arrow.table([*batch.columns, *pending[: len(batch)].columns], schema=schema))
            pending = pending[len(batch) :]


def _metadata(own: Mapping[bytes, bytes], renamed: Mapping[str, str]) -> dict[bytes, bytes]:
    """pandas keeps its index and its types there, by the names of the columns."""
    kept = {key: value for key, value in own.items() if key != b"ARROW:schema"}
    if b"pandas" in kept:
        about = json.loads(kept[b"pandas"])
        for column in about["columns"]:
            if name := renamed.get(column.get("field_name")):
                column.update(name=name, field_name=name)
        about["index_columns"] = [renamed.get(str(each), each) for each in about["index_columns"]]
        levels = about.get("column_indexes", [])
        if [level["pandas_type"] for level in levels] not in (["unicode"], ["object"]):
            about["column_indexes"] = []  # or pandas would parse the new names as numbers or tuples
        kept[b"pandas"] = json.dumps(about).encode()
    return kept


def _typed_groups(columns: Sequence[str], rows: Rows, folder: Path) -> Iterator[Any]:
    """An Arrow table with no rows, and then one for each group of rows.

    A column has one type, known only after its last row: so park the rows, then convert.
    """
    import pyarrow as arrow

    def column(cells: Sequence[Cell], kind: Any) -> Any:
        if kind == arrow.string():
            cells = [None if cell is None else spell(cell).encode(errors="replace") for cell in cells]
        return arrow.array(cells, kind)

    def parked_groups() -> Iterator[list[Any]]:
        parked.seek(0)
        return (pickle.load(parked) for _ in range(count))

    def widened(kind: Any, cells: Sequence[Cell]) -> Any:
        try:
            schemas = [arrow.schema({"cell": each}) for each in (kind, arrow.array(cells).type)]
            return arrow.unify_schemas(schemas, promote_options="permissive").types[0]
        except (arrow.ArrowException, OverflowError, UnicodeError):
            return arrow.string()

    def checked(kind: Any, cells: Sequence[Cell]) -> Any:
        """A float holds no long integer, and Parquet no object without fields."""
        try:
            column(cells, kind)
        except arrow.ArrowException:
            return arrow.string()
        return arrow.string() if "struct<>" in str(kind) else kind

    remaining, count, kinds = iter(rows), 0, [arrow.null()] * len(columns)
    with tempfile.TemporaryFile(dir=folder) as parked:
        while group := list(zip(*islice(remaining, GROUP_ROWS), strict=True)):
            kinds = list(map(widened, kinds, group))
            pickle.dump(group, parked)
            count += 1
        for group in parked_groups():
            kinds = list(map(checked, kinds, group))
        schema = arrow.schema(zip(column_names(columns), kinds, strict=True))
        yield schema.empty_table()
        for group in parked_groups():
            yield arrow.table(list(map(column, group, kinds)), schema=schema)
