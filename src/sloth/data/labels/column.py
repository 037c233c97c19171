"""A label column as text, whatever its cells were."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sloth.data.examples import JOINER
from sloth.data.names import words
from sloth.data.tables import Cell, Table, cell_text
from sloth.data.tables.cells import is_sequence, looks_numeric
from sloth.errors import SlothError, setting

SCORE_WORDS = {"score", "similarity", "relatedness"}
WRAPPERS = {"[", "{", '"', "'"}  # how a list, an object or a quoted label starts
QUOTED = re.compile(r""""([^"]+)"|'([^']+)'""")
LIST_START = re.compile(r"""\[\s*(?:["'\]\[{]|-?\d)""")


@dataclass(frozen=True, eq=False)
class LabelColumn:
    table: Table
    name: str
    texts: list[str]  # for each row; empty where it has no label
    decimal: str | None = None  # the mark, if the user has named it
    typed: Collection[str] = ()  # texts of cells that were numbers already
    listed: Collection[str] = ()  # texts of cells that were lists of several labels
    without_classes: Collection[int] = ()  # rows that hold an empty list, as opposed to nothing
    rows: Sequence[int] = ()  # where `texts` are not one for each row: the row of each

    @classmethod
    def read(cls, table: Table, name: str, cells: Sequence[Cell], decimal: str | None) -> Self:
        spelled = list(map(cell_text, cells))
        distinct = dict(zip(spelled, cells, strict=True))
        typed = {text for text, cell in distinct.items() if not isinstance(cell, str)}
        has_lists = any(is_sequence(distinct[text]) for text in typed)
        if not has_lists and WRAPPERS.isdisjoint(text[:1] for text in distinct):
            return cls(table, name, spelled, decimal, typed)
        lists = {text: label_texts(cell) for text, cell in distinct.items()}
        if nested := next((text for text, labels in lists.items() if labels is None), None):
            raise cls(table, name, spelled).refuse(
                nested,
                "holds objects or spans, not a label for the whole text. "
                f"Name a column or a field with {setting('label', 'NAME')}.",
            )
        sets = _as_sets(lists)
        joined = {text: JOINER.join(labels) for text, labels in sets.items()}
        return cls(
            table,
            name,
            list(map(joined.__getitem__, spelled)),
            decimal,
            typed={joined[text] for text in typed},
            listed={joined[text] for text, labels in sets.items() if len(labels) > 1},
            without_classes={row for row, text in enumerate(spelled) if text and not joined[text]},
        )

    @cached_property
    def counts(self) -> Counter[str]:
        """The rows of each label, in the order of the file."""
        return Counter(filter(None, self.texts))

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
    if isinstance(cell, str):
        cell = _parse_list(cell.strip())
    items = list(cell) if is_sequence(cell) else [cell]
    if any(isinstance(item, Mapping) or is_sequence(item) for item in items):
        return None
    return [_unquoted(text) for text in map(cell_text, items) if text]


def _parse_list(text: str) -> Cell:
    """In CSV, a list is written as JSON or as Python prints it."""
    if LIST_START.match(text) and text.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return parse(text.replace("' '", "', '"))  # NumPy prints no commas
    return text


def _unquoted(text: str) -> str:
    return (found[1] or found[2]).strip() if (found := QUOTED.fullmatch(text)) else text


def _as_sets(lists: Mapping[str, list[str] | None]) -> dict[str, list[str]]:
    """Sorted, without repeats. Lists of 0 and 1, all of one length, stand for the places of their ones."""
    filled = [labels for labels in lists.values() if labels]
    lengths = set(map(len, filled))
    if len(lengths) == 1 and lengths != {1} and all(set(each) <= {"0", "1", "0.0", "1.0"} for each in filled):
        return {
            text: [str(place) for place, bit in enumerate(labels or ()) if float(bit)]
            for text, labels in lists.items()
        }
    return {text: sorted(set(labels or ())) for text, labels in lists.items()}
