"""Reading and writing Parquet. pyarrow is imported late, so that reading CSV starts fast."""

import json
import pickle
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from sloth.data.tables.class_names import class_names_in
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.parquet_folder import list_parquet_folder
from sloth.data.tables.table import Additions, OriginalFile, Row, Rows, Table, column_names, count_of
from sloth.errors import SlothError
from sloth.runtime.cells import Cell, spell

GROUP_ROWS = 20_000


class ParquetSource:
    """A Parquet file, or a folder of them that is read as one table.

    Args:
        source: The file or the folder.

    Attributes:
        schema: The columns of all the files, and then those that only the partition folders give.
        key_values: The metadata of a single file, in which pandas keeps its index and its types.
        class_names: The names that the first file's metadata gives to columns of class numbers.
        compression: The codec of the first file.
        has_old_timestamps: Whether any column has Spark's INT96 timestamps.
        notes: What was skipped or filled in.

    Raises:
        SlothError: If a file is damaged, or the files do not make one table.
    """

    def __init__(self, source: InputFile) -> None:
        self._files = [source]
        self._partitions: Mapping[str, Sequence[Cell]] = {}
        self.notes = []
        if source.path.is_dir():
            folder = list_parquet_folder(source.name, source.path)
            self._files = [InputFile(path) for path in folder.files]
            self._partitions = folder.partitions
            if folder.skipped:
                count = count_of(len(folder.skipped), "file")
                self.notes.append(f"skipped {count} of another format, starting with {folder.skipped[0]}")

        schemas = []
        self.has_old_timestamps = False
        for file in self._files:
            with _opened(file) as parquet:
                schemas.append(parquet.schema_arrow)
                self.has_old_timestamps |= any(column.physical_type == "INT96" for column in parquet.schema)
        with _opened(self._files[0]) as parquet:
            self.compression = _compression(parquet.metadata)
            self.key_values = parquet.metadata.metadata or {}

        self.class_names = class_names_in(schemas[0].metadata)
        self._is_folder = source.path.is_dir()
        self.schema = schemas[0]
        if self._is_folder:
            self.schema = self._common_schema(source.name, schemas)
            self.key_values = {}

    def batches(self, size: int) -> Iterator[Any]:
        """Yield the rows in order, as Arrow batches of at most `size` rows that have the common schema."""
        for file_index, file in enumerate(self._files):
            with _opened(file) as parquet:
                for batch in parquet.iter_batches(batch_size=size, use_threads=False):
                    if self._is_folder:
                        batch = self._with_all_columns(batch, file_index)
                    yield batch

    def _common_schema(self, name: str, schemas: list[Any]) -> Any:
        import pyarrow

        try:
            schema = pyarrow.unify_schemas(schemas, promote_options="permissive").remove_metadata()
        except pyarrow.ArrowException as error:
            raise SlothError(
                f"The files in {name} do not make one table ({error}). Write them again with the same "
                "column types, or name one file."
            ) from error

        for column in schema.names:
            lacking_count = sum(column not in file_schema.names for file_schema in schemas)
            if lacking_count and column not in self._partitions:
                self.notes.append(f"{column} is empty in {count_of(lacking_count, 'file')} without it")
        fields = [field.with_nullable(True) for field in schema]
        for column, values in self._partitions.items():
            if column not in schema.names:
                fields.append(pyarrow.field(column, pyarrow.array(values).type))
        return pyarrow.schema(fields)

    def _with_all_columns(self, batch: Any, file_index: int) -> Any:
        import pyarrow

        columns = []
        for field in self.schema:
            if field.name in batch.schema.names:
                column = batch.column(field.name)
            elif field.name in self._partitions:
                column = pyarrow.repeat(self._partitions[field.name][file_index], len(batch))
            else:
                column = pyarrow.nulls(len(batch), field.type)
            columns.append(column.cast(field.type))
        return pyarrow.record_batch(columns, schema=self.schema)


def read_parquet(file: InputFile) -> Table:
    """Read a Parquet file, or a folder of them, as a table, a batch of rows at a time."""
    source = ParquetSource(file)

    def rows() -> Iterator[Row]:
        for batch in source.batches(4096):
            columns = [_cells(column) for column in batch.columns]
            yield from map(list, zip(*columns, strict=True))

    # Arrow reads Spark's old timestamps right only from the year 1677 to 2262.
    original = OriginalFile(file, is_replaceable=not (source.has_old_timestamps or file.path.is_dir()))
    columns = column_names(source.schema.names)
    read_as = {"format": "parquet"}
    return Table(
        file.name,
        columns,
        rows,
        read_as=read_as,
        notes=source.notes,
        original=original,
        class_names=source.class_names,
    )


def _compression(metadata: Any) -> str:
    if not metadata.num_row_groups:
        return "NONE"
    return metadata.row_group(0).column(0).compression.replace("UNCOMPRESSED", "NONE")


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
    """Convert an Arrow column to Python values. Times with nanoseconds, which Python lacks, become text."""
    if getattr(column.type, "unit", "") == "ns":
        nanoseconds = column.drop_null().cast("int64").to_pylist()
        if any(count % 1000 for count in nanoseconds):
            column = column.cast("string")
    return column.to_pylist()


