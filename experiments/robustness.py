"""Sets each regulariser of a sweep against `none` on noisy dev texts, paired by row and by seed."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from tables import RESULTS, TASK_NAMES, signed

from sloth import load
from sloth.data.datasets.catalog import load_named
from sloth.files import write_json
from sloth.inference.evaluation.robustness import NOISES, scorers_under_noise
from sloth.inference.model import loaded_models
from sloth.reports.comparison.significance import SeedScores, difference
from sloth.reports.intervals import resampled
from sloth.reports.runs.reading import Run

COLUMNS = ["clean", *(noise.replace("_", " ") for noise in NOISES)]


def scores_by_column(runs: list[Run], task: str) -> list[SeedScores]:
    dev = load_named(task).dev
    ensembles = (loaded_models(load(run.folder)).ensemble(task) for run in runs)
    by_seed = [scorers_under_noise(ensemble, dev) for ensemble in ensembles]
    every_row = np.ones((1, len(dev)))
    return [
        SeedScores(np.array([each(every_row)[0] for each in scorers]), resampled(scorers, len(dev)))
        for scorers in zip(*by_seed, strict=True)
    ]


def cell(own: SeedScores, baseline: SeedScores) -> str:
    if own is baseline:
        return f"{100 * own.observed.mean():.2f}"
    gain = difference(own, baseline, paired=True)
    return f"{signed(gain.estimate)} ({signed(gain.low)} to {signed(gain.high)})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", type=Path, help="whose regularisers all have the same seeds")
    parser.add_argument("-o", "--output", type=Path, default=RESULTS / "robustness.json")
    arguments = parser.parse_args()
    runs = [Run.read(file.parent) for file in arguments.sweep.glob("*/metrics.json")]
    settings: dict[tuple[str, str], list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.seed):
        settings[run.tasks[0], run.config["presets"]["reg"]].append(run)
    scores = {(task, reg): scores_by_column(own, task) for (task, reg), own in sorted(settings.items())}
    rows = [
        {"task": TASK_NAMES[task], "setting": f"`{reg}`"}
        | dict(zip(COLUMNS, map(cell, own, scores[task, "none"]), strict=True))
        for (task, reg), own in scores.items()
    ]
    write_json(arguments.output, {"rows": rows})


if __name__ == "__main__":
    main()
