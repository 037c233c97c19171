"""A label column as text, whatever its cells were: values, lists, or lists as some program printed them."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

from sloth.data.tables import Cell, Table, cell_text
from sloth.data.tables.names import words
from sloth.errors import SlothError, setting
from sloth.runtime.cells import is_sequence, looks_numeric
from sloth.runtime.labels import JOINER

SCORE_WORDS = {"score", "similarity", "relatedness"}
FLAGS = {"0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}

QUOTED = re.compile(r""""([^"]+)"|'([^']+)'""")
STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
ITEM = re.compile(rf"{STRING}|[^\s,]+")  # NumPy prints no commas
LIST = re.compile(r"""\[\s*(?:["'\]\[{]|-?\d|true|false|True|False|np\.).*(?<=\])""", re.DOTALL)
TUPLE_OR_SET = re.compile(r"""\(\)|\(["'].*,.*\)|\([01](?:, [01])+\)|\{["'][^:]*\}""", re.DOTALL)
ARRAY = re.compile(r"(?:array|tensor)\((\[.*\])[^\]]*\)", re.DOTALL)
SCALAR = re.compile(rf"np\.\w+\(({STRING}|[^()]*)\)")
STARTS = ("[", "(", "{", '"', "'", "array(", "tensor(")  # of a cell that may be more than it spells


@dataclass(frozen=True, eq=False)
class LabelColumn:
    table: Table
    name: str
    texts: list[str]  # for each row; empty where it has no label
    decimal: str | None = None  # the mark, if the user has named it
    typed: Collection[str] = ()  # texts of cells that were numbers already
    # By row, the labels of a cell that was a list. They are never cut, whatever marks they hold.
    lists: Mapping[int, Sequence[str]] = field(default_factory=dict)
    without_classes: Collection[int] = ()  # rows that hold an empty list, as opposed to nothing
    rows: Sequence[int] = ()  # where `texts` are not one for each row: the row of each

    @classmethod
    def read(cls, table: Table, name: str, cells: Sequence[Cell], decimal: str | None) -> Self:
        spelled = list(map(cell_text, cells))
        distinct = dict(zip(spelled, cells, strict=True))
        typed = {text for text, cell in distinct.items() if not isinstance(cell, str)}
        is_stated = name in table.labels  # such a format has a list for several labels, and joins none
        has_lists = any(is_sequence(distinct[text]) for text in typed)
        if not (is_stated or has_lists or any(text.startswith(STARTS) for text in distinct)):
            return cls(table, name, spelled, decimal, typed)
        distinct = _as_lists(distinct)
        listed = {text for text, cell in distinct.items() if is_stated or is_sequence(cell)}
        lists = {text: label_texts(cell) for text, cell in distinct.items()}
        if nested := next((text for text, labels in lists.items() if labels is None), None):
            raise cls(table, name, spelled).refuse(
                nested,
                "holds objects or spans, not a label for the whole text. "
                f"Name a column or a field with {setting('label', 'NAME')}.",
            )
        if cut := next(
            (text for text, cell in distinct.items() if isinstance(cell, list) and ... in cell), None
        ):
            raise cls(table, name, spelled).refuse(
                cut, "is an array that was cut short as it was printed. Save it again, with tolist()."
            )
        sets = _as_sets(lists)
        joined = {text: JOINER.join(labels) for text, labels in sets.items()}
        return cls(
            table,
            name,
            list(map(joined.__getitem__, spelled)),
            decimal,
            typed={joined[text] for text in typed},
            lists={row: sets[text] for row, text in enumerate(spelled) if text in listed},
            without_classes={row for row, text in enumerate(spelled) if text and not joined[text]},
        )

    @cached_property
    def counts(self) -> Counter[str]:
        """The rows of each label, in the order of the file."""
        return Counter(filter(None, self.texts))

    @cached_property
    def listed(self) -> set[str]:
        """The texts of cells that were lists of several labels."""
        return {self.texts[row] for row, labels in self.lists.items() if len(labels) > 1} - {""}

    @cached_property
    def joinable(self) -> list[str]:
        """The texts in which a mark may stand between labels: all that no list holds as one label."""
        single = {label for labels in self.lists.values() for label in labels}
        return [text for text in self.counts if text not in single]

    @cached_property
    def numeric(self) -> dict[str, None]:
        """The labels that are made of digits and marks, as a set in the order of the file."""
        return dict.fromkeys(filter(looks_numeric, self.counts))

    @property
    def is_named_score(self) -> bool:
        return not SCORE_WORDS.isdisjoint(words(self.name))

    def without(self, labels: Collection[str]) -> Self:
        return (
            replace(self, texts=["" if text in labels else text for text in self.texts]) if labels else self
        )

    def refuse(self, text: str, problem: str) -> SlothError:
        place = self.texts.index(text)
        row = (self.rows[place] if self.rows else place) + 1
        return SlothError(f"{self.table.name}, row {row:,}: {self.name} {text[:80]!r} {problem}")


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


def _as_lists(cells: Mapping[str, Cell]) -> dict[str, Cell]:
    """A column's distinct cells, by their texts. Spark prints [a, b], beside which [a] is a list too."""
    parsed = {text: as_list(cell) for text, cell in cells.items()}
    left = [text for text, cell in parsed.items() if text and isinstance(cell, str)]
    if all(text[0] + text[-1] == "[]" for text in left) and any(", " in text for text in left):
        parsed |= {text: text[1:-1].split(", ") for text in left}
    return parsed


def _unquoted(text: str) -> str:
    return (found[1] or found[2]).strip() if (found := QUOTED.fullmatch(text)) else text


def _as_sets(lists: Mapping[str, list[str] | None]) -> dict[str, list[str]]:
    """Sorted, without repeats. Lists of 0 and 1, all of one length, stand for the places of their ones."""
    filled = [labels for labels in lists.values() if labels]
    lengths = set(map(len, filled))
    if len(lengths) == 1 and lengths != {1} and all(set(each) <= FLAGS.keys() for each in filled):
        return {
            text: [str(place) for place, bit in enumerate(labels or ()) if FLAGS[bit]]
            for text, labels in lists.items()
        }
    return {text: sorted(set(labels or ())) for text, labels in lists.items()}
