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
RUN_FILES = (
    "config.yaml",
    "metrics.json",
    "history.csv",
    "trained_on.npy",
    "predictions/*-dev.csv",
    "predictions/*-eval.csv",
)

SPLITS = ("dev", "test", "train")
GRADIENT_NORM = "grad_norm"  # its column in history.csv
Series = list[tuple[float, float]]  # (epoch, value)


@dataclass(eq=False)
class Run:
    """The config, scores, curves and predictions that one run has left in its folder.

    Attributes:
        folder: The folder as the user typed it, so that what sloth prints holds no other absolute path.
        config: The contents of config.yaml.
        metrics: The contents of metrics.json.
    """

    folder: Path
    config: dict[str, Any]
    metrics: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> "Run":
        """Read the run in a folder. One with no metrics.json gets the status "missing".

        Args:
            folder: A run's folder.

        Raises:
            SlothError: If a file is damaged, or was written by a later release.
        """
        config = read_run_config(folder / "config.yaml")
        metrics_file = folder / "metrics.json"
        if not metrics_file.exists():
            return cls(folder, config, {"status": "missing", "error": "It has no metrics.json."})
        return cls(folder, config, read_versioned_json(metrics_file, RUN_FORMAT))

    @classmethod
    def around(cls, folder: Path) -> "Run":
        """Read a run, given either its folder or the `model` folder inside it."""
        if (folder / "config.yaml").is_file():
            return cls.read(folder)
        return cls.read(folder.parent)

    @property
    def status(self) -> str:
        """One of "running", "finished", "failed", "interrupted", "stopped" (by `prune`) and "missing"."""
        return self.metrics.get("status", "missing")

    @property
    def is_behind(self) -> bool:
        """Whether `prune` has stopped the run for good. Any other stopped run waits to be compared."""
        return self.metrics.get("is_behind", False)

    @property
    def error(self) -> str:
        """Why the run failed or was stopped, or an empty string."""
        return self.metrics.get("error") or ""

    @property
    def seed(self) -> int | None:
        """The training seed. The evaluation of an ensemble or of a hub model has none."""
        return self.config.get("seed")

    @property
    def is_evaluation(self) -> bool:
        """Whether `sloth evaluate -o` wrote the folder, and not `sloth train`."""
        return "models" in self.config

    @property
    def tasks(self) -> list[str]:
        """The names of the tasks that have dev scores."""
        return list(self.metrics.get("dev") or {})

    @property
    def evaluation_sets(self) -> list[str]:
        """The names of the `dataset.eval` sets that the saved model was scored on."""
        return list(self.metrics.get("eval") or {})

    def scores(self, task: str, split: str = "dev") -> dict[str, float | None]:
        """Return the value of each metric on a task, without the number of rows and the intervals.

        Args:
            task: The name of a task or, for the split "eval", of an evaluation set.
            split: A section of metrics.json: "dev", "test", "train", "untouched" or "eval".

        Returns:
            The values by name, which is empty if the run has no such scores.
        """
        by_task = self.metrics.get(split) or {}
        return figures(by_task.get(task) or {})

    def named_scores(self, prefix: str) -> dict[str, float]:
        """Return the saved model's dev scores under the names `PREFIX/TASK/METRIC` and `PREFIX/overall`."""
        scores = {f"{task}/{name}": value for task in self.tasks for name, value in self.scores(task).items()}
        scores["overall"] = self.metrics.get("overall")
        return {f"{prefix}/{name}": value for name, value in scores.items() if value is not None}

    def final_scores(self) -> dict[str, float]:
        """Return all of the saved model's scores, under the names that loggers get them by.

        The names are `best/overall` and `best/TASK/METRIC` for dev, `test/TASK/METRIC`, and
        `eval/NAME/METRIC`. Scores that are undefined are left out.
        """
        scores = self.named_scores("best")
        for split in ("test", "eval"):
            for name in self.metrics.get(split) or ():
                for metric, value in self.scores(name, split).items():
                    if value is not None:
                        scores[f"{split}/{name}/{metric}"] = value
        return scores

    def main_metric(self, task: str) -> str:
        """Return the name of the metric that picked the best model on a task."""
        return main_metric(self.metrics["dev"][task])

    def main_score(self, task: str) -> float | None:
        """Return a task's dev score in its main metric, or None if that is undefined."""
        return self.metrics["dev"][task].get(self.main_metric(task))

    def values(self, task: str) -> dict[str, float | None]:
        """Return every number that `sloth compare --metric` can name for a task.

        These are the last value of each curve such as `loss/total`, the run's totals such as
        `train_seconds`, the task's scores as `SPLIT/METRIC`, and its dev scores under their bare names.
        """
        values: dict[str, Any] = {}
        for name, curve in self.history.items():
            if not name.startswith(SPLITS):
                _, values[name] = curve[-1]
        values |= {name: value for name, value in self.metrics.items() if type(value) in (int, float)}
        for split in SPLITS:
            values |= {f"{split}/{name}": value for name, value in self.scores(task, split).items()}
        return values | self.scores(task)

    @cached_property
    def history(self) -> dict[str, Series]:
        """The run's curves: each column of history.csv that has values, against the epoch."""
        path = self.folder / "history.csv"
        curves: dict[str, Series] = {}
        if not path.exists():
            return curves
        hint = "Restore it from a copy, or delete it"
        with (
            damage_explained(path, KeyError, TypeError, csv.Error, cure=hint),
            path.open(newline="", encoding="utf-8") as file,
        ):
            for row in csv.DictReader(file):
                for name, cell in row.items():
                    if cell:
                        curves.setdefault(name, []).append((float(row["epoch"]), float(cell)))
        return curves

    def predictions_file(self, name: str, split: str = "dev") -> Path:
        """Return the path, existing or not, of the predictions for a task's split or an evaluation set."""
        return self.folder / "predictions" / f"{name}-{split}.csv"

    def predictions(self, name: str, split: str = "dev") -> "Predictions | None":
        """Read the run's predictions. They are not cached, because a sweep's would not fit in memory.

        Args:
            name: The name of a task or, for the split "eval", of an evaluation set.
            split: "dev" or "eval".

        Returns:
            The predictions, or None if the run has no such file.

        Raises:
            SlothError: If the file is damaged.
        """
        from sloth.reports.runs.predictions import read_predictions

        path = self.predictions_file(name, split)
        if not path.exists():
            return None
        if split == "eval":
            task = self.metrics["eval_tasks"][name]
        else:
            task = self.metrics["tasks"][name]
        return read_predictions(path, task, self.metrics[split][name])


