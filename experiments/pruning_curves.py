"""Record the learning curves of full grids, on which pruning_rules.py tries the rule of `prune`.

    python experiments/pruning_curves.py                     every grid: about an hour on two cores
    python experiments/pruning_curves.py tiny-sst --seed 1   one grid, with another seed

Every job trains to its end, and is scored on dev after each tenth of its steps. The curves are added to
experiments/results/pruning-curves.json.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sweep_speed import RESULTS, SOURCE, run_sweep_in

from sloth.config.keys import flatten
from sloth.data.datasets.catalog import data_dir
from sloth.reports.runs.reading import Run
from sloth.training.pruning import standard_error

CURVES_FILE = RESULTS / "pruning-curves.json"
TENTHS = range(1, 11)


class Grid(NamedTuple):
    """The number of epochs of a grid's jobs, which divides ten, and the grid's other keys."""

    epochs: int
    keys: str


TINY = "backbone=bert-tiny optim.lr=3e-5,1e-4,3e-4,1e-3 batch_size=16,32,64"
MINILM = "backbone=minilm optim.lr=2e-5,5e-5,1e-4,3e-4"
WIDE = "backbone=minilm optim.lr=3e-5,1e-4,3e-4,1e-3 batch_size=16,32,64"  # its highest rate is too high
HEADS = "backbone=minilm backbone.freeze=true head.layers=1,2 head.dropout=0.1,0.4 optim.lr=3e-4,1e-3,3e-3"
BANKING = "dataset=file dataset.train={data}/banking77/train.csv dataset.dev_fraction=0.1"
IRONY = "dataset=file dataset.train={data}/everyday/en-irony/train.csv dataset.dev_fraction=0.3"
GRIDS = {
    "tiny-sts": Grid(2, f"dataset=sts {TINY}"),
    "tiny-sst": Grid(2, f"dataset=sst {TINY}"),
    "tiny-sick": Grid(5, f"dataset=sick_entailment {TINY}"),
    "tiny-banking": Grid(5, f"{BANKING} dataset.limit=3000 {TINY}"),
    "heads-sts": Grid(10, f"dataset=sts {HEADS}"),
    "heads-sst": Grid(10, f"dataset=sst {HEADS}"),
    "minilm-sts": Grid(2, f"dataset=sts dataset.limit=2000 {MINILM} batch_size=16,32,64"),
    "minilm-sst": Grid(2, f"dataset=sst dataset.limit=2000 {MINILM} backbone.dropout=0,0.1,0.3"),
    "minilm-irony": Grid(5, f"{IRONY} {MINILM} backbone.top_layers=1,3,6"),
    "wide-sts": Grid(2, f"dataset=sts dataset.limit=2000 {WIDE}"),
    "wide-sick": Grid(2, f"dataset=sick_entailment dataset.limit=2000 {WIDE}"),
}


def record_grid(grid: Grid, seed: int) -> dict[str, Any]:
    """Run a grid in full, and return its jobs' curves."""
    overrides = [key.format(data=data_dir()) for key in grid.keys.split()]
    overrides += [
        f"seed={seed}",
        f"trainer.max_epochs={grid.epochs}",
        f"trainer.val_check_interval={grid.epochs / len(TENTHS)}",
        "trainer.enable_checkpointing=false",
    ]
    swept_keys = [key.partition("=")[0] for key in overrides if "," in key]
    with TemporaryDirectory() as scratch:
        sweep = run_sweep_in(Path(scratch), SOURCE, overrides)
        jobs = {_name_of(job, swept_keys): _curve_of(job, grid.epochs) for job in sweep.jobs}
    return {"epochs": grid.epochs, "jobs": dict(sorted(jobs.items()))}


def _name_of(job: Run, swept_keys: list[str]) -> str:
    values = flatten(job.config)
    return " ".join(f"{key}={values[key]}" for key in swept_keys)


def _curve_of(job: Run, epochs: int) -> dict[str, list[float]]:
    """Return the overall dev score and its standard error at the evaluation nearest to each tenth."""
    (task,) = job.tasks
    metric = job.main_metric(task)
    overall = dict(job.history["dev/overall"])
    main_scores = dict(job.history[f"dev/{task}/{metric}"])

    curve: dict[str, list[float]] = {"overall": [], "standard_error": []}
    for tenth in TENTHS:
        wanted_epoch = epochs * tenth / len(TENTHS)
        _, epoch = min((abs(epoch - wanted_epoch), epoch) for epoch in overall)
        scores = job.metrics["dev"][task] | {metric: main_scores.get(epoch)}
        curve["overall"].append(round(overall[epoch], 4))
        curve["standard_error"].append(round(standard_error({task: scores}), 4))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("grids", nargs="*", metavar="GRID", help=f"any of {', '.join(GRIDS)}")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-o", "--output", type=Path, default=CURVES_FILE, help="the JSON file to add to")
    arguments = parser.parse_args()
    for name in set(arguments.grids) - set(GRIDS):
        parser.error(f"There is no grid named {name}.")

    for name in arguments.grids or GRIDS:
        grid = record_grid(GRIDS[name], arguments.seed)
        recorded = {}
        if arguments.output.exists():
            recorded = json.loads(arguments.output.read_text())
        recorded[f"{name} seed={arguments.seed}"] = grid
        arguments.output.write_text(json.dumps(recorded) + "\n")


if __name__ == "__main__":
    main()
