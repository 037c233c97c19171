"""How much time do sweeps save by sharing work between their jobs, and by `prune`?

    python experiments/sweep_speed.py frozen --release SRC   about seven minutes on two cores
    python experiments/sweep_speed.py prune                  about twenty minutes

`frozen` runs the papers' head grid on STS with a frozen MiniLM, with this checkout and with the `src` folder
of a release. `prune` runs a grid of twelve jobs in full, and again with `prune=true`, for each of two
backbones. Times are those of the whole command, so use an idle machine.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from sloth.data.datasets.catalog import data_dir
from sloth.models.store.hub import locate
from sloth.reports.runs.reading import Run, find_runs

RESULTS = Path(__file__).parent / "results"
SOURCE = Path(__file__).parents[1] / "src"

FROZEN_BACKBONE = "sentence-transformers/all-MiniLM-L6-v2"
FROZEN_GRID = [
    "dataset=sts",
    "backbone=minilm",
    "backbone.freeze=true",
    "head.layers=0,2",
    "head.dropout=0.1,0.4",
    "head.layernorm=false,true",
]
PRUNE_BACKBONES = {"bert-tiny": "google/bert_uncased_L-2_H-128_A-2", "minilm": FROZEN_BACKBONE}
PRUNE_GRID = [
    "dataset=sts",
    "trainer.max_epochs=2",
    "optim.lr=3e-5,1e-4,3e-4,1e-3",
    "batch_size=32,64,128",
]


class Sweep(NamedTuple):
    """A sweep that has been run: how long its command took, and its jobs."""

    seconds: float
    jobs: list[Run]

    @property
    def finished(self) -> list[Run]:
        return [job for job in self.jobs if job.status == "finished"]

    @property
    def winner(self) -> Run:
        return max(self.finished, key=lambda job: job.metrics["overall"])

    @property
    def training_seconds(self) -> float:
        return sum(job.metrics["train_seconds"] for job in self.jobs)


def run_sweep(source: Path, overrides: list[str]) -> Sweep:
    """Time a sweep whose folders are not needed afterwards."""
    with TemporaryDirectory() as scratch:
        return run_sweep_in(Path(scratch), source, overrides)


def run_sweep_in(scratch: Path, source: Path, overrides: list[str]) -> Sweep:
    """Time a sweep with the sloth in a `src` folder. Its jobs and its cache go into `scratch`."""
    print(f"Running {' '.join(overrides)}", file=sys.stderr)
    folder = scratch / "sweep"
    environment = os.environ | {
        "PYTHONPATH": str(source.resolve()),
        "SLOTH_DATA_DIR": str(data_dir()),
        "SLOTH_CACHE_DIR": str(scratch / "cache"),
    }
    command = [sys.executable, "-m", "sloth", "train", "-m", *overrides, f"hydra.sweep.dir={folder}"]
    started_at = time.perf_counter()
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    seconds = time.perf_counter() - started_at
    if result.returncode:
        sys.exit(f"The sweep failed:\n{result.stderr}")
    return Sweep(seconds, find_runs([folder]))


def describe_times(sweep: Sweep, reference: Sweep) -> dict[str, str]:
    return {
        "jobs finished": f"{len(sweep.finished)} of {len(sweep.jobs)}",
        "seconds": f"{sweep.seconds:.0f}",
        "of which training": f"{sweep.training_seconds:.0f}",
        "share of the time": f"{sweep.seconds / reference.seconds:.0%}",
    }


def describe_score(job: Run) -> str:
    scores = job.metrics["dev"]["sts"]
    low, high = scores["intervals"]["pearson"]
    return f"{100 * scores['pearson']:.1f} ({100 * low:.1f} to {100 * high:.1f})"


def frozen_rows(release: Path | None, overrides: list[str]) -> list[dict[str, str]]:
    locate(FROZEN_BACKBONE)  # so that no sweep is timed with a download
    sources = {"now": SOURCE}
    if release:
        sources = {"the last release": release} | sources
    sweeps = {name: run_sweep(source, FROZEN_GRID + overrides) for name, source in sources.items()}
    reference = next(iter(sweeps.values()))
    rows = []
    for name, sweep in sweeps.items():
        pearson = f"{100 * sweep.winner.metrics['dev']['sts']['pearson']:.1f}"
        rows.append({"sloth": name, **describe_times(sweep, reference), "best dev Pearson": pearson})
    return rows


def prune_rows(backbone: str, overrides: list[str]) -> list[dict[str, str]]:
    locate(PRUNE_BACKBONES[backbone])
    grid = [*PRUNE_GRID, f"backbone={backbone}", *overrides]
    sweeps = {key: run_sweep(SOURCE, [*grid, key]) for key in ("prune=false", "prune=true")}
    rows = []
    for key, sweep in sweeps.items():
        config = sweep.winner.config
        rows.append(
            {
                "grid": f"`backbone={backbone} {key}`",
                **describe_times(sweep, sweeps["prune=false"]),
                "winner": f"`optim.lr={config['optim']['lr']:g} batch_size={config['batch_size']}`",
                "its dev Pearson": describe_score(sweep.winner),
            }
        )
    return rows


def print_table(rows: list[dict[str, str]]) -> None:
    for line in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(line)} |")


def report(rows: list[dict[str, str]], file: Path, overrides: list[str]) -> None:
    """Print a table, and store it for tables.py."""
    print_table(rows)
    machine: dict[str, Any] = {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS"),
    }
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"machine": machine, "overrides": overrides, "rows": rows}, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", choices=["frozen", "prune"], help="the default is both")
    parser.add_argument("--release", type=Path, metavar="SRC", help="a release's src folder, to compare with")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="a further key for every job"
    )
    parser.add_argument("-o", "--output", type=Path, default=RESULTS, help="the folder for the JSON files")
    arguments = parser.parse_args()
    if arguments.release and not (arguments.release / "sloth").is_dir():
        parser.error(f"{arguments.release} has no folder named sloth. Give the release's src folder.")

    if arguments.part != "prune":
        rows = frozen_rows(arguments.release, arguments.set)
        report(rows, arguments.output / "sweep-frozen.json", arguments.set)
    if arguments.part != "frozen":
        rows = [row for backbone in PRUNE_BACKBONES for row in prune_rows(backbone, arguments.set)]
        report(rows, arguments.output / "sweep-prune.json", arguments.set)


if __name__ == "__main__":
    main()
