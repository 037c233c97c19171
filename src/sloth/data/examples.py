"""A data set and its splits as they are held in memory, whatever format they were read from."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import regex

from sloth.data.soft_label import SoftLabel
from sloth.data.tables.names import folded
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

# `re` has no class for combining marks, the vowels of Hindi and Thai. After an emoji, one is no word.
WORD = regex.compile(r"[\p{L}\p{N}_][\p{L}\p{N}\p{M}_]*")


@dataclass(frozen=True)
class Examples:
    """The rows of one split. Each attribute is a column, with a value for every row.

    Attributes:
        ids: Unique names for the rows.
        texts: A text or a pair of texts.
        labels: The task's own classes, or floats on its scale.
        queries: In a ranking, the name of the query that the row is a candidate for.
        group_ids: The value of the group column, such as a customer id. None for a row that is in no group.
        times: The value of the time column, as a number that is higher for later rows.
        weights: How much each row counts in training, on any scale above 0. Scores do not use them.
        soft_labels: The distribution over classes that each row is trained on. `labels` then has its most
            likely class, which is what scores use.
    """

    ids: list[str]
    texts: list[Texts]
    labels: list[Label] | None = None
    queries: list[str] | None = None
    group_ids: list[str | None] | None = None
    times: list[float] | None = None
    weights: list[float] | None = None
    soft_labels: list[SoftLabel] | None = None

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def concatenate(cls, parts: Sequence["Examples"]) -> "Examples":
        """Join splits end to end. Where only some of them have a column, the others' rows get None."""
        columns: dict[str, Any] = {}
        for name in vars(parts[0]):
            if any(getattr(part, name) is not None for part in parts):
                columns[name] = [cell for part in parts for cell in getattr(part, name) or [None] * len(part)]
        return cls(**columns)

    def take(self, rows: Sequence[int]) -> "Examples":
        """Return the rows with these indices, in that order."""
        columns: list[Any] = [column and [column[row] for row in rows] for column in vars(self).values()]
        return Examples(*columns)

    def without(self, rows: Iterable[int]) -> "Examples":
        """Return all rows but those with these indices."""
        return self.take(sorted(set(range(len(self))).difference(rows)))

    def with_renamed_soft_labels(self, names: Mapping[Any, Label]) -> "Examples":
        """Return the rows with some classes of their soft labels, if they have any, under other names."""
        if not self.soft_labels:
            return self
        return replace(self, soft_labels=[label.renamed(names) for label in self.soft_labels])

    def checksum(self) -> str:
        """Return a digest of what is scored. Runs are compared only if their dev sets have the same one."""
        columns: list[Any] = [self.ids, self.texts, self.labels]
        if self.queries:
            columns.append(self.queries)
        return _digest(columns)


@dataclass(frozen=True)
class Dataset:
    """The splits of one data set, and the task that they feed. Several data sets may feed the same task.

    Attributes:
        name: The data set's name.
        task: Its task.
        train: The training rows.
        dev: The dev rows. None for extra training data, and where every row is trained on.
        test: The test rows, which may have no labels.
        weight: How much it counts in a mix of data sets.
        files: The checksum of each file that it was read from, by the file's name.
        documents: A ranking's whole corpus, if that has more documents than the rows name.
        unlabelled: More rows, for a teacher to label or for masked-language modelling.
        is_update: Whether its rows are more of a task that `init_from` answers already.
    """

    name: str
    task: TaskSpec
    train: Examples
    dev: Examples | None = None
    test: Examples | None = None
    weight: float = 1.0
    files: dict[str, str] = field(default_factory=dict)
    documents: Sequence[str] = ()
    unlabelled: Examples | None = None
    is_update: bool = False

    def checksums(self) -> dict[str, str]:
        """Return the checksum of each file, or of the train and dev rows if they came from memory."""
        if self.files:
            return self.files
        splits = {"train": self.train, "dev": self.dev}
        checksums = {f"{self.name} {name}": rows.checksum() for name, rows in splits.items() if rows}
        if self.train.weights:
            checksums[f"{self.name} weights"] = _digest(self.train.weights)
        if self.train.soft_labels:
            probabilities = [label.probabilities for label in self.train.soft_labels]
            checksums[f"{self.name} soft labels"] = _digest(probabilities)
        return checksums


def _digest(values: Any) -> str:
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()[:16]


def plain(text: str) -> str:
    """Strip a text of case, punctuation and extra spaces, for telling whether two texts are the same."""
    words = WORD.findall(folded(text))
    if not words:  # such as a text of emoji
        return unicodedata.normalize("NFC", text.strip())
    return " ".join(words)


def row_key(texts: Texts) -> Texts:
    """Make a key that is equal for rows which differ only in case, punctuation or the order of a pair."""
    return tuple(sorted(map(plain, texts)))


def row_keys(*splits: Examples | None) -> set[Texts]:
    """Collect the `row_key` of every row in some splits."""
    return {row_key(texts) for split in splits if split for texts in split.texts}
