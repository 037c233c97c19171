"""The rows of docs/results.md: each run in results/, with what headline.yaml says about it."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from sloth.reports.runs.reading import Run

HERE = Path(__file__).parent
RESULTS = HERE / "results"
LISTED = yaml.safe_load((HERE / "headline.yaml").read_text(encoding="utf-8"))
HEADER = ["run", "dev (95% interval)", "minutes", "hardware", "`experiment`"]


def rows(task: str) -> Iterator[list[str]]:
    for name, about in LISTED[task].items():
        run = Run.read(RESULTS / name)
        dev, metric = run.metrics["dev"][task], run.main_metric(task)
        score, low, high = (100 * each for each in (dev[metric], *dev["intervals"][metric]))
        trained = _members(run) if is_ensemble(run) else [run]
        yield [
            f"[{about['label']}](../experiments/results/{name}/config.yaml)",
            f"**{score:.2f}** ({low:.1f} to {high:.1f})",
            f"{sum(each.metrics['train_seconds'] for each in trained) / 60:.0f}",
            f"{about['processor']}, {_hardware(trained[0])}",
            "" if is_ensemble(run) else f"`{run.config['presets']['experiment']}`",
        ]


def is_ensemble(run: Run) -> bool:
    return "models" in run.config


def overrides(run: Run) -> list[str]:
    """What repeats the run. A test checks that they still give its settings."""
    precision = run.config["trainer"]["precision"]
    chosen = [] if precision == "auto" else [f"trainer.precision={precision}"]
    return [f"experiment={run.config['presets']['experiment']}", *chosen]


def _members(ensemble: Run) -> list[Run]:
    """Each is published too, under its folder's name."""
    return [Run.read(RESULTS / Path(model).name) for model in dict.fromkeys(ensemble.config["models"])]


def _hardware(run: Run) -> str:
    hardware = run.metrics["hardware"]
    threads = hardware["device"].removeprefix("CPU, ").replace("1 threads", "1 thread")
    return f"{threads}, bf16" if hardware["precision"] == "bf16-mixed" else threads
