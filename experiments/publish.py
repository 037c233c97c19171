"""Copies finished runs to results/NAME/: their config, scores and predictions, but no weights and no text."""

import argparse
import shutil
from pathlib import Path

from sloth.config.keys import flatten
from sloth.errors import SlothError
from sloth.reports.leaderboard import write_leaderboard
from sloth.reports.runs.reading import Run

RESULTS = Path(__file__).parent / "results"
WITH_PREDICTIONS = {"sst", "sts"}  # the leaderboard's tasks that are run in its splits


def publish(folder: Path, results: Path = RESULTS, replace: bool = False) -> None:
    if not folder.is_dir():
        raise SlothError(f"There is no folder {folder}.")
    run, target = Run.read(folder), results / folder.name
    _check(run, beside=published(results))
    if target.exists() and not replace:
        raise SlothError(f"{folder.name} is published already. Rename the run's folder, or pass --replace.")
    target.mkdir(exist_ok=True)
    for name in ("config.yaml", "metrics.json"):
        shutil.copyfile(folder / name, target / name)
    if WITH_PREDICTIONS.issuperset(run.tasks):
        write_leaderboard([run], target)
        for task in run.tasks:
            _copy_the_best(task, results)


def published(results: Path = RESULTS) -> list[Run]:
    folders = sorted(file.parent for file in results.glob("*/metrics.json"))
    return [Run.read(folder) for folder in folders if not folder.name.startswith("best-")]


def _check(run: Run, beside: list[Run]) -> None:
    if run.status != "finished":
        raise SlothError(f"{run.folder} is {run.status}, so it has no result to publish.")
    for key, value in flatten(run.config).items():
        if any(Path(str(each)).is_absolute() for each in (value if isinstance(value, list) else [value])):
            raise SlothError(f"{run.folder} has an absolute path in {key}. Run it with relative ones.")
    for other in beside:
        for task, checksum in run.metrics["dev_checksums"].items():
            if other.metrics["dev_checksums"].get(task, checksum) != checksum:
                raise SlothError(f"{run.folder} was scored on other {task} rows than {other.folder.name}.")


def _copy_the_best(task: str, results: Path) -> None:
    """Dev alone decides whose test predictions stand for sloth."""
    best = max((run for run in published(results) if task in run.tasks), key=lambda run: run.main_score(task))
    shutil.copytree(best.folder, results / f"best-{task}", dirs_exist_ok=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", metavar="RUN", type=Path)
    parser.add_argument("--replace", action="store_true", help="overwrite a published run of the same name")
    arguments = parser.parse_args()
    try:
        for path in arguments.runs:
            publish(path.resolve(), replace=arguments.replace)
    except SlothError as error:
        parser.error(str(error))
