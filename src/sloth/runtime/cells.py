"""Converting single cells: into text, into numbers, and into a form that is safe in a spreadsheet."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

from .errors import SlothError
from .numbers import number_readings

Cell = Any  # a string from CSV; from the other formats also a number, a boolean, a date, None...

MAX_CELL_CHARS = 1_000_000
MAX_DEPTH = 16  # of objects inside objects

# Digits with any decimal and thousands marks. Which mark is which is decided for a whole column.
NUMBER_LIKE = re.compile(r"[-+−]?(?:\d+(?:[.,'’ \xa0\u202f]\d+)*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?\s?%?")
PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
FORMULA_START = re.compile(r"[\t\r]|\s*[-=+@]")
NOT_SEQUENCES = (str, bytes, bytearray, memoryview, Mapping)


def cell_text(cell: Cell) -> str:
    """Turn a cell into the stripped text that a model reads. Raise `SlothError` if it is far too long."""
    text = spell(cell).strip()
    if len(text) > MAX_CELL_CHARS:
        raise SlothError(
            f"The text that starts {text[:40]!r} is over the limit of {MAX_CELL_CHARS:,} characters. "
            "Shorten or remove it."
        )
    return without_surrogates(text)


def without_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON can hold but no tokenizer or file format accepts, by `?`."""
    if text.isascii():
        return text
    return text.encode(errors="replace").decode()


def spell(cell: Cell) -> str:
    """Turn a cell of any type into the string that a CSV file holds for it. A missing value is empty."""
    if isinstance(cell, str):
        return cell
    if type(cell) is int:
        return str(cell)
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if hasattr(cell, "as_py"):  # Arrow
        return spell(cell.as_py())
    if getattr(cell, "ndim", 0):  # what pandas makes of a list in Parquet
        return spell(cell.tolist())
    return "" if _is_missing(cell) else str(cell)


def for_json(cell: Cell) -> Cell:
    """Replace NaN by None and an infinity by its name, because JSON and Excel can hold neither."""
    if isinstance(cell, float) and not math.isfinite(cell):
        return spell(cell) or None
    return cell


def _is_missing(cell: Cell) -> bool:
    # NaN and NaT of any library differ from themselves, and comparing pandas' NA raises an error.
    try:
        return cell is None or bool(cell != cell)
    except TypeError:
        return True


def is_sequence(value: object) -> TypeGuard[Iterable[Any]]:
    """Tell whether a value is several cells, as a list, an array or a Series is, and a string is not."""
    return (
        not isinstance(value, NOT_SEQUENCES) and isinstance(value, Iterable) and getattr(value, "ndim", 1) > 0
    )


def leaves(name: str, cell: Any, depth: int = 1) -> Iterator[tuple[str, Cell]]:
    """Flatten a cell that holds an object, yielding each field's dotted name and its value."""
    if not isinstance(cell, Mapping):
        return
    for key, value in cell.items():
        if isinstance(value, Mapping) and depth < MAX_DEPTH:
            yield from leaves(f"{name}.{key}", value, depth + 1)
        else:
            yield f"{name}.{key}", value


def looks_numeric(text: str) -> bool:
    """Tell whether a text is only a number, with any decimal mark, thousands marks and percent sign."""
    return NUMBER_LIKE.fullmatch(text) is not None


def as_number(text: str) -> float:
    """Guess a cell's number, for judging whether its column is of use. A model's inputs use `Schema`.

    Args:
        text: The cell.

    Returns:
        The number, with a point as its decimal mark if that is possible. NaN if the cell is no number.
    """
    return next(iter(number_readings(text).values()), math.nan)


def escape_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _needs_escape(text) else text


def unescape_cell(text: str) -> str:
    """Remove the apostrophe that `escape_cell` added, if it added one."""
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def _needs_escape(text: str) -> bool:
    # Looking past apostrophes gives '=1 one more, so that it cannot be confused with an escaped =1.
    bare = text.lstrip("'")
    return FORMULA_START.match(bare) is not None and PLAIN_NUMBER.fullmatch(bare) is None
