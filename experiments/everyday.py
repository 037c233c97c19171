"""sloth with no options on folders of train.csv and test.csv, beside its baselines and SetFit.

`train` times each run and never opens a test file, so that a recipe can be chosen without one. With
`--release SRC` it also times an earlier release on each set, just before ours, and prints the two times.
`setfit` needs the `bench` extra. `report` scores the runs. Run nothing else meanwhile.
"""

import argparse
import json
import os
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


def train(data: Path, run: Path, source: Path | None = None) -> float:
    """Time `sloth train` with no options, run from a release's source folder if one is given."""
    environment = dict(os.environ)
    if source:
        environment["PYTHONPATH"] = str(source.resolve())
    keys = ["dataset=file", f"dataset.train={data / 'train.csv'}", f"output_dir={run}"]
    started_at = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sloth", "train", *keys], check=True, env=environment)
    seconds = time.perf_counter() - started_at
    write_json(run / "time.json", {"seconds": seconds})
    return seconds


def release_run(run: Path) -> Path:
    """Return the folder of the release's run on the same set as ours."""
    return run.parent / "release" / run.name


def train_beside_release(runs: dict[Path, Path], source: Path) -> None:
    """Train the release and then our code on each set, and print their times."""
    seconds = {}
    for data, run in runs.items():
        seconds[data.name] = {"release": train(data, release_run(run), source), "sloth": train(data, run)}
    table = pd.DataFrame(seconds).T
    table.loc["total"] = table.sum()
    table["ratio"] = table["sloth"] / table["release"]
    print(table.round(2).to_string())


def print_scores_beside_release(runs: dict[Path, Path]) -> None:
    """Print the test macro F1 of the release's runs and of ours."""
    scores = {}
    for data, run in runs.items():
        scores[data.name] = {"release": test_score(data, release_run(run)), "sloth": test_score(data, run)}
    table = pd.DataFrame(scores).T
    table.loc["mean"] = table.mean()
    print(table.round(1).to_string())


def test_score(data: Path, run: Path) -> float:
    """Compute the macro F1 of a run's saved model on the set's test file."""
    test = pd.read_csv(data / "test.csv")
    return macro_f1(list(test.label), sloth.load(run).predict(test))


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
    parser.add_argument(
        "--release", type=Path, metavar="SRC", help="an earlier release's src folder, to compare with"
    )
    arguments = parser.parse_args()
    if arguments.release and not (arguments.release / "sloth").is_dir():
        parser.error(f"{arguments.release} does not hold the package sloth. Name the release's src folder.")
    runs = {data: arguments.runs / data.name for data in arguments.sets}
    if arguments.release and arguments.step == "train":
        train_beside_release(runs, arguments.release)
        return
    if arguments.step != "report":
        for data, run in runs.items():
            (train if arguments.step == "train" else setfit)(data, run)
        return
    scores = {data: scores_of(data, run) for data, run in runs.items()}
    rows = [row_of(data, run, scores[data]) for data, run in runs.items()]
    means = {name: f"{fmean(own[name] for own in scores.values()):.1f}" for name in ("baseline", "sloth")}
    write_json(arguments.output, {"rows": [*rows, dict.fromkeys(rows[0], "") | {"set": "mean"} | means]})
    if arguments.release:
        print_scores_beside_release(runs)


if __name__ == "__main__":
    main()
