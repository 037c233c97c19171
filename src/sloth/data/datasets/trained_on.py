"""Which rows a model and its ancestors trained on, as a hash of each, so that no run is scored on them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sloth.data.examples import Dataset, Examples, row_key
from sloth.data.labels.kinds import LabelKind, kind_named
from sloth.files import damage_explained, replacing
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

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
        with damage_explained(folder / FILE, EOFError, TypeError):
            return cls(set(np.load(folder / FILE).tolist()) if (folder / FILE).exists() else set())

    def write(self, folder: Path) -> None:
        with replacing(folder / FILE) as partial, partial.open("wb") as file:
            np.save(file, np.array(sorted(self.hashes), "<i8"))

    def add(self, rows: Sequence[Texts], spec: TaskSpec) -> None:
        kind = kind_named(spec.kind)
        self.hashes.update(_hash(each, kind) for each in {*rows, *map(kind.scored_unit, rows)})

    def has(self, rows: Sequence[Texts], spec: TaskSpec | None = None) -> list[bool]:
        """Rows that are scored together all count, if one of them does or what they share does."""
        if not self.hashes:
            return [False] * len(rows)
        kind = kind_named(spec.kind) if spec else LabelKind
        units = list(map(kind.scored_unit, rows))
        known = {kind.scored_unit(each) for each in {*rows, *units} if _hash(each, kind) in self.hashes}
        return [unit in known for unit in units]

    def unseen(self, examples: Examples, spec: TaskSpec) -> list[int]:
        return [row for row, is_known in enumerate(self.has(examples.texts, spec)) if not is_known]


def can_stand_for(unseen: int, wanted: int) -> bool:
    """A handful of rows would pick the best step, and calibrate it, by luck."""
    return unseen >= max(min(wanted / 2, ENOUGH_ROWS), 2)


def _hash(row: Texts, kind: type[LabelKind]) -> int:
    """Masked-language modelling shows a model a text and never its label, so it is recorded apart."""
    purpose = b"mlm" if kind.reads_tokens else b"labels"
    digest = hashlib.blake2b("\n".join(row_key(row)).encode(), digest_size=8, person=purpose).digest()
    return int.from_bytes(digest, "little", signed=True)
