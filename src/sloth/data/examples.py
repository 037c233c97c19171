"""What a data set is once it has been read, whatever it came from."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Label = bool | int | float | str
Texts = tuple[str, ...]  # one text, or a pair
Kind = Literal["binary", "multiclass", "regression", "mlm"]


@dataclass(frozen=True)
class TaskSpec:
    """What a head reads and answers, in the user's own terms. Saved with the model."""

    name: str
    kind: Kind
    text_columns: tuple[str, ...]
    label_column: str
    classes: tuple[Label, ...] = ()  # for a binary task, the negative class comes first
    low: float = 0.0  # the ends of a regression task's scale
    high: float = 5.0
    symmetric: bool = False  # whether swapping a pair keeps its label
    # A score is cut off at the ends of its scale, unless a checkpoint's head squashes it or leaves it open.
    activation: Literal["identity", "sigmoid"] | None = None

    @property
    def is_pair(self) -> bool:
        return len(self.text_columns) == 2

    def answers_like(self, other: "TaskSpec") -> bool:
        """Whether the estimates of the two can stand in for each other."""
        return (self.kind, self.is_pair, self.classes) == (other.kind, other.is_pair, other.classes)


@dataclass(frozen=True)
class Examples:
    """One split. Ids are unique; each label is one of the task's classes, or a float on its scale."""

    ids: list[str]
    texts: list[Texts]
    labels: list[Label] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Sequence[int]) -> "Examples":
        labels = None if self.labels is None else [self.labels[row] for row in rows]
        return Examples([self.ids[row] for row in rows], [self.texts[row] for row in rows], labels)

    def checksum(self) -> str:
        return hashlib.sha256(json.dumps([self.ids, self.texts, self.labels]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Dataset:
    """Splits that feed one task. Several data sets may feed the same one."""

    name: str
    task: TaskSpec
    train: Examples
    dev: Examples | None = None  # None for extra training data
    test: Examples | None = None
    weight: float = 1.0  # of its loss
    files: dict[str, str] = field(default_factory=dict)  # file name to checksum


def plain(text: str) -> str:
    """The text without case, punctuation or spacing, for telling whether two texts are the same."""
    return " ".join(re.findall(r"\w+", text.casefold())) or text.strip()


def row_key(texts: Texts) -> Texts:
    """Equal for rows that differ only in case, punctuation and the order of the pair."""
    return tuple(sorted(map(plain, texts)))
