"""Time every way of predicting: Python, an ONNX export, HTTP and the command line.

    python experiments/routes.py FOLDER... [-o FILE]

Each folder holds a train.csv with a column `label`. A MiniLM model is fitted for one step on its first rows,
and blended with its baselines. Every route then predicts the same other rows, one to a call and all at once.
Needs the `bench` extra. Run nothing else meanwhile.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import requests
from serving import HOST, running

import sloth
from sloth.files import write_json

TRAIN_ROWS = 200
SINGLE_ROWS = 20
BULK_CHARACTERS = 100_000  # so that a call takes about as long with long texts as with short ones

Rows = list[dict[str, str]]
Predict = Callable[[Rows], Any]


def train(table: pd.DataFrame, run: Path, export: Path) -> None:
    keys = {"backbone": "minilm", "baselines": "blend", "trainer.max_steps": 1, "wandb.mode": "disabled"}
    half = TRAIN_ROWS // 2
    model = sloth.fit(table[:half], table[half:TRAIN_ROWS], output_dir=run, **keys)
    model.export(export, format="onnx")


def unseen_rows(table: pd.DataFrame) -> tuple[Rows, Rows]:
    """Return the rows to predict one at a time, and those to predict together."""
    inputs = table[TRAIN_ROWS:].drop(columns="label")
    others = inputs[SINGLE_ROWS:]
    characters = others.map(len).sum(axis=1).cumsum()
    return inputs[:SINGLE_ROWS].to_dict("records"), others[characters <= BULK_CHARACTERS].to_dict("records")


def seconds_of(predict: Predict, rows: Rows) -> float:
    started = time.perf_counter()
    predict(rows)
    return time.perf_counter() - started


def measure(predict: Predict, single_rows: Rows, bulk_rows: Rows) -> dict[str, str]:
    one_row = median(seconds_of(predict, [row]) for row in single_rows)
    bulk = seconds_of(predict, bulk_rows)
    return {
        "one row, ms": f"{1000 * one_row:,.1f}",
        "rows a second, in bulk": f"{len(bulk_rows) / bulk:,.0f}",
    }


def over_http(port: int) -> Predict:
    session = requests.Session()
    return lambda rows: session.post(
        f"http://{HOST}:{port}/predict", json={"inputs": rows}
    ).raise_for_status()


def on_the_command_line(run: Path) -> Predict:
    def predict(rows: Rows) -> None:
        path = run.parent / "rows.csv"
        pd.DataFrame(rows).to_csv(path, index=False)
        subprocess.run([sys.executable, "-m", "sloth", "predict", run, path], check=True, capture_output=True)

    return predict


def time_routes(data: Path, scratch: Path) -> list[dict[str, str]]:
    table = pd.read_csv(data / "train.csv", dtype=str, keep_default_na=False)
    single_rows, bulk_rows = unseen_rows(table)
    run = scratch / "run"
    export = scratch / "export"
    if not export.exists():
        train(table, run, export)
    sys.path.insert(0, str(export))
    runtime = importlib.import_module("sloth_runtime")

    figures = {
        "Python": measure(sloth.load(run).predict, single_rows, bulk_rows),
        "export": measure(runtime.load(export).predict, single_rows, bulk_rows),
        "command line, with its start": measure(on_the_command_line(run), single_rows[:3], bulk_rows),
    }
    with running("sloth", "serve", str(run)) as (port, _):
        figures["HTTP"] = measure(over_http(port), single_rows, bulk_rows)
    return [{"set": f"`{data.name}`", "route": route, **cells} for route, cells in figures.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sets", nargs="+", type=Path)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the models for another run")
    parser.add_argument("-o", "--output", type=Path, help="a JSON file for the table")
    arguments = parser.parse_args()

    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        for data in arguments.sets:
            rows += time_routes(data, folder / data.name)
    print(pd.DataFrame(rows).to_string(index=False))
    if arguments.output:
        write_json(arguments.output, {"rows": rows})


if __name__ == "__main__":
    main()