def write_parquet(path: Path, columns: Sequence[str], rows: Rows) -> None:
    """Write a table as Parquet, giving each column the narrowest type that holds all of its cells."""
    from pyarrow.parquet import ParquetWriter

    groups = _typed_row_groups(columns, rows, path.parent)
    with ParquetWriter(path, next(groups).schema) as writer:
        for group in groups:
            writer.write_table(group)


def extend_parquet(file: InputFile, additions: Additions, path: Path) -> None:
    """Copy a Parquet file or folder to the file `path`, with new columns. The old ones keep their types."""
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    source = ParquetSource(file)
    new_groups = _typed_row_groups(additions.columns, additions.rows, path.parent)
    unwritten = next(new_groups)
    renamed = additions.renamed
    fields = [field.with_name(renamed.get(field.name.strip(), field.name)) for field in source.schema]
    key_values = _rename_in_metadata(source.key_values, renamed)
    schema = pyarrow.schema([*fields, *unwritten.schema], key_values)

    with ParquetWriter(path, schema, compression=source.compression) as writer:
        for batch in source.batches(GROUP_ROWS):
            while len(unwritten) < len(batch):
                unwritten = pyarrow.concat_tables([unwritten, next(new_groups)])
            new_columns = unwritten[: len(batch)].columns
            writer.write_table(pyarrow.table([*batch.columns, *new_columns], schema=schema))
            unwritten = unwritten[len(batch) :]


def _rename_in_metadata(metadata: Mapping[bytes, bytes], renamed: Mapping[str, str]) -> dict[bytes, bytes]:
    """Rename columns in a file's metadata, where pandas keeps its index and its types by column name."""
    kept = {key: value for key, value in metadata.items() if key != b"ARROW:schema"}
    if b"pandas" not in kept:
        return kept

    pandas_metadata = json.loads(kept[b"pandas"])
    for column in pandas_metadata["columns"]:
        new_name = renamed.get(column.get("field_name"))
        if new_name:
            column.update(name=new_name, field_name=new_name)
    index_columns = pandas_metadata["index_columns"]
    pandas_metadata["index_columns"] = [renamed.get(str(column), column) for column in index_columns]

    name_types = [level["pandas_type"] for level in pandas_metadata.get("column_indexes", [])]
    if name_types not in (["unicode"], ["object"]):
        pandas_metadata["column_indexes"] = []  # or pandas would parse the new names as numbers or tuples
    return kept | {b"pandas": json.dumps(pandas_metadata).encode()}


def _typed_row_groups(columns: Sequence[str], rows: Rows, folder: Path) -> Iterator[Any]:
    """Convert rows to Arrow tables: first an empty one with the schema, then one for each group of rows.

    A column's type is known only after its last row, so the rows wait in a temporary file in `folder`.
    """
    import pyarrow

    types = [pyarrow.null()] * len(columns)
    group_count = 0
    remaining = iter(rows)
    with tempfile.TemporaryFile(dir=folder) as spool:

        def spooled_groups() -> Iterator[list[Any]]:
            spool.seek(0)
            return (pickle.load(spool) for _ in range(group_count))

        while group_rows := list(islice(remaining, GROUP_ROWS)):
            group = list(zip(*group_rows, strict=True))  # the cells of each column
            types = list(map(_widen_type, types, group))
            pickle.dump(group, spool)
            group_count += 1
        for group in spooled_groups():
            types = list(map(_storable_type, types, group))

        schema = pyarrow.schema(zip(column_names(columns), types, strict=True))
        yield schema.empty_table()
        for group in spooled_groups():
            yield pyarrow.table(list(map(_to_array, group, types)), schema=schema)


def _to_array(cells: Sequence[Cell], arrow_type: Any) -> Any:
    import pyarrow

    if arrow_type == pyarrow.string():
        cells = [None if cell is None else spell(cell).encode(errors="replace") for cell in cells]
    return pyarrow.array(cells, arrow_type)


def _widen_type(arrow_type: Any, cells: Sequence[Cell]) -> Any:
    """Return a type that covers both `arrow_type` and these cells, or the string type if there is none."""
    import pyarrow

    try:
        types = (arrow_type, pyarrow.array(cells).type)
        schemas = [pyarrow.schema({"cell": candidate}) for candidate in types]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return pyarrow.string()


def _storable_type(arrow_type: Any, cells: Sequence[Cell]) -> Any:
    """Return `arrow_type` if Parquet can store these cells in it exactly, and otherwise the string type."""
    import pyarrow

    if "struct<>" in str(arrow_type):  # Parquet has no object without fields
        return pyarrow.string()
    try:
        _to_array(cells, arrow_type)
    except pyarrow.ArrowException:  # a float cannot hold a long integer
        return pyarrow.string()
    return arrow_type
