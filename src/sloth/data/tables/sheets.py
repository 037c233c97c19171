"""The sheets that `sloth suggest` writes: rows to label, each with a model's guess and an empty label."""

import math
from collections.abc import Collection
from pathlib import Path

from sloth.console import silenced
from sloth.data.tables.input_file import InputFile
from sloth.data.tables.reading import open_table
from sloth.data.tables.spreadsheets import sheet_names
from sloth.data.tables.table import Table
from sloth.errors import SlothError
from sloth.runtime.cells import Cell, cell_text, is_sequence
from sloth.runtime.labels import Label, LabelSet

GUESS = "guess"
LABEL = "label"
SCORE_TOLERANCE = 1e-4  # a score varies slightly with the other rows in its batch


def open_unfilled_sheet(path: Path) -> Table:
    """Open an earlier output of `sloth suggest`, and refuse to replace it if it may hold someone's work.

    Args:
        path: The file.

    Returns:
        The sheet.

    Raises:
        SlothError: If the file may hold someone's work, as any that cannot be read may.
    """
    try:
        with silenced():
            sheet = open_table(path)
            rows = list(sheet.rows())
    except SlothError as error:
        raise overwrite_error(path, "it cannot be read as a sheet") from error

    if sheet.own_columns[-2:] != [GUESS, LABEL]:
        raise overwrite_error(path, f"its last columns are not {GUESS} and {LABEL}")
    label_position = sheet.columns.index(LABEL)
    if any(cell_text(row[label_position]) for row in rows):
        raise overwrite_error(path, "it has labels filled in")
    has_other_sheets = sheet.read_as.get("format") == "spreadsheet" and len(sheet_names(InputFile(path))) > 1
    if has_other_sheets or sheet.notes:  # the reader notes whatever it skips, such as lines above the header
        raise overwrite_error(path, "it holds more than the rows of a sheet")
    return sheet


def check_no_added_columns(sheet: Table, expected: Collection[str]) -> None:
    """Raise an error if someone has added a column, such as notes, to an output of `sloth suggest`."""
    for name in sheet.own_columns:
        if name not in expected:
            raise overwrite_error(sheet.name, f"it has a further column {name}")


def is_same_guess(cell: Cell, guess: Label | None) -> bool:
    """Whether a cell in an output of `sloth suggest` still holds the label that the model predicted."""
    if is_sequence(cell):
        cell = LabelSet(cell)
    if cell_text(cell) == cell_text(guess):
        return True
    try:
        return math.isclose(float(cell), float(cell_text(guess)), abs_tol=SCORE_TOLERANCE)
    except (TypeError, ValueError):
        return False


def overwrite_error(path: Path | str, reason: str) -> SlothError:
    """Build the error that refuses to replace a file, for a `reason` that is a clause about it."""
    return SlothError(
        f"{path} exists, and {reason}, so work in it would be lost. Choose another name, or delete it."
    )
