"""Which rows a model and its ancestors trained on, as a hash of each, so that no run is scored on them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sloth.data.examples import Dataset, Examples, TaskSpec, Texts, row_key
from sloth.errors import SlothError
from sloth.files import replacing

FILE = "trained_on.npy"
ENOUGH_ROWS = 20


@dataclass
class TrainedOn:
    hashes: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, datasets: Iterable[Dataset]) -> "TrainedOn":
        record = cls()
        for dataset in datasets:
            record.add(dataset.train.texts, dataset.task)
        return record

    @classmethod
    def read(cls, folder: Path) -> "TrainedOn":
        try:
            return cls(set(np.load(folder / FILE).tolist()) if (folder / FILE).exists() else set())
        except (OSError, ValueError, EOFError, TypeError) as error:
            raise SlothError(f"{folder / FILE} is damaged ({error}). Restore it from a copy.") from error

    def write(self, folder: Path) -> None:
        with replacing(folder / FILE) as partial, partial.open("wb") as file:
            np.save(file, np.array(sorted(self.hashes), "<i8"))

    def add(self, rows: Sequence[Texts], task: TaskSpec) -> None:
        self.hashes.update(_hash(row, task) for row in rows)
        if task.ranks:
            self.hashes.update(_hash(query, task) for query in {row[:1] for row in rows})

    def has(self, rows: Sequence[Texts], task: TaskSpec | None = None) -> list[bool]:
        """A ranking is scored by query, so all of a query's rows count if the query or one of them does."""
        known = [bool(self.hashes) and _hash(row, task) in self.hashes for row in rows]
        if not (task and task.ranks and self.hashes):
            return known
        queries = {row[0] for row, is_known in zip(rows, known, strict=True) if is_known}
        queries |= {query for (query,) in {row[:1] for row in rows} if _hash((query,), task) in self.hashes}
        return [row[0] in queries for row in rows]

    def unseen(self, examples: Examples, task: TaskSpec) -> list[int]:
        return [row for row, is_known in enumerate(self.has(examples.texts, task)) if not is_known]


def can_stand_for(unseen: int, wanted: int) -> bool:
    """A handful of rows would pick the best step, and calibrate it, by luck."""
    return unseen >= max(min(wanted / 2, ENOUGH_ROWS), 2)


def _hash(row: Texts, task: TaskSpec | None) -> int:
    """Masked-language modelling shows a model a text and never its label, so it is recorded apart."""
    purpose = b"mlm" if task and task.kind == "mlm" else b"labels"
    digest = hashlib.blake2b("\n".join(row_key(row)).encode(), digest_size=8, person=purpose).digest()
    return int.from_bytes(digest, "little", signed=True)
