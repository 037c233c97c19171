"""The course's prediction files, and the overall score of runs that each cover some tasks."""

import csv
from collections.abc import Sequence
from pathlib import Path

from sloth.console import log
from sloth.data.scores import Scores
from sloth.errors import SlothError
from sloth.files import check_no_overwrite, write_text
from sloth.reports.runs.reading import Run


def write_leaderboard(runs: Sequence[Run], output: Path) -> dict[str, Scores]:
    """Write TASK-dev.csv and TASK-test.csv, and return each task's dev scores."""
    owners: dict[str, Run] = {}
    for run in runs:
        if run.status != "finished":
            raise SlothError(
                f"{run.folder} is {run.status}, so it has no predictions. Finish it, or leave it out."
            )
        if not (run.folder / "predictions").is_dir():
            raise SlothError(f"{run.folder} has no predictions, as pre-training makes none. Leave it out.")
        if limit := run.config.get("dataset", {}).get("limit"):
            log.info(
                f"{run.folder} ran with dataset.limit={limit}, so its files hold at most that many rows."
            )
        for task in run.tasks:
            if task in owners:
                raise SlothError(
                    f"Both {owners[task].folder} and {run.folder} cover {task}. Give one run for each task; "
                    "to join several, make an ensemble with `sloth evaluate -o`."
                )
            owners[task] = run
    sources = [
        run.folder / "predictions" / f"{task}-{split}.csv"
        for task, run in owners.items()
        for split in ("dev", "test")
    ]
    check_no_overwrite(sources, [output / source.name for source in sources])
    for source in sources:
        if not source.is_file():
            log.info(f"{source.parents[1]} has no {source.name}.")
            continue
        with source.open(newline="", encoding="utf-8") as file:
            lines = [f"{row['id']} , {row['prediction']}\n" for row in csv.DictReader(file)]
        write_text(output / source.name, "id , prediction\n" + "".join(lines))
    return {task: run.metrics["dev"][task] for task, run in owners.items()}