def find_runs(folders: Iterable[Path | str]) -> list[Run]:
    """Read the runs in or under some folders.

    Args:
        folders: Run folders, or any folders above them.

    Returns:
        Each run once, in the order of `folders` and then by name.

    Raises:
        SlothError: If a folder does not exist or holds no run.
    """
    by_real_path: dict[Path, Path] = {}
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
            by_real_path.setdefault(run_folder.resolve(), run_folder)
    return [Run.read(folder) for folder in by_real_path.values()]


def run_folder_of(model_folder: Path) -> Path | None:
    """Return the folder of the run that saved a model here, or None if this is not a run's `model/`."""
    if model_folder.name == "model" and (model_folder.parent / "config.yaml").is_file():
        return model_folder.parent
    return None


def records_of(folders: Iterable[str | Path]) -> list[Path]:
    """List the files of runs and models that a command's output must never replace.

    Other files in those folders are left out, because users keep their own results there.

    Args:
        folders: Run folders or model folders.
    """
    patterns = [*RUN_FILES, *MODEL_FILES, *(f"model/{name}" for name in MODEL_FILES)]
    files: list[Path] = []
    for folder in folders:
        for pattern in patterns:
            files += Path(folder).expanduser().glob(pattern)
    return files


def _run_folders(top: Path) -> Iterator[Path]:
    visited = set()
    for parent, children, files in os.walk(top, followlinks=True):
        folder = Path(parent)
        if folder.resolve() in visited:  # a link that leads back up
            children.clear()
            continue
        visited.add(folder.resolve())
        # Hydra and W&B keep a config.yaml of their own.
        to_visit = [name for name in children if name != "wandb" and not name.startswith(".")]
        children[:] = sorted(to_visit, key=_natural_order)
        if "config.yaml" in files and ("metrics.json" in files or _has_sloth_config(folder)):
            yield folder


def _has_sloth_config(folder: Path) -> bool:
    """Tell a run that was killed before its first metrics.json from some other program's folder."""
    return bool(re.search(rb"^presets:", (folder / "config.yaml").read_bytes(), re.MULTILINE))


def _natural_order(name: str) -> list[Any]:
    """Return a sort key that puts job 2 before job 10."""
    parts: list[Any] = re.split(r"(\d+)", name)
    parts[1::2] = map(int, parts[1::2])
    return parts
