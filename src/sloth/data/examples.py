"""What a data set is once it has been read, whatever it came from."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import regex

from sloth.errors import SlothError, suggest
from sloth.tables.cells import cell_text
from sloth.tables.names import folded

JOINER = "|"  # between the labels of a row that has several
# `re` has no class for combining marks, the vowels of Hindi and Thai. After an emoji, one is no word.
WORD = regex.compile(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*")

Class = bool | int | float | str


class LabelSet(tuple[Class, ...]):
    """A row's classes, in the task's order. It is joined in a table, and a list in JSON."""

    def __str__(self) -> str:
        """As JSON where joining could not be undone."""
        names = [json.dumps(each) if isinstance(each, bool) else str(each) for each in self]
        is_plain = not any(JOINER in name or name.startswith('["') for name in names)
        return JOINER.join(names) if is_plain else json.dumps(names, ensure_ascii=False)

    @staticmethod
    def names_in(cell: str) -> list[str]:
        """The inverse of `str`."""
        return json.loads(cell) if cell.startswith('["') else list(filter(None, cell.split(JOINER)))


Label = Class | LabelSet  # a class, a score or a set of classes
Texts = tuple[str, ...]  # any number


class Described(Texts):
    """A row's texts, which carry the cells of its other columns along. It equals the bare texts."""

    cells: dict[str, str]

    @classmethod
    def of(cls, texts: Iterable[str], cells: dict[str, str]) -> Texts:
        """Empty cells are left out."""
        if not any(cells.values()):
            return tuple(texts)
        row = cls(texts)
        row.cells = {name: cell for name, cell in cells.items() if cell}
        return row


def cells_of(row: Texts) -> dict[str, str]:
    return row.cells if isinstance(row, Described) else {}


def classes_in(label: Label) -> tuple[Class, ...]:
    return label if isinstance(label, tuple) else (label,)  # DDP hands a LabelSet on as a plain tuple


def for_python(label: Label | None) -> Class | list[Class] | None:
    return list(label) if isinstance(label, LabelSet) else label


@dataclass(frozen=True)
class TaskSpec:
    """What a head reads and answers, in the user's own terms. Saved with the model."""

    name: str
    kind: str  # a name in tasks.KINDS
    text_columns: tuple[str, ...]
    label_column: str
    classes: tuple[Class, ...] = ()  # for a binary task, the negative class comes first
    low: float = 0.0  # the ends of a regression task's scale
    high: float = 5.0
    symmetric: bool = False  # whether swapping a pair keeps its label
    # A score is cut off at the ends of its scale, unless a checkpoint's head squashes it or leaves it open.
    activation: Literal["identity", "sigmoid"] | None = None
    metric: str | None = None  # picks the best model and the thresholds; None: the kind's default
    # Further columns that describe a row. Any of them may be missing.
    text_fields: tuple[str, ...] = ()  # read before its first text
    table_fields: tuple[str, ...] = ()  # categories and numbers

    @property
    def fields(self) -> tuple[str, ...]:
        return self.text_fields + self.table_fields

    def has_cells(self, row: Texts) -> bool:
        """Whether it has any of the categories and numbers."""
        return not cells_of(row).keys().isdisjoint(self.table_fields)

    def full_texts(self, row: Texts) -> Texts:
        """With the text fields, a line each."""
        cells = cells_of(row)
        return "\n".join(filter(None, [*map(cells.get, self.text_fields), row[0]])), *row[1:]

    @property
    def is_pair(self) -> bool:
        return len(self.text_columns) == 2

    def renamed(self, names: Mapping[str, str]) -> "TaskSpec":
        """With these classes under other names. Two may come to the same."""
        for name in names.keys() - set(map(cell_text, self.classes)):
            raise SlothError(
                f"The model has no class {name} to rename. {suggest(name, map(cell_text, self.classes))}"
            )
        return replace(self, classes=tuple(names.get(cell_text(label), label) for label in self.classes))

    def answers_like(self, other: "TaskSpec") -> bool:
        """Whether the estimates of the two can stand in for each other."""
        return (self.kind, self.is_pair, self.classes) == (other.kind, other.is_pair, other.classes)


@dataclass(frozen=True)
class Examples:
    """One split. Ids are unique; labels are in the task's own classes, or floats on its scale."""

    ids: list[str]
    texts: list[Texts]
    labels: list[Label] | None = None
    groups: list[str] | None = None  # rows that belong together, as a query's candidates do

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Sequence[int]) -> "Examples":
        columns: list[Any] = [column and [column[row] for row in rows] for column in vars(self).values()]
        return Examples(*columns)

    def without(self, rows: Iterable[int]) -> "Examples":
        return self.take(sorted(set(range(len(self))).difference(rows)))

    def checksum(self) -> str:
        columns = [self.ids, self.texts, self.labels, *([self.groups] if self.groups else [])]
        return hashlib.sha256(json.dumps(columns).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Dataset:
    """Splits that feed one task. Several data sets may feed the same one."""

    name: str
    task: TaskSpec
    train: Examples
    dev: Examples | None = None  # None for extra training data, and where every row is trained on
    test: Examples | None = None
    weight: float = 1.0  # of its loss
    files: dict[str, str] = field(default_factory=dict)  # file name to checksum
    documents: Sequence[str] = ()  # of a ranking, where it has more than its rows name
    unlabelled: Examples | None = None  # for a teacher to label, or for masked-language modelling

    def checksums(self) -> dict[str, str]:
        """Of each file; or of the rows themselves, if they came from none."""
        splits = {"train": self.train, "dev": self.dev}
        return self.files or {f"{self.name} {name}": rows.checksum() for name, rows in splits.items() if rows}


def plain(text: str) -> str:
    """The text without case, punctuation or spacing, for telling whether two texts are the same."""
    return " ".join(WORD.findall(folded(text))) or unicodedata.normalize("NFC", text.strip())


def row_key(texts: Texts) -> Texts:
    """Equal for rows that differ only in case, punctuation and the order of the pair."""
    return tuple(sorted(map(plain, texts)))


def row_keys(*splits: Examples | None) -> set[Texts]:
    return {row_key(texts) for split in splits if split for texts in split.texts}
