"""Finding run folders and reading them. docs/run-folder.md describes what they hold."""

import csv
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sloth.config.stored import read_run_config
from sloth.data.scores import figures, main_metric
from sloth.errors import SlothError
from sloth.files import damage_explained, read_versioned_json
from sloth.models.store.filenames import SAVED_FILES

if TYPE_CHECKING:
    from sloth.reports.runs.predictions import Predictions

RUN_FORMAT = 1

# What sloth reads back from a run or model folder.
MODEL_FILES = (*SAVED_FILES, "config.json", "modules.json", "vocab.*")
RUN_FILES = ("config.yaml", "metrics.json", "history.csv", "trained_on.npy", "predictions/*-dev.csv")

SPLITS = ("dev", "test", "train")
Series = list[tuple[float, float]]  # (epoch, value)


@dataclass(eq=False)
class Run:
    folder: Path  # as the user typed it, so that what we print holds no other absolute path
    config: dict[str, Any]
    metrics: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        config, metrics = read_run_config(folder / "config.yaml"), folder / "metrics.json"
        if not metrics.exists():
            return cls(folder, config, {"status": "missing", "error": "It has no metrics.json."})
        return cls(folder, config, read_versioned_json(metrics, RUN_FORMAT))

    @classmethod
    def around(cls, folder: Path) -> "Run":
        """The run in `folder`, or the one whose model folder that is."""
        return cls.read(folder if (folder / "config.yaml").is_file() else folder.parent)

    @property
    def status(self) -> str:
        return self.metrics.get("status", "missing")

    @property
    def error(self) -> str:
        return self.metrics.get("error") or ""

    @property
    def seed(self) -> int | None:
        return self.config.get("seed")

    @property
    def tasks(self) -> list[str]:
        """The tasks that have dev scores."""
        return list(self.metrics.get("dev") or {})

    def scores(self, task: str, split: str = "dev") -> dict[str, float | None]:
        """The metrics alone, without the number of rows and the intervals."""
        return figures((self.metrics.get(split) or {}).get(task) or {})

    def named_scores(self, prefix: str) -> dict[str, float]:
        """The saved model's dev scores, as `PREFIX/overall` and `PREFIX/TASK/METRIC`."""
        found = {f"{task}/{name}": value for task in self.tasks for name, value in self.scores(task).items()}
        found["overall"] = self.metrics.get("overall")
        return {f"{prefix}/{name}": value for name, value in found.items() if value is not None}

    def main_metric(self, task: str) -> str:
        return main_metric(self.metrics["dev"][task])

    def main_score(self, task: str) -> float | None:
        return self.metrics["dev"][task].get(self.main_metric(task))

    def values(self, task: str) -> dict[str, float | None]:
        """All that was logged of a task or of the run. A bare metric is dev's, and a curve gives its last."""
        found: dict[str, Any] = {
            name: curve[-1][1] for name, curve in self.history.items() if not name.startswith(SPLITS)
        }
        found |= {name: value for name, value in self.metrics.items() if type(value) in (int, float)}
        for split in SPLITS:
            found |= {f"{split}/{name}": value for name, value in self.scores(task, split).items()}
        return found | self.scores(task)

    @cached_property
    def history(self) -> dict[str, Series]:
        """Each column of history.csv that has values, against the epoch."""
        path = self.folder / "history.csv"
        curves: dict[str, Series] = {}
        if not path.exists():
            return curves
        cure = "Restore it from a copy, or delete it"
        with (
            damage_explained(path, KeyError, TypeError, csv.Error, cure=cure),
            path.open(newline="", encoding="utf-8") as file,
        ):
            for row in csv.DictReader(file):
                for name in filter(row.get, row):
                    curves.setdefault(name, []).append((float(row["epoch"]), float(row[name])))
        return curves

    def predictions(self, task: str) -> "Predictions | None":
        """A task's dev predictions. Read at each call, because a sweep's would not all fit in memory."""
        from sloth.reports.runs.predictions import read_predictions

        path = self.folder / "predictions" / f"{task}-dev.csv"
        if not path.exists():
            return None
        return read_predictions(path, self.metrics["tasks"][task], self.metrics["dev"][task])


def find_runs(folders: Iterable[Path | str]) -> list[Run]:
    """The runs in or under each folder, each once, in the order given and then by name."""
    found: dict[Path, Path] = {}
    for folder in map(Path, folders):
        if not folder.is_dir():
            raise SlothError(f"{folder} is not a folder. Give a run's output_dir, or any folder above runs.")
        run_folders = list(_run_folders(folder))
        if not run_folders:
            raise SlothError(
                f"There is no run in {folder}. Give a folder that holds config.yaml and metrics.json, "
                "or any folder above such folders."
            )
        for run_folder in run_folders:
            found.setdefault(run_folder.resolve(), run_folder)
    return [Run.read(folder) for folder in found.values()]


def records_of(folders: Iterable[str | Path]) -> list[Path]:
    """The files that no output may replace. Not all in the folders: users keep their own results there."""
    patterns = [*RUN_FILES, *MODEL_FILES, *(f"model/{name}" for name in MODEL_FILES)]
    return [
        file for folder in folders for pattern in patterns for file in Path(folder).expanduser().glob(pattern)
    ]


def _run_folders(top: Path) -> Iterator[Path]:
    visited = set()
    for parent, children, files in os.walk(top, followlinks=True):
        folder = Path(parent)
        if folder.resolve() in visited:  # a link that leads back up
            children.clear()
            continue
        visited.add(folder.resolve())
        # Hydra and W&B keep a config.yaml of their own.
        children[:] = sorted((c for c in children if c != "wandb" and c[0] != "."), key=_counting_order)
        if "config.yaml" in files and ("metrics.json" in files or _is_resolved_config(folder)):
            yield folder


def _is_resolved_config(folder: Path) -> bool:
    """Tells a run that was killed before its first metrics.json from some other program's folder."""
    return bool(re.search(rb"^presets:", (folder / "config.yaml").read_bytes(), re.MULTILINE))


def _counting_order(name: str) -> list[Any]:
    """Puts job 2 before job 10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
