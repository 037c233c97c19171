"""The rows of docs/results.md: each run in results/, with what headline.yaml says about it."""

from collections.abc import Iterator
from pathlib import Path

import yaml

from sloth.runs.reading import Run

HERE = Path(__file__).parent
RESULTS = HERE / "results"
LISTED = yaml.safe_load((HERE / "headline.yaml").read_text(encoding="utf-8"))
HEADER = ["run", "dev", "95% interval", "papers", "seeds", "training", "hardware", "command"]


def rows(task: str) -> Iterator[list[str]]:
    for name, about in LISTED[task].items():
        run = Run.read(RESULTS / name)
        dev, metric = run.metrics["dev"][task], run.main_metric(task)
        score, low, high = (100 * each for each in (dev[metric], *dev["intervals"][metric]))
        trained = _members(run) if is_ensemble(run) else [run]
        yield [
            f"[{about['label']}](../experiments/results/{name})",
            f"**{score:.2f}**",
            f"{low:.1f} to {high:.1f}",
            str(about.get("papers", "")),
            "1",  # a folder is one run
            f"{sum(each.metrics['train_seconds'] for each in trained) / 60:.0f} min",
            f"{about['processor']}, {_threads(trained[0])}",
            f"`{_command(run)}`",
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


def _command(run: Run) -> str:
    if is_ensemble(run):
        return " ".join(["sloth evaluate", *run.config["models"], run.config["data"]])
    return " ".join(["sloth train", *overrides(run)])


def _threads(run: Run) -> str:
    return run.metrics["hardware"]["device"].removeprefix("CPU, ").replace("1 threads", "1 thread")
