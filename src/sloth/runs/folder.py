"""The run folder: who may write to it, and its config and status."""

import os
import shutil
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from sloth.errors import Interrupted, SlothError
from sloth.files import read_versioned_json, write_json, write_text
from sloth.runs.reading import RUN_FORMAT, Run, flatten
from sloth.settings import Settings, parse_settings

FILES = ("config.yaml", "metrics.json", "history.csv", "report.html", "error.txt")
FOLDERS = ("model", "checkpoints", "predictions", "wandb")


class RunFolder:
    """Every process of a run reads it. Only the first one writes."""

    def __init__(self, path: str | Path, is_writer: bool = True) -> None:
        self.path, self.is_writer = Path(path).expanduser(), is_writer

    @property
    def holds_run(self) -> bool:
        return (self.path / "metrics.json").is_file() and (self.path / "config.yaml").is_file()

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
        lock = FileLock(self.path / ".lock")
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
                    (self.path / ".lock").unlink(missing_ok=True)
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

    def check_has_its_model(self) -> None:
        files = (self.path / "model" / name for name in ("model.json", "model.safetensors", "tokenizer.json"))
        if "best_step" in self.metrics and (gone := [file for file in files if not file.is_file()]):
            raise SlothError(
                f"{gone[0]} is gone, and with it the run's best model. "
                "Restore model/ from a copy, or train again with overwrite=true in place of resume=true."
            )

    def check_can_resume(self, settings: Settings, data: dict[str, str]) -> None:
        if not self.holds_run:
            # A config.yaml alone is ours if the run was killed as it began.
            if not (self.path / "config.yaml").is_file() or "provenance" not in Run.read(self.path).config:
                self.check_is_free(overwrite=False)
            return
        config = Run.read(self.path).config
        provenance = config.pop("provenance", None)
        if provenance is None and self.status == "failed":  # it never started, so there is nothing to match
            return
        before = flatten(parse_settings(config).recipe()) | (provenance or {}).get("data", {})
        now = flatten(settings.recipe()) | data
        if changed := [key for key in before | now if before.get(key) != now.get(key)]:
            lines = "".join(f"\n  {key}: was {before.get(key)}, is now {now.get(key)}" for key in changed[:8])
            lines += f"\n  and {len(changed) - 8} more" if len(changed) > 8 else ""
            raise SlothError(
                f"Cannot resume {self.path}: the config or the data has changed.{lines}\n"
                "Repeat the run's own command with resume=true, or choose another output_dir."
            )

    def clear(self) -> None:
        """Delete a run's own files, and nothing else."""
        for name in FOLDERS if self.is_writer else ():
            shutil.rmtree(self.path / name, ignore_errors=True)
        for name in FILES if self.is_writer else ():
            (self.path / name).unlink(missing_ok=True)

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
