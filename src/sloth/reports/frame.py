"""`sloth.read_runs`"""

import os
from pathlib import Path

import pandas as pd

from sloth.reports.groups import setting_of
from sloth.reports.runs.reading import SPLITS, Run, find_runs


def read_runs(*folders: str | os.PathLike[str], history: bool = False) -> pd.DataFrame:
    """A row for each run in or under the folders: its keys, its status, and `SPLIT/TASK/METRIC`.

    With `history`, a row for each step that a run logged, with the run's keys.
    """
    runs = find_runs(Path(folder).expanduser() for folder in folders)
    return pd.DataFrame(
        [_about(run) | row for run in runs for row in (_steps(run) if history else [_results(run)])]
    )


def _about(run: Run) -> dict[str, object]:
    return {"folder": str(run.folder), "status": run.status, "seed": run.seed, **setting_of(run)}


def _results(run: Run) -> dict[str, object]:
    found = {
        name: value for name, value in run.metrics.items() if type(value) in (int, float) and name != "format"
    }
    for split in SPLITS:
        for task in run.metrics.get(split) or ():
            found |= {f"{split}/{task}/{name}": value for name, value in run.scores(task, split).items()}
    return found


def _steps(run: Run) -> list[dict[str, object]]:
    by_epoch: dict[float, dict[str, object]] = {}
    for name, curve in run.history.items():
        for epoch, value in curve:
            by_epoch.setdefault(epoch, {})[name] = value
    return [by_epoch[epoch] for epoch in sorted(by_epoch)]
