"""Reading a label column as text, whether its cells are values, lists, or lists that were printed."""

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
# How a cell starts that may be a printed list or a quoted string.
SPECIAL_STARTS = ("[", "(", "{", '"', "'", "array(", "tensor(")


@dataclass(frozen=True, eq=False)
class LabelColumn:
    """A table's labels as text, before it is known whether they are classes or scores.

    Attributes:
        table: The table that the column is from. Warnings about the labels are recorded there.
        name: The column's name.
        texts: Each row's label, or an empty string where it has none. A list's labels are joined by `JOINER`.
        decimal: The decimal mark, if the user has named it.
        typed: The texts of cells that were not strings in the file, such as JSON's numbers.
        lists: By row, the labels of each cell that was a list. They are never split further.
        without_classes: The rows that hold an empty list, as opposed to nothing.
        rows: The file's row for each of `texts`, if there is not exactly one text for each row.
    """

    table: Table
    name: str
    texts: list[str]
    decimal: str | None = None
    typed: Collection[str] = ()
    lists: Mapping[int, Sequence[str]] = field(default_factory=dict)
    without_classes: Collection[int] = ()
    rows: Sequence[int] = ()

    @classmethod
    def read(cls, table: Table, name: str, cells: Sequence[Cell], decimal: str | None) -> Self:
        """Read a column of a table as labels.

        Args:
            table: The table that the cells are from.
            name: The column's name.
            cells: The column's cell in each row.
            decimal: The decimal mark, if the user has named it.

        Returns:
            The labels as text.

        Raises:
            SlothError: If a cell holds objects, or an array that was cut short when it was printed.
        """
        texts = [cell_text(cell) for cell in cells]
        cell_of_text = dict(zip(texts, cells, strict=True))
        typed = {text for text, cell in cell_of_text.items() if not isinstance(cell, str)}
        column = cls(table, name, texts, decimal, typed)

        # A format that says which column is the label has a list for several labels, and never joins them.
        is_declared = name in table.labels
        has_lists = any(is_sequence(cell_of_text[text]) for text in typed)
        if is_declared or has_lists or any(text.startswith(SPECIAL_STARTS) for text in cell_of_text):
            return column._with_lists(_parse_printed_lists(cell_of_text), is_declared)
        return column

    def _with_lists(self, cell_of_text: Mapping[str, Cell], is_declared: bool) -> Self:
        """Return a copy in which each list is spelled as its sorted labels, joined by `JOINER`."""
        label_lists = {}
        for text, cell in cell_of_text.items():
            labels = label_texts(cell)
            if labels is None:
                raise self.refuse(
                    text,
                    "holds objects or spans, not a label for the whole text. "
                    f"Name a column or a field with {setting('label', _likely_path(self.name, cell))}.",
                )
            label_lists[text] = labels
        for text, cell in cell_of_text.items():
            if isinstance(cell, list) and ... in cell:
                raise self.refuse(
                    text, "is an array that was cut short as it was printed. Save it again, with tolist()."
                )

        listed = {text for text, cell in cell_of_text.items() if is_declared or is_sequence(cell)}
        label_sets = _as_sets(label_lists)
        joined = {text: JOINER.join(labels) for text, labels in label_sets.items()}
        return replace(
            self,
            texts=[joined[text] for text in self.texts],
            typed={joined[text] for text in self.typed},
            lists={row: label_sets[text] for row, text in enumerate(self.texts) if text in listed},
            without_classes={row for row, text in enumerate(self.texts) if text and not joined[text]},
        )

    @cached_property
    def counts(self) -> Counter[str]:
        """How many rows each label has, in the order in which the labels first occur."""
        return Counter(filter(None, self.texts))

    @cached_property
    def listed(self) -> set[str]:
        """The texts of cells that were lists of several labels."""
        return {self.texts[row] for row, labels in self.lists.items() if len(labels) > 1} - {""}

    @cached_property
    def joinable(self) -> list[str]:
        """The distinct cell texts that might hold several labels, as no list cell has them as one item."""
        list_items = {label for labels in self.lists.values() for label in labels}
        return [text for text in self.counts if text not in list_items]

    @cached_property
    def numeric(self) -> dict[str, None]:
        """The labels that look like numbers, as an ordered set."""
        return dict.fromkeys(filter(looks_numeric, self.counts))

    @property
    def is_named_score(self) -> bool:
        """Whether the column's name, such as `similarity`, says that it holds scores."""
        return not SCORE_WORDS.isdisjoint(words(self.name))

    def without(self, labels: Collection[str]) -> Self:
        """Return the column with these labels blanked, so that their rows have none."""
        if not labels:
            return self
        return replace(self, texts=["" if text in labels else text for text in self.texts])

    def refuse(self, text: str, problem: str) -> SlothError:
        """Make the error for a bad label.

        Args:
            text: The label. The message names the first row that has it.
            problem: The rest of a sentence that starts with the label, and how to put it right.

        Returns:
            The error, for the caller to raise.
        """
        row = self.texts.index(text)
        if self.rows:
            row = self.rows[row]
        return SlothError(f"{self.table.name}, row {row + 1:,}: {self.name} {text[:80]!r} {problem}")


