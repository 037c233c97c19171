"""Finding the files and the partitions of a Parquet folder, as Spark, Hive, Dask and pyarrow write one."""

import os
import re
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from sloth.data.tables.folders import SPLIT_NAMES, walk
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.names import words
from sloth.errors import SlothError

PARQUET_START = b"PAR1\x15"
PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}
EMPTY_PARTITION = "__HIVE_DEFAULT_PARTITION__"
# Such tables keep the files of their earlier versions, and only their log says which files are current.
TABLE_LOGS = {"_delta_log": "a Delta", ".hoodie": "a Hudi", "metadata/*.metadata.json": "an Iceberg"}
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")  # one that fits 64 bits, and is no code such as 007


class ParquetFolder(NamedTuple):
    """The files that make up one table.

    Attributes:
        files: The Parquet files, in the order in which their rows are read.
        partitions: For each column that folders such as `year=2024` stand for, its value in each file.
        skipped: The files that are not Parquet, relative to the folder.
    """

    files: list[Path]
    partitions: dict[str, list[str | int | None]]
    skipped: list[Path]


def is_parquet_folder(path: str | Path) -> bool:
    """Tell whether a path is a folder in which at least half of the data files are Parquet."""
    if not os.path.isdir(path):  # noqa: PTH112  (`Path.is_dir` raises an error for a name that is too long)
        return False
    parquet_files, other_files = _data_files(Path(path))
    return len(parquet_files) >= max(len(other_files), 1)


def list_parquet_folder(name: str, folder: Path) -> ParquetFolder:
    """List the files of a Parquet folder in a fixed order: by path, with numbers compared as numbers.

    Args:
        name: What messages call the folder.
        folder: A folder that `is_parquet_folder` accepts.

    Raises:
        SlothError: If its files are not the rows of one table.
    """
    for pattern, table_format in TABLE_LOGS.items():
        if any(folder.glob(pattern)):
            raise SlothError(
                f"{name} is {table_format} table, whose folder also holds deleted and outdated rows. "
                "Write its current rows as plain Parquet, and name that folder."
            )
    files, skipped = _data_files(folder)
    files.sort(key=_natural_order)
    _check_is_one_split(name, files)
    return ParquetFolder([folder / file for file in files], _read_partitions(files), skipped)


def _data_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """Return the relative paths of the Parquet files and of the others, without those such as `_SUCCESS`."""
    paths = [path.relative_to(folder) for path in walk(folder)]
    paths = [path for path in paths if not any(map(_is_bookkeeping, path.parts))]
    # Hive and Athena give their files no extension. One look is enough to tell them from a folder of mails.
    unnamed = next((path for path in paths if not path.suffix), None)
    suffixes = set(PARQUET_SUFFIXES)
    if unnamed is not None and InputFile(folder / unnamed).head().startswith(PARQUET_START):
        suffixes.add("")
    parquet_files = [path for path in paths if path.suffix.lower() in suffixes]
    other_files = [path for path in paths if path.suffix.lower() not in suffixes]
    return parquet_files, other_files


def _is_bookkeeping(name: str) -> bool:
    return name.startswith("_") and "=" not in name


def _natural_order(path: Path) -> tuple[list[str | int], str]:
    """Return a sort key under which `part-2` comes before `part-10`."""
    pieces: list[str | int] = list(re.split(r"([0-9]+)", path.as_posix()))
    pieces[1::2] = map(int, pieces[1::2])
    return pieces, path.as_posix()


def _check_is_one_split(name: str, files: list[Path]) -> None:
    splits = {}
    for file in files:
        for part in file.parts:
            for word in SPLIT_NAMES.intersection(words(part)[:1]):
                splits[word] = part
    if len(splits) > 1:
        raise SlothError(
            f"{name} holds several splits ({', '.join(sorted(splits.values()))}), which are not one table. "
            "Name the file or the folder of one of them."
        )


def _read_partitions(files: list[Path]) -> dict[str, list[str | int | None]]:
    """Read the `NAME=VALUE` folders on each file's path. A column of plain integers gets that type."""
    cells_by_file = []
    for file in files:
        pairs = [part.split("=", 1) for part in file.parent.parts if "=" in part]
        cells_by_file.append({unquote(name): unquote(value) for name, value in pairs})

    partitions: dict[str, list[str | int | None]] = {}
    for name in dict.fromkeys(name for cells in cells_by_file for name in cells):
        texts = [cells.get(name, EMPTY_PARTITION) for cells in cells_by_file]
        filled = set(texts) - {EMPTY_PARTITION}
        parse = int if all(map(PLAIN_INTEGER.fullmatch, filled)) else str
        values = {text: parse(text) for text in filled}
        partitions[name] = [values.get(text) for text in texts]
    return partitions
