"""The run folder: who may write to it, and its config and status."""

import codecs
import os
import shutil
import traceback
from collections.abc import Iterator, Set
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from sloth.config.keys import flatten
from sloth.config.settings import Settings, parse_settings
from sloth.data.examples import Dataset
from sloth.errors import Interrupted, SlothError
from sloth.files import read_versioned_json, write_json, write_text
from sloth.models.store.filenames import SAVED_FILES
from sloth.reports.runs.reading import RUN_FORMAT, Run

FILES = ("config.yaml", "metrics.json", "history.csv", "report.html", "error.txt")
FOLDERS = ("model", "checkpoints", "predictions", "wandb")
ONCE_GUESSED = ("dataset.encoding", "dataset.quoting", "dataset.separator")
LOCK = ".sloth.lock"


class RunFolder:
    """Every process of a run reads it. Only the first one writes."""

    def __init__(self, path: str | Path, is_writer: bool = True) -> None:
        self.path, self.is_writer = Path(path).expanduser(), is_writer

    @property
    def holds_run(self) -> bool:
        """Many programs write a config.yaml and a metrics.json, so it goes by what is in them."""
        with suppress(SlothError):
            config = Run.read(self.path).config
            is_ours = {"model", "dataset", "trainer"} <= config.keys() or {"models", "data"} <= config.keys()
            return is_ours and self.status in ("running", "finished", "failed", "interrupted")
        return False

    @property
    def metrics(self) -> dict[str, Any]:
        path = self.path / "metrics.json"
        return read_versioned_json(path, RUN_FORMAT) if path.is_file() else {}

    @property
    def status(self) -> str | None:
        return self.metrics.get("status")

    @contextmanager
    def locked(self, *, wait: bool = False) -> Iterator[None]:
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
        """What a run would write over."""
        return [name for name in (*FILES, *FOLDERS) if (self.path / name).exists()]

    def check_is_free(self, *, overwrite: bool) -> None:
        taken = self.contents()
        if not (taken and self.is_writer):
            return
        if set(taken) <= {"metrics.json", "error.txt"} and self._failed_as_it_began():
            return
        if not self.holds_run:
            raise SlothError(f"{self.path} has a {taken[0]} that is no run's. Choose another output_dir.")
        if not overwrite:
            raise SlothError(
                f"{self.path} already exists and holds a run. Choose another output_dir, "
                "or add resume=true to continue it or overwrite=true to replace it."
            )

    def _failed_as_it_began(self) -> bool:
        """On a full disk, say, with room for the error but not for the config."""
        with suppress(SlothError):
            return self.status == "failed"
        return False

    def config_to_resume(self) -> dict[str, Any] | None:
        """None if no run has begun here."""
        config = Run.read(self.path).config if self.holds_run else {}
        return config if "provenance" in config else None

    def check_can_resume(
        self, settings: Settings, origin: dict[str, Any], needs_finished_model: bool
    ) -> None:
        self._check_is_unchanged(settings, origin)
        files = (self.path / "model" / name for name in ("model.json", "model.safetensors", "tokenizer.json"))
        needs_model = "best_step" in self.metrics and (needs_finished_model or self.status != "finished")
        if needs_model and (gone := [file for file in files if not file.is_file()]):
            raise SlothError(
                f"{gone[0]} is gone, and with it the run's best model. "
                "Restore model/ from a copy, or train again with overwrite=true in place of resume=true."
            )

    def _check_is_unchanged(self, settings: Settings, origin: dict[str, Any]) -> None:
        if not self.holds_run:
            # A config.yaml alone is ours if the run was killed as it began.
            if self.contents() != ["config.yaml"] or "provenance" not in Run.read(self.path).config:
                self.check_is_free(overwrite=False)
            return
        config = Run.read(self.path).config
        provenance = config.pop("provenance", None)
        if provenance is None and self.status == "failed":  # it never started, so there is nothing to match
            return
        before, now = flatten(parse_settings(config).recipe()), flatten(settings.recipe())
        for part in origin.keys() & {"data", "code", "models"} & (provenance or {}).keys():
            before, now = before | provenance[part], now | origin[part]
        if provenance and "plan" not in provenance:  # its release guessed what may now have to be said
            before |= {key: now[key] for key in ONCE_GUESSED if key in now and key not in before}
        if changed := [key for key in before | now if before.get(key) != now.get(key)]:
            lines = "".join(f"\n  {key}: was {before.get(key)}, is now {now.get(key)}" for key in changed[:8])
            lines += f"\n  and {len(changed) - 8} more" if len(changed) > 8 else ""
            raise SlothError(
                f"Cannot resume {self.path}: its config, data or code has changed.{lines}\n"
                "Repeat the run's own command with resume=true, or choose another output_dir."
            )

    def own_files(self) -> list[Path]:
        """What the run in this folder wrote. Anything beside it is the user's."""
        if not self.holds_run:
            return [self.path / name for name in ("metrics.json", "error.txt")]
        names = [*FILES, *(f"model/{name}" for name in (*SAVED_FILES, "README.md"))]
        names += [f"checkpoints/{name}.{end}" for name in ("last", "previous") for end in ("ckpt", "damaged")]
        found = [self.path / name for name in names] + self.partial_files()
        tasks = {*self.metrics.get("tasks", ()), Run.read(self.path).config.get("dataset", {}).get("name")}
        found += [file for file in self._predictions(tasks) if _is_runs_predictions(file)]
        if tracking_id := self.metrics.get("wandb_id"):
            logs = [each for each in self.path.glob("wandb/*run-*") if each.name.endswith(f"-{tracking_id}")]
            found += [*logs, self.path / "wandb/data", self.path / "wandb/cache"]  # staged tables and weights
        return [path for path in found if path.exists()]

    def partial_files(self) -> list[Path]:
        """Those that a run was writing when it was killed. The last kind is safetensors' own."""
        places = ("", "model/", "checkpoints/", "checkpoints/*/", "predictions/")
        patterns = [*(f"{place}.*.[0-9]*.partial" for place in places), "model/.tmp??????"]
        return [file for pattern in patterns for file in self.path.glob(pattern)]

    def check_predictions_are_ours(self, datasets: list[Dataset]) -> None:
        """A user's own file may have the very name that this run's predictions will get."""
        tested = {f"{each.task.name}-test.csv" for each in datasets if each.test}
        for file in self._predictions({each.task.name for each in datasets}):
            if (file.name.endswith("-dev.csv") or file.name in tested) and not _is_runs_predictions(file):
                raise SlothError(f"This run would replace {file}, which no run wrote. Move it first.")

    def _predictions(self, tasks: Set[str]) -> list[Path]:
        names = {f"{task}-{split}.csv" for task in tasks for split in ("dev", "test")}
        files = self.path.glob("predictions/*.csv") if self.is_writer else ()  # which may be deleting them
        return [file for file in files if file.name in names]

    def clear(self) -> None:
        for path in self.own_files() if self.is_writer else ():
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
        for name in FOLDERS if self.is_writer else ():
            with suppress(OSError):
                (self.path / name).rmdir()

    def write_config(self, config: dict[str, Any]) -> None:
        if self.is_writer:
            write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False, allow_unicode=True))

    def update(self, **metrics: Any) -> None:
        if self.is_writer:
            earlier = {key: value for key, value in self.metrics.items() if key != "error"}
            write_json(self.path / "metrics.json", {"format": RUN_FORMAT} | earlier | metrics)

    def record_end(self, error: BaseException) -> None:
        """Say why the run ended early, if the disk still lets us."""
        with suppress(SlothError):
            if isinstance(error, Interrupted | KeyboardInterrupt):
                self.update(status="interrupted")
            elif self.is_writer:
                cause = str(error) if isinstance(error, SlothError) else f"{type(error).__name__}: {error}"
                self.update(status="failed", error=cause)
                write_text(self.path / "error.txt", "".join(traceback.format_exception(error)))


def _is_runs_predictions(file: Path) -> bool:
    """`sloth predict` writes the user's own columns first."""
    with file.open("rb") as content:
        return content.read(32).removeprefix(codecs.BOM_UTF8).startswith(b"id,prediction,")
