"""The record of which rows a model and its ancestors trained on, so that no run is scored on them.

Whoever has the record can test whether a text was in the training data, so it is never written to a model's
folder or an export. It stays in the run's folder, and in the user's cache for the sake of the model's copies.
The model holds only one checksum of the whole record, by which it is found there.
"""

import hashlib
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sloth.data.examples import Dataset, Examples, row_key
from sloth.data.labels.kinds import LabelKind, kind_named
from sloth.errors import SlothError
from sloth.files import cache_dir, damage_explained, read_versioned_json, replacing, write_json
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

RECORD_FILE = "trained_on.npy"  # in a run's folder
LINEAGE_FILE = "lineage.json"  # in a model's folder or an export
LINEAGE_FORMAT = 1
ENOUGH_ROWS = 20


@dataclass
class TrainedOn:
    """A record of the rows that a model, or any model that it learnt from, has trained on.

    Attributes:
        hashes: A 64-bit hash of each row, which ignores case, punctuation and the order of a pair.
    """

    hashes: set[int] = field(default_factory=set)

    @classmethod
    def of(cls, datasets: Iterable[Dataset]) -> "TrainedOn":
        """Record the train rows of some data sets.

        Args:
            datasets: The data sets, already split.
        """
        record = cls()
        for dataset in datasets:
            record.add(dataset.train.texts, dataset.task)
        return record

    @classmethod
    def read(cls, folder: Path) -> "TrainedOn":
        """Return the record of the rows that a model trained on, or an empty one if it is not found.

        Args:
            folder: A model's folder or an export.
        """
        return cls.find(folder) or cls()

    @classmethod
    def find(cls, folder: Path) -> "TrainedOn | None":
        """Look for the record of a model's train rows in its run's folder, then in the user's cache.

        Args:
            folder: A model's folder or an export.

        Returns:
            The record, or None if it is not on this machine.

        Raises:
            SlothError: If a file is damaged.
        """
        if (folder / LINEAGE_FILE).is_file():
            lineage = read_versioned_json(folder / LINEAGE_FILE, LINEAGE_FORMAT)
            checksum = str(lineage.get("rows_checksum"))
            in_run_folder = cls._load(folder.resolve().parent / RECORD_FILE)
            if in_run_folder and in_run_folder.checksum() == checksum:
                return in_run_folder
            return cls.from_cache(checksum)
        return cls._load(folder / RECORD_FILE)  # where earlier releases kept it

    @classmethod
    def from_cache(cls, checksum: str) -> "TrainedOn | None":
        """Return the record that `to_cache` stored, or None if it is not there whole.

        Args:
            checksum: What `to_cache` returned.
        """
        if not checksum.isalnum():  # it comes from a model that anyone may have written
            return None
        with suppress(SlothError, OSError):
            record = cls._load(_cache_file(checksum))
            if record and record.checksum() == checksum:
                return record
        return None

    def to_cache(self) -> str:
        """Keep the record in the user's cache, if that can be written, and return its checksum."""
        checksum = self.checksum()
        file = _cache_file(checksum)
        with suppress(SlothError, OSError):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._save(file)
        return checksum

    def write(self, folder: Path) -> None:
        """Keep the record in the user's cache, and write only its checksum to a folder that may be shared.

        Args:
            folder: A model's folder or an export.
        """
        write_json(folder / LINEAGE_FILE, {"format": LINEAGE_FORMAT, "rows_checksum": self.to_cache()})
        (folder / RECORD_FILE).unlink(missing_ok=True)  # an earlier release's

    def write_to_run(self, run_folder: Path) -> None:
        """Write the record itself to a run's folder, so that it goes wherever the whole run is copied.

        Args:
            run_folder: The folder that holds the model's folder.
        """
        self._save(run_folder / RECORD_FILE)

    def checksum(self) -> str:
        """Return one checksum of all the rows together, which says nothing of any single row."""
        return hashlib.sha256(self._as_array().tobytes()).hexdigest()

    @classmethod
    def _load(cls, file: Path) -> "TrainedOn | None":
        if not file.is_file():
            return None
        with damage_explained(file, EOFError, TypeError):
            return cls(set(np.load(file).tolist()))

    def _save(self, file: Path) -> None:
        with replacing(file) as partial, partial.open("wb") as content:
            np.save(content, self._as_array())

    def _as_array(self) -> np.ndarray:
        return np.sort(np.fromiter(self.hashes, "<i8"))

    def add(self, rows: Sequence[Texts], spec: TaskSpec) -> None:
        """Record some rows as trained on.

        Args:
            rows: The texts of each row.
            spec: The rows' task.
        """
        kind = kind_named(spec.kind)
        self.hashes.update(_hash(row, kind) for row in {*rows, *map(kind.scored_unit, rows)})

    def has(self, rows: Sequence[Texts], spec: TaskSpec | None = None) -> list[bool]:
        """Tell for each row whether it was trained on.

        Rows that are scored together, such as those of one query, all count if one of them does.

        Args:
            rows: The texts of each row.
            spec: The rows' task. Without it, each row stands alone.
        """
        if not self.hashes:
            return [False] * len(rows)
        kind = kind_named(spec.kind) if spec else LabelKind
        units = list(map(kind.scored_unit, rows))
        known = {kind.scored_unit(row) for row in {*rows, *units} if _hash(row, kind) in self.hashes}
        return [unit in known for unit in units]

    def unseen(self, examples: Examples, spec: TaskSpec) -> list[int]:
        """Return the indices of the rows that were not trained on.

        Args:
            examples: The rows to look up.
            spec: Their task.
        """
        return [row for row, is_known in enumerate(self.has(examples.texts, spec)) if not is_known]


def can_stand_for(unseen: int, wanted: int) -> bool:
    """Tell whether the rows that no earlier model trained on are enough to serve as a dev set.

    A handful would pick the best step by luck.

    Args:
        unseen: The number of rows that no earlier model trained on.
        wanted: The size of a full dev set.
    """
    return unseen >= max(min(wanted / 2, ENOUGH_ROWS), 2)


def _cache_file(checksum: str) -> Path:
    return cache_dir() / "trained_on" / f"{checksum}.npy"


def _hash(row: Texts, kind: type[LabelKind]) -> int:
    # Masked-language modelling shows a model a text and never its label, so it is recorded apart.
    purpose = b"mlm" if kind.reads_tokens else b"labels"
    digest = hashlib.blake2b("\n".join(row_key(row)).encode(), digest_size=8, person=purpose).digest()
    return int.from_bytes(digest, "little", signed=True)
