"""Reading runs into a pandas DataFrame, for analyses of the user's own."""

import os
from pathlib import Path

import pandas as pd

from sloth.reports.runs.reading import SPLITS, Run, find_runs, run_folder_of
from sloth.reports.runs.settings import setting_of


def read_runs(*folders: str | os.PathLike[str], history: bool = False) -> pd.DataFrame:
    """Read the configs and scores of runs into a DataFrame, with a row for each run.

    Args:
        *folders: Run folders, any folders above them, or a model's `folder`.
        history: Whether to give a row for each step that a run logged, with its curves in place of its
            final scores.

    Returns:
        The columns `folder`, `status` and `seed`, a column for each config key, and then either the scores
        as `SPLIT/TASK/METRIC` and `eval/NAME/METRIC`, or the columns of history.csv. A job that `prune` has
        stopped has the status "stopped" and no final scores.

    Raises:
        SlothError: If a folder holds no run.

    Example:
        >>> runs = sloth.read_runs("runs/sweep")
        >>> runs.groupby("reg")["dev/sts/pearson"].mean()
    """
    rows = []
    for run in find_runs(map(_run_or_parent_of_runs, folders)):
        description = {"folder": str(run.folder), "status": run.status, "seed": run.seed, **setting_of(run)}
        if history:
            rows += [description | step for step in _steps(run)]
        else:
            rows.append(description | _results(run))
    return pd.DataFrame(rows)


def history_of(run: Run) -> pd.DataFrame:
    """Return a run's curves, with a row for each step that it logged and a column for each curve."""
    return pd.DataFrame(_steps(run))


def _run_or_parent_of_runs(folder: str | os.PathLike[str]) -> Path:
    path = Path(folder).expanduser()
    return run_folder_of(path) or path


def _results(run: Run) -> dict[str, object]:
    results = {name: value for name, value in run.metrics.items() if type(value) in (int, float)}
    results.pop("format", None)
    for split in (*SPLITS, "eval"):
        for task in run.metrics.get(split) or ():
            results |= {f"{split}/{task}/{name}": value for name, value in run.scores(task, split).items()}
    return results


def _steps(run: Run) -> list[dict[str, object]]:
    by_epoch: dict[float, dict[str, object]] = {}
    for name, curve in run.history.items():
        for epoch, value in curve:
            by_epoch.setdefault(epoch, {})[name] = value
    return [by_epoch[epoch] for epoch in sorted(by_epoch)]
