"""The static backbone against MiniLM and model2vec, distilled from the same encoder.

python experiments/static.py DATA_DIR -o experiments/results/static.json
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from model2vec.distill import distill
from model2vec.train import StaticModelForClassification
from sklearn.metrics import f1_score

import sloth
from sloth.files import write_json
from sloth.inference.model import loaded_models
from sloth.models.store.hub import locate, presets

SEEDS = 3  # and one for Banking77, whose score hardly varies
KEYS = {"wandb.mode": "disabled", "baselines": "none"}
SETS = [
    "banking77",
    *(f"everyday/en-{name}" for name in ("irony", "offensive", "subjectivity", "films-long")),
]


def rows_a_second(answers: dict[str, Callable[[], Any]], rows: int) -> dict[str, float]:
    """The best of three turns, each of three calls."""
    times: dict[str, list[float]] = {name: [] for name in answers}
    for name, answer in [each for each in answers.items() for _ in range(3)] * 3:
        began = time.perf_counter()
        answer()
        times[name].append(time.perf_counter() - began)
    return {name: rows / min(own) for name, own in times.items()}


def anew(model: sloth.Model, texts: list[str]) -> None:
    loaded_models(model).only.forget()
    model.predict(texts)


def speeds(ours: sloth.Model, theirs: Any, train: pd.DataFrame, texts: list[str]) -> dict[str, float]:
    with TemporaryDirectory() as folder:
        brief = {"trainer.max_steps": 1, "dataset.limit": 300}  # its speed does not depend on its training
        minilm = sloth.fit(train, backbone="minilm", output_dir=folder, **KEYS, **brief)
    answers = {
        "static": partial(anew, ours, texts),
        "model2vec": partial(theirs.to_pipeline().predict, texts),
    }
    return rows_a_second(answers | {"MiniLM": partial(anew, minilm, texts)}, len(texts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    table, scores = distill(str(locate(presets()["minilm"])), pca_dims=384), {}
    for name in SETS:
        train, test = (
            pd.read_csv(arguments.data / name / f"{split}.csv", dtype=str) for split in ("train", "test")
        )
        texts, by_seed = list(test["text"]), []
        for seed in range(1 if name == SETS[0] else SEEDS):
            theirs = StaticModelForClassification.from_static_model(model=table)
            theirs.fit(list(train["text"]), list(train["label"]), random_seed=seed)
            with TemporaryDirectory() as folder:
                ours = sloth.fit(train, backbone="static", seed=seed, output_dir=folder, **KEYS)
            predicted = (list(map(str, each.predict(texts))) for each in (ours, theirs))
            by_seed.append([100 * f1_score(test["label"], each, average="macro") for each in predicted])
        if name == SETS[0]:
            speed = {name: f"{rate:,.0f}" for name, rate in speeds(ours, theirs, train, texts).items()}
        scores[Path(name).name] = list(map(fmean, zip(*by_seed, strict=True)))
    scores["mean"] = list(map(fmean, zip(*scores.values(), strict=True)))
    rows = [
        {"": f"{name}, macro F1", "static": f"{ours:.1f}", "model2vec": f"{theirs:.1f}", "MiniLM": ""}
        for name, (ours, theirs) in scores.items()
    ]
    rows.append({"": "banking77, rows a second"} | speed)
    write_json(arguments.output, {"rows": rows})
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
