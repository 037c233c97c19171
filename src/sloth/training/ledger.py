"""The record of how each job of one sweep command went."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from secrets import token_hex
from typing import Literal

from sloth.files import write_text

# Every Hydra launcher passes the environment on to its jobs.
PATH_VARIABLE = "SLOTH_SWEEP_LEDGER"
KEYS_VARIABLE = "SLOTH_SWEEP_KEYS"

# A job has "followed" if torchrun or SLURM started it as a further process of another's run.
# With `prune`, it has "paused" to wait for a grid's next round, or been "stopped" for good.
Event = Literal["started", "finished", "failed", "followed", "paused", "stopped"]
ENDINGS = {"finished", "failed", "stopped"}


class Ledger:
    """A hidden folder in which a sweep's jobs, wherever they run, leave files that say how they went.

    The run folders alone would not tell which jobs are this command's. Other commands may have used the
    sweep's folder before, or be using it now.

    Args:
        path: The hidden folder, inside the sweep's.
        swept_keys: The keys and groups that the sweep varies.
    """

    def __init__(self, path: Path, swept_keys: Sequence[str]) -> None:
        self.path = path
        self.swept_keys = swept_keys

    @classmethod
    def create(cls, sweep_dir: Path, swept_keys: Sequence[str]) -> "Ledger":
        """Start a ledger, and make it the current one for this process and those that it starts.

        Args:
            sweep_dir: The sweep's folder.
            swept_keys: The keys and groups that the sweep varies.
        """
        ledger = cls(sweep_dir / f".jobs-{token_hex(4)}", swept_keys)
        os.environ[PATH_VARIABLE] = str(ledger.path)
        os.environ[KEYS_VARIABLE] = " ".join(swept_keys)
        return ledger

    @classmethod
    def current(cls) -> "Ledger | None":
        """Return the ledger of the sweep that this process belongs to, or None outside a sweep."""
        if PATH_VARIABLE not in os.environ:
            return None
        return cls(Path(os.environ[PATH_VARIABLE]), os.environ[KEYS_VARIABLE].split())

    def record(self, job: str, event: Event) -> None:
        """Record what has happened to a job.

        Args:
            job: The name of the job's run folder.
            event: What happened.
        """
        write_text(self.path / "jobs" / job / event, "")

    def forget(self, job: str) -> None:
        """Remove a job that turned out to belong in another folder.

        Args:
            job: The name of the folder that it does not use.
        """
        shutil.rmtree(self.path / "jobs" / job, ignore_errors=True)

    def events(self) -> dict[str, set[str]]:
        """Return what has happened to each job so far, by the name of its run folder."""
        events: dict[str, set[str]] = {}
        for file in self.path.glob("jobs/*/*"):
            events.setdefault(file.parent.name, set()).add(file.name)
        return events

    def events_of(self, job: str) -> set[str]:
        """Return what has happened to one job so far.

        Args:
            job: The name of the job's run folder.
        """
        return {file.name for file in (self.path / "jobs" / job).glob("*")}

    @property
    def round(self) -> int | None:
        """Which round of a grid is being launched, counting from 1. It is None for a search.

        With `prune`, all of a grid's jobs reach a milestone in one round, so that each is compared
        with all the others whatever their order. A search needs each result before its next trial.
        """
        file = self.path / "round"
        if not file.is_file():
            return None
        return int(file.read_text(encoding="utf-8"))

    def start_round(self, number: int) -> None:
        """Record which round of a grid the jobs are about to be launched for.

        Args:
            number: The round, counting from 1.
        """
        write_text(self.path / "round", str(number))

    @property
    def has_paused_jobs(self) -> bool:
        """Whether any job waits for the next round."""
        return any("paused" in events and not events & ENDINGS for events in self.events().values())

    @property
    def shared_results(self) -> Path:
        """The folder in which the jobs leave results for each other, such as a frozen backbone's vectors."""
        return self.path / "shared"

    def close(self) -> None:
        """Delete the ledger, once the sweep has ended."""
        shutil.rmtree(self.path, ignore_errors=True)
        del os.environ[PATH_VARIABLE]
        del os.environ[KEYS_VARIABLE]
