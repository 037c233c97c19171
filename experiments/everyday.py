"""sloth with no options on folders of train.csv and test.csv, beside its baselines and SetFit.

`train` times each run and never opens a test file, so that a recipe can be chosen without one.
`setfit` needs the `bench` extra. `report` scores the runs. Run nothing else meanwhile.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean

import pandas as pd
from few_shot import fit_setfit
from sklearn.metrics import f1_score

import sloth
from sloth.data.datasets.from_tables import load_user_datasets
from sloth.files import write_json
from sloth.models.tasks import make_task
from sloth.reports.runs.reading import Run
from sloth.training.baselines import LEARNERS

SETFIT_ITERATIONS = 1  # which takes about as long as sloth, where its paper has 20


def train(data: Path, run: Path) -> None:
    began, keys = time.perf_counter(), [f"dataset.train={data / 'train.csv'}", f"output_dir={run}"]
    subprocess.run([sys.executable, "-m", "sloth", "train", "dataset=file", *keys], check=True)
    write_json(run / "time.json", {"seconds": time.perf_counter() - began})


def setfit(data: Path, run: Path) -> None:
    rows, test = (pd.read_csv(data / f"{name}.csv", dtype=str).fillna("") for name in ("train", "test"))
    backbone = Run.read(run).config["backbone"]["name"]
    with tempfile.TemporaryDirectory() as scratch:
        predict, seconds = fit_setfit(
            list(rows.text), list(rows.label), backbone, 0, scratch, SETFIT_ITERATIONS
        )
    score = macro_f1(test.label, list(predict(list(test.text))))
    write_json(run / "setfit.json", {"score": score, "seconds": seconds})


def macro_f1(truth: list, answers: list) -> float:
    return 100 * f1_score(list(map(str, truth)), list(map(str, answers)), average="macro")


def scores_of(data: Path, run: Path) -> dict[str, float]:
    """The saved model's, and that of the best baseline that needs no encoder, fitted again as a run does."""
    (dataset,) = load_user_datasets(data / "train.csv", data / "test.csv", fields="auto")
    task, rows, test = make_task(dataset.task), dataset.train, dataset.dev
    fitted = (
        learner.fit(task, rows.texts, rows.labels) for learner in LEARNERS.values() if learner.suits(task)
    )
    answers = (
        task.decoder.predict_labels(task.decoder.predict_proba(each.outputs(test.texts))) for each in fitted
    )
    return {
        "baseline": max(macro_f1(test.labels, each) for each in answers),
        "sloth": macro_f1(test.labels, sloth.load(run).predict(pd.read_csv(data / "test.csv"))),
    }


def row_of(data: Path, run: Path, scores: dict[str, float]) -> dict[str, str]:
    record, rival = Run.read(run), run / "setfit.json"
    other = json.loads(rival.read_bytes()) if rival.exists() else None
    shares = record.metrics["blend"]["file"]["shares"]
    return {
        "set": f"`{data.name}`",
        **{name: f"{score:.1f}" for name, score in scores.items()},
        "minutes": f"{json.loads((run / 'time.json').read_bytes())['seconds'] / 60:.1f}",
        "SetFit": f"{other['score']:.1f} in {other['seconds'] / 60:.1f} min" if other else "",
        "backbone": f"`{record.config['presets']['backbone']}`",
        "saved model": ", ".join(f"{name} {share:.0%}" for name, share in shares.items()),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("step", choices=["train", "setfit", "report"])
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--runs", type=Path, default=Path("runs/everyday"))
    parser.add_argument("-o", "--output", type=Path, default=Path(__file__).parent / "results/everyday.json")
    arguments = parser.parse_args()
    runs = {data: arguments.runs / data.name for data in arguments.sets}
    if arguments.step != "report":
        for data, run in runs.items():
            (train if arguments.step == "train" else setfit)(data, run)
        return
    scores = {data: scores_of(data, run) for data, run in runs.items()}
    rows = [row_of(data, run, scores[data]) for data, run in runs.items()]
    means = {name: f"{fmean(own[name] for own in scores.values()):.1f}" for name in ("baseline", "sloth")}
    write_json(arguments.output, {"rows": [*rows, dict.fromkeys(rows[0], "") | {"set": "mean"} | means]})


if __name__ == "__main__":
    main()
