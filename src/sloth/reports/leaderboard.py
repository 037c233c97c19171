"""Writing runs' predictions in the format that the course's leaderboard takes."""

import csv
from collections.abc import Sequence
from pathlib import Path

from sloth.console import log
from sloth.data.scores import Scores
from sloth.errors import SlothError
from sloth.files import check_no_overwrite, write_text
from sloth.reports.runs.reading import Run


def write_leaderboard(runs: Sequence[Run], output: Path) -> dict[str, Scores]:
    """Write TASK-dev.csv and TASK-test.csv for each task that the runs cover.

    Args:
        runs: Finished runs, of which no two cover the same task.
        output: The folder to write to.

    Returns:
        Each task's dev scores.

    Raises:
        SlothError: If a run has no predictions, two cover one task, or a run's own file would be replaced.
    """
    runs_by_task = _runs_by_task(runs)
    sources = [
        run.predictions_file(task, split) for task, run in runs_by_task.items() for split in ("dev", "test")
    ]
    check_no_overwrite(sources, [output / source.name for source in sources])
    for source in sources:
        if not source.is_file():
            log.info(f"{source.parents[1]} has no {source.name}.")
            continue
        with source.open(newline="", encoding="utf-8") as file:
            lines = [f"{row['id']} , {row['prediction']}\n" for row in csv.DictReader(file)]
        write_text(output / source.name, "id , prediction\n" + "".join(lines))
    return {task: run.metrics["dev"][task] for task, run in runs_by_task.items()}


def _runs_by_task(runs: Sequence[Run]) -> dict[str, Run]:
    runs_by_task: dict[str, Run] = {}
    for run in runs:
        _check_has_predictions(run)
        for task in run.tasks:
            if task in runs_by_task:
                raise SlothError(
                    f"Both {runs_by_task[task].folder} and {run.folder} cover {task}. Give one run for each "
                    "task; to join several, make an ensemble with `sloth evaluate -o`."
                )
            runs_by_task[task] = run
    return runs_by_task


def _check_has_predictions(run: Run) -> None:
    if run.status != "finished":
        raise SlothError(
            f"{run.folder} is {run.status}, so it has no predictions. Finish it, or leave it out."
        )
    if not (run.folder / "predictions").is_dir():
        raise SlothError(f"{run.folder} has no predictions, as pre-training makes none. Leave it out.")
    limit = run.config.get("dataset", {}).get("limit")
    if limit:
        log.info(f"{run.folder} ran with dataset.limit={limit}, so its files hold at most that many rows.")
