"""The labels in one cell, which may be a list, or a list as some program has printed it."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress

from sloth.tables import Cell, cell_text
from sloth.tables.cells import is_sequence

QUOTED = re.compile(r""""([^"]+)"|'([^']+)'""")
STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
ITEM = re.compile(rf"{STRING}|[^\s,]+")  # NumPy prints no commas
LIST = re.compile(r"""\[\s*(?:["'\]\[{]|-?\d|true|false|True|False|np\.).*(?<=\])""", re.DOTALL)
TUPLE_OR_SET = re.compile(r"""\(\)|\(["'].*,.*\)|\([01](?:, [01])+\)|\{["'][^:]*\}""", re.DOTALL)
ARRAY = re.compile(r"(?:array|tensor)\((\[.*\])[^\]]*\)", re.DOTALL)
SCALAR = re.compile(rf"np\.\w+\(({STRING}|[^()]*)\)")
STARTS = ("[", "(", "{", '"', "'", "array(", "tensor(")  # of a cell that may be more than it spells


def label_texts(cell: Cell) -> list[str] | None:
    """The labels in a cell: none, one, or a list's. None if it holds objects or lists instead."""
    cell = as_list(cell)
    items = list(cell) if is_sequence(cell) else [cell]
    if any(isinstance(item, Mapping) or is_sequence(item) for item in items):
        return None
    return [_unquoted(text) for text in map(cell_text, items) if text]


def as_list(cell: Cell) -> Cell:
    """In CSV, a list is written as JSON, or as Python, NumPy or torch prints it. Any other cell stays."""
    if not isinstance(cell, str):
        return cell
    text = found[1] if (found := ARRAY.fullmatch(cell.strip())) else cell.strip()
    if LIST.fullmatch(text) or TUPLE_OR_SET.fullmatch(text):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        items = ITEM.findall(SCALAR.sub(r"\1", text[1:-1]))
        for spelling in (f"[{','.join(items)}]", text):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(spelling)
    return cell


def as_lists(cells: Mapping[str, Cell]) -> dict[str, Cell]:
    """A column's distinct cells, by their texts. Spark prints [a, b], beside which [a] is a list too."""
    parsed = {text: as_list(cell) for text, cell in cells.items()}
    left = [text for text, cell in parsed.items() if text and isinstance(cell, str)]
    if all(text[0] + text[-1] == "[]" for text in left) and any(", " in text for text in left):
        parsed |= {text: text[1:-1].split(", ") for text in left}
    return parsed


def _unquoted(text: str) -> str:
    return (found[1] or found[2]).strip() if (found := QUOTED.fullmatch(text)) else text
