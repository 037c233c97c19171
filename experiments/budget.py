"""What a time budget buys: on SST and STS beside the defaults, and on folders of train.csv and test.csv.

`papers` takes 16 minutes. `files` takes as long as the default fits in a report of everyday.py did, which is
the budget that it gives each set. Run nothing else meanwhile, since a budget is wall time.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import fmean

import pandas as pd
from sklearn.metrics import f1_score

import sloth
from sloth.reports.runs.reading import Run

# The dev scores of `sloth train dataset=NAME`, from docs/results.md.
DEFAULTS = {"sst": ("accuracy", 49.2), "sts": ("pearson", 87.0)}


def train(folder: Path, *keys: str) -> str:
    """Run `sloth train`, and describe what it chose and how long it took."""
    started_at = time.perf_counter()
    command = [sys.executable, "-m", "sloth", "train", *keys, f"output_dir={folder}", "overwrite=true"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    seconds = time.perf_counter() - started_at

    run = Run.read(folder)
    backbone = run.config["backbone"]
    layers = backbone.get("top_layers") or "all"
    model = f"{run.config['model']['name']} on {backbone['name']}"
    return f"{seconds:.0f} s, {model}, {layers} layers, {run.metrics['steps']} steps"


def papers(arguments: argparse.Namespace) -> None:
    for name in arguments.datasets:
        metric, default = DEFAULTS[name]
        folder = arguments.runs / name
        description = train(folder, f"dataset={name}", f"budget={arguments.budget}")
        score = 100 * Run.read(folder).metrics["dev"][name][metric]
        print(f"{name}: dev {metric} {score:.2f}, and {default} with no budget ({description})", flush=True)


def files(arguments: argparse.Namespace) -> None:
    references = {row["set"].strip("`"): row for row in json.loads(arguments.reference.read_bytes())["rows"]}
    gains = []
    for data in arguments.sets:
        reference = references[data.name]
        budget = f"{60 * float(reference['minutes']):.0f}s"
        folder = arguments.runs / data.name
        description = train(folder, "dataset=file", f"dataset.train={data / 'train.csv'}", f"budget={budget}")

        test = pd.read_csv(data / "test.csv")
        answers = sloth.load(folder).predict(test)
        score = 100 * f1_score(test.label.astype(str), list(map(str, answers)), average="macro")
        gains.append(score - float(reference["sloth"]))
        print(
            f"{data.name}: test macro F1 {score:.1f}, and {reference['sloth']} by default in {budget} "
            f"({description})",
            flush=True,
        )
    print(f"mean gain: {fmean(gains):+.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/budget"))
    steps = parser.add_subparsers(required=True)

    papers_parser = steps.add_parser("papers")
    papers_parser.add_argument("--datasets", nargs="+", choices=DEFAULTS, default=list(DEFAULTS))
    papers_parser.add_argument("--budget", default="8m")
    papers_parser.set_defaults(step=papers)

    files_parser = steps.add_parser("files")
    files_parser.add_argument("sets", nargs="+", type=Path)
    reference = Path(__file__).parent / "results/everyday.json"
    files_parser.add_argument("--reference", type=Path, default=reference, help="A report of everyday.py.")
    files_parser.set_defaults(step=files)

    arguments = parser.parse_args()
    arguments.step(arguments)


if __name__ == "__main__":
    main()
