"""Times a distilled student against its teacher on their dev rows. Run nothing else meanwhile."""

import argparse
import json
import time
from pathlib import Path

import torch

import sloth
from sloth.data.datasets.catalog import load_named
from sloth.reports.runs.reading import Run
from sloth.runtime.rows import Texts


def seconds(folders: list[str], rows: list[Texts]) -> float:
    model = sloth.load(*folders, device="cpu")  # anew for each trial, since a model remembers its vectors
    started = time.perf_counter()
    model.predict(rows)
    return round(time.perf_counter() - started, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("student", type=Path, help="a run with aux=distill and a list of teachers")
    parser.add_argument("--rows", "--pairs", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    config = Run.read(arguments.student).config
    teachers = config.get("aux", {}).get("distill", {}).get("teacher")
    if not isinstance(teachers, list):
        parser.error(f"{arguments.student} was not distilled from a list of teachers.")
    rows = load_named(config["dataset"]["name"]).dev.texts[: arguments.rows]
    folders = {"teacher": teachers, "student": [str(arguments.student)]}
    trials: dict[str, list[float]] = {role: [] for role in folders}
    for _ in range(arguments.repeats):
        for role in folders:
            trials[role].append(seconds(folders[role], rows))
    print(
        json.dumps({"timed_rows": len(rows), "threads": torch.get_num_threads(), "seconds": trials}, indent=2)
    )


if __name__ == "__main__":
    main()
