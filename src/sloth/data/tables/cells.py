"""Single cells: as text, as numbers, and made safe for spreadsheets."""

import json
import math
import re

from sloth.data.tables.table import MAX_CELL_CHARS, Cell
from sloth.errors import SlothError

# Digits with any decimal and thousands marks. Which mark is which is decided for a whole column.
NUMBER_LIKE = re.compile(r"[-+−]?(?:\d+(?:[.,'’ \xa0\u202f]\d+)*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?\s?%?")
PLAIN_NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
FORMULA_START = re.compile(r"[\t\r]|\s*[-=+@]")


def cell_text(cell: Cell) -> str:
    """The cell as the text that a model reads."""
    text = spell(cell).strip()
    if len(text) > MAX_CELL_CHARS:
        raise SlothError(
            f"The text that starts {text[:40]!r} is over the limit of {MAX_CELL_CHARS:,} characters. "
            "Shorten or remove it."
        )
    # JSON can hold half of a surrogate pair, which no tokenizer accepts.
    return text if text.isascii() else text.encode(errors="replace").decode()


def spell(cell: Cell) -> str:
    """The cell as it is written in a CSV file."""
    if isinstance(cell, str):
        return cell
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return str(cell)


def looks_numeric(text: str) -> bool:
    return NUMBER_LIKE.fullmatch(text) is not None


def escape_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _needs_escape(text) else text


def unescape_cell(text: str) -> str:
    """The exact inverse of `escape_cell`."""
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def _needs_escape(text: str) -> bool:
    # Looking past apostrophes gives '=1 one more, so that it cannot be confused with an escaped =1.
    bare = text.lstrip("'")
    return FORMULA_START.match(bare) is not None and PLAIN_NUMBER.fullmatch(bare) is None
