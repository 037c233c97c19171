"""The sheets that `sloth suggest` writes: rows to label, each with a model's guess and an empty label.

People put their work anywhere in a sheet: in any cell, in comments, in colours. Reading it cannot show that
there is none, so sloth records the checksum of each sheet that it writes, and replaces no other file.
"""

from collections.abc import Sequence
from pathlib import Path

from sloth.console import log
from sloth.data.tables.table import Rows
from sloth.data.tables.writing import write_table
from sloth.errors import SlothError
from sloth.files import cache_dir, checksum

GUESS = "guess"
LABEL = "label"


def write_sheet(path: Path | None, columns: Sequence[str], rows: Rows) -> None:
    """Write a sheet, and record its checksum so that it can be replaced for as long as it is untouched.

    Args:
        path: The file, or None for standard output.
        columns: The column names.
        rows: The rows.

    Raises:
        SlothError: If the file exists and may hold someone's work.
    """
    check_replaceable(path)
    write_table(path, columns, rows)
    if path is None or not path.is_file():
        return
    try:
        record = _record_of(path)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.touch()
    except OSError as error:  # the sheet is written, and will merely be protected as an edited one is
        log.debug(f"Cannot record the checksum of {path}: {error}")


def check_replaceable(path: Path | None) -> None:
    """Refuse to replace a file, unless it is empty or is byte for byte a sheet that `write_sheet` wrote.

    Args:
        path: The file, which need not exist, or None for standard output.

    Raises:
        SlothError: If the file may hold someone's work.
    """
    if path is None or not path.is_file() or path.stat().st_size == 0:
        return
    try:
        is_untouched = _record_of(path).exists()
    except OSError:
        is_untouched = False
    if not is_untouched:
        raise SlothError(
            f"{path} exists, and is not an untouched sheet that `sloth suggest` wrote here, so any work in "
            "it would be lost. Choose another name, or delete it."
        )


def _record_of(path: Path) -> Path:
    """Return the empty file in the user's cache whose existence says that sloth wrote these very bytes."""
    return cache_dir() / "sheets" / checksum(path)
