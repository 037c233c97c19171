"""A run's folder: who may write to it, which of its files are the run's own, and its config and status."""

import codecs
import os
import shutil
import traceback
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from sloth.data.examples import Dataset
from sloth.data.splits.trained_on import RECORD_FILE
from sloth.errors import Interrupted, SlothError
from sloth.files import read_versioned_json, write_json, write_text
from sloth.models.store.filenames import CARD, REPLACEMENT, SAVED_FILES
from sloth.reports.runs.reading import RUN_FORMAT, Run

FILES = ("config.yaml", "metrics.json", "history.csv", "report.html", "error.txt", RECORD_FILE)
FOLDERS = ("model", "checkpoints", "predictions", "wandb")
CHECKPOINT_FILES = ("last.ckpt", "previous.ckpt", "last.damaged", "previous.damaged")
STATUSES = ("running", "finished", "failed", "interrupted", "stopped")
SCORE_ENTRIES = ("overall", "dev", "train", "untouched")  # of metrics.json, while a run trains
LOCK = ".sloth.lock"


class RunFolder:
    """The folder that a run writes its config, scores, model and checkpoints to.

    Every process of a run reads the folder, and only the first one writes to it.

    Args:
        path: The folder, which need not exist yet.
        is_writer: Whether this process writes. If not, the methods that would write do nothing.
    """

    def __init__(self, path: str | Path, is_writer: bool = True) -> None:
        self.path = Path(path).expanduser()
        self.is_writer = is_writer

    @property
    def final_path(self) -> Path:
        """The run's `output_dir`, which differs from `path` while the run is replacing another.

        W&B and the user's own loggers and callbacks write here, because they record absolute paths.
        """
        if self.path.name == REPLACEMENT:
            return self.path.parent
        return self.path

    @property
    def holds_run(self) -> bool:
        """Whether sloth wrote the config.yaml and metrics.json here. Many programs use those names."""
        try:
            keys = Run.read(self.path).config.keys()
            is_training_run = {"model", "dataset", "trainer"} <= keys
            is_evaluation = {"models", "data"} <= keys
            return (is_training_run or is_evaluation) and self.status in STATUSES
        except SlothError:
            return False

    @property
    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json, or an empty dict if there is none yet."""
        path = self.path / "metrics.json"
        if not path.is_file():
            return {}
        return read_versioned_json(path, RUN_FORMAT)

    @property
    def status(self) -> str | None:
        """One of `STATUSES`, or None if no run has begun here."""
        return self.metrics.get("status")

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
        """Create the folder, and keep other runs out of it until the block ends.

        Args:
            wait: Whether to wait for a run that holds the folder, rather than fail.

        Raises:
            SlothError: If another run holds the folder, or it cannot be created.
        """
        if not self.is_writer:
            yield
            return
        lock = FileLock(self.path / LOCK)
        created = [folder for folder in (self.path, *self.path.parents) if not os.path.lexists(folder)]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking=wait)
        except Timeout:
            raise SlothError(
                f"Another run is using {self.path}. Wait for it, or choose another folder."
            ) from None
        except OSError as error:
            raise SlothError(f"Cannot use {self.path} as the run's folder: {error.strerror}.") from error
        try:
            yield
        finally:
            lock.release()
            if not self.contents():  # a refused run leaves nothing behind
                with suppress(OSError):
                    (self.path / LOCK).unlink(missing_ok=True)
                    for folder in created:
                        folder.rmdir()

    def contents(self) -> list[str]:
        """Return the names of the existing files and folders that a new run would write over."""
        return [name for name in (*FILES, *FOLDERS) if (self.path / name).exists()]

    def check_is_free(self, *, overwrite: bool) -> None:
        """Check that a new run may write here.

        Args:
            overwrite: Whether the new run may replace an earlier run.

        Raises:
            SlothError: If the folder holds another program's files, or a run that may not be replaced.
        """
        taken = self.contents()
        if not taken or not self.is_writer:
            return
        if set(taken) <= {"metrics.json", "error.txt"} and self._has_failed():
            return  # on a full disk, there may have been room for the error but not for the config
        if not self.holds_run:
            raise SlothError(f"{self.path} has a {taken[0]} that is no run's. Choose another output_dir.")
        if not overwrite:
            raise SlothError(
                f"{self.path} already exists and holds a run. Choose another output_dir, "
                "or add resume=true to continue it or overwrite=true to replace it."
            )

    def check_predictions_are_ours(self, datasets: list[Dataset], eval_sets: Collection[str] = ()) -> None:
        """Check that no file of the user's has a name that this run's predictions will get.

        Args:
            datasets: The data sets that the run will predict.
            eval_sets: The names of the further sets that it will be scored on.

        Raises:
            SlothError: If the run would replace a file that no run wrote.
        """
        tasks = {dataset.task.name for dataset in datasets}
        test_files = {f"{dataset.task.name}-test.csv" for dataset in datasets if dataset.test}
        for file in self._prediction_files(tasks, eval_sets):
            will_be_written = file.name.endswith(("-dev.csv", "-eval.csv")) or file.name in test_files
            if will_be_written and not _is_runs_predictions(file):
                raise SlothError(f"This run would replace {file}, which no run wrote. Move it first.")

    def own_files(self) -> list[Path]:
        """Return the files and folders that the run here wrote. Anything else in the folder is the user's.

        They are in a safe order for deleting. model.json is first, so that half a model never loads. The
        config and the metrics are last, because they tell which of the others are the run's.
        """
        if not self.holds_run:
            return [self.path / "metrics.json", self.path / "error.txt"]
        paths = [self.path / "model" / name for name in (*SAVED_FILES, CARD)]
        paths += [self.path / "checkpoints" / name for name in CHECKPOINT_FILES]
        paths += self.partial_files()
        paths += self._own_predictions()
        paths += self._wandb_folders()
        paths += [self.path / name for name in reversed(FILES)]
        return [path for path in paths if path.exists()]

    def partial_files(self) -> list[Path]:
        """Return the temporary files that a run was writing when it was killed."""
        subfolders = ("", "model/", "checkpoints/", "checkpoints/*/", "predictions/")
        patterns = [f"{subfolder}.*.[0-9]*.partial" for subfolder in subfolders]
        patterns.append("model/.tmp??????")  # safetensors' own
        return [file for pattern in patterns for file in self.path.glob(pattern)]

    def clear(self) -> None:
        """Delete what the run here wrote, and keep the user's own files."""
        if not self.is_writer:
            return
        for path in self.own_files():
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        for name in FOLDERS:
            with suppress(OSError):  # it is not empty
                (self.path / name).rmdir()

    def write_config(self, config: dict[str, Any]) -> None:
        """Write config.yaml.

        Args:
            config: The run's resolved config.
        """
        if self.is_writer:
            write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def update(self, **metrics: Any) -> None:
        """Add entries to metrics.json, and drop the error of an earlier attempt.

        Args:
            **metrics: The entries to add or replace.
        """
        if not self.is_writer:
            return
        earlier = self.metrics
        earlier.pop("error", None)
        earlier.pop("is_behind", None)
        write_json(self.path / "metrics.json", {"format": RUN_FORMAT} | earlier | metrics)

    def record_end(self, error: BaseException) -> None:
        """Record that the run was interrupted or has failed, if the disk still allows it.

        Args:
            error: The exception that ended the run.
        """
        if not self.is_writer:
            return
        with suppress(SlothError):
            if isinstance(error, Interrupted | KeyboardInterrupt):
                self.update(status="interrupted")
                return
            cause = str(error)
            if not isinstance(error, SlothError):
                cause = f"{type(error).__name__}: {cause}"
            self.update(status="failed", error=cause)
            write_text(self.path / "error.txt", "".join(traceback.format_exception(error)))

    def record_stop(self, reason: str, **metrics: Any) -> None:
        """Record that `prune` has stopped the run, and drop its scores, which could pass for final ones.

        The checkpoint still has them, for a run that is finished later.

        Args:
            reason: A sentence that says why. Reports show it as they show an error.
            **metrics: Further entries for metrics.json.
        """
        if not self.is_writer:
            return
        kept = {name: value for name, value in self.metrics.items() if name not in SCORE_ENTRIES}
        write_json(self.path / "metrics.json", kept | metrics | {"status": "stopped", "error": reason})

    def _has_failed(self) -> bool:
        try:
            return self.status == "failed"
        except SlothError:  # the metrics.json is another program's
            return False

    def _own_predictions(self) -> list[Path]:
        dataset_name = Run.read(self.path).config.get("dataset", {}).get("name")
        tasks = {*self.metrics.get("tasks", ()), dataset_name}
        files = self._prediction_files(tasks, self.metrics.get("eval", ()))
        return [file for file in files if _is_runs_predictions(file)]

    def _prediction_files(self, tasks: Set[str], eval_sets: Collection[str]) -> list[Path]:
        if not self.is_writer:  # the writer may be deleting them
            return []
        names = {f"{task}-{split}.csv" for task in tasks for split in ("dev", "test")}
        names |= {f"{name}-eval.csv" for name in eval_sets}
        return [file for file in self.path.glob("predictions/*.csv") if file.name in names]

    def _wandb_folders(self) -> list[Path]:
        """Return the run's W&B logs, and the tables and weights that W&B has staged for it."""
        wandb_id = self.metrics.get("wandb_id")
        if not wandb_id:
            return []
        root = self.final_path / "wandb"
        folders = [folder for folder in root.glob("*run-*") if folder.name.endswith(f"-{wandb_id}")]
        if self.path == self.final_path:  # earlier releases staged them in folders without the run's id
            folders += [root / "data", root / "cache"]
        return folders


def _is_runs_predictions(file: Path) -> bool:
    """Tell a run's predictions from the output of `sloth predict`, which has the user's own columns first."""
    with file.open("rb") as content:
        return content.read(32).removeprefix(codecs.BOM_UTF8).startswith(b"id,prediction,")