def _likely_path(name: str, cell: Cell) -> str:
    """Suggest the path to the labels in a list of objects, such as `labels.name`, or else a placeholder."""
    item = next(iter(cell), None) if is_sequence(cell) else cell
    if not isinstance(item, Mapping):
        return "NAME"
    key_words = {key: set(words(str(key))) for key in item}
    is_span = any("start" in parts for parts in key_words.values())
    keys = [key for key, parts in key_words.items() if parts & {"name", "label", "value", "title"}]
    if is_span or not keys:
        return "NAME"
    return f"{name}.{keys[0]}"


def label_texts(cell: Cell) -> list[str] | None:
    """List the labels in a cell as text, or return None if it holds objects or nested lists instead."""
    cell = as_list(cell)
    items = list(cell) if is_sequence(cell) else [cell]
    if any(isinstance(item, Mapping) or is_sequence(item) for item in items):
        return None
    return [_unquoted(text) for text in map(cell_text, items) if text]


def as_list(cell: Cell) -> Cell:
    """Parse a string that is a list as JSON, Python, NumPy or torch prints it. Other cells stay."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    array = ARRAY.fullmatch(text)
    if array:
        text = array[1]
    if LIST.fullmatch(text) or TUPLE_OR_SET.fullmatch(text):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        items = ITEM.findall(SCALAR.sub(r"\1", text[1:-1]))
        for spelling in (f"[{','.join(items)}]", text):
            with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                return ast.literal_eval(spelling)
    return cell


def _parse_printed_lists(cell_of_text: Mapping[str, Cell]) -> dict[str, Cell]:
    parsed = {text: as_list(cell) for text, cell in cell_of_text.items()}
    # Spark prints a list without quotes, as [a, b]. Beside such cells, [a] is a list too.
    unparsed = [text for text, cell in parsed.items() if text and isinstance(cell, str)]
    are_bracketed = all(text.startswith("[") and text.endswith("]") for text in unparsed)
    if are_bracketed and any(", " in text for text in unparsed):
        parsed |= {text: text[1:-1].split(", ") for text in unparsed}
    return parsed


def _unquoted(text: str) -> str:
    quoted = QUOTED.fullmatch(text)
    if quoted is None:
        return text
    return (quoted[1] or quoted[2]).strip()


def _as_sets(label_lists: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Sort each list and drop its repeats. Multi-hot vectors become the indices of their ones."""
    filled = [labels for labels in label_lists.values() if labels]
    lengths = {len(labels) for labels in filled}
    are_multi_hot = (
        len(lengths) == 1 and lengths != {1} and all(set(labels) <= FLAGS.keys() for labels in filled)
    )
    if are_multi_hot:
        return {
            text: [str(index) for index, bit in enumerate(bits) if FLAGS[bit]]
            for text, bits in label_lists.items()
        }
    return {text: sorted(set(labels)) for text, labels in label_lists.items()}
