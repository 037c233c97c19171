"""Macro F1 of sloth's trees and decision rule beside scikit-learn's boosted trees, on uneven classes.

The tables are simulated listings of pets, with five classes of which one has 3% of the rows. Give a CSV file
to use a real table instead, of which a random 40% is the test set. sloth holds out 15% of the other rows for
its thresholds, and scikit-learn trains on them all. No encoder is trained, and it takes about a minute.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import f1_score
from sklearn.preprocessing import OrdinalEncoder

from sloth.console import log
from sloth.data.datasets.from_tables import load_user_datasets
from sloth.models.tasks import make_task
from sloth.models.tasks.scoring import calibrate_and_score
from sloth.training.baselines import LEARNERS

CLASS_SHARES = (0.03, 0.21, 0.27, 0.21, 0.28)
SIGNALS = {"weak": 0.7, "fair": 1.3, "strong": 3.0}  # the columns' effect, where the noise is 1
TRAIN_ROWS = (1500, 6000)
TEST_ROWS = 4000
DEV_SHARE = 0.15
WORDS = ["sweet", "calm", "playful", "shy", "rescued", "needs", "a", "home", "loves", "walks", "and", "food"]


def pet_table(row_count: int, signal: float, seed: int) -> pd.DataFrame:
    """Simulate listings whose label, the speed of adoption, depends on their categories and numbers."""
    random = np.random.default_rng(seed)

    def codes(count: int, skew: float = 1.0) -> np.ndarray:
        shares = 1 / np.arange(1, count + 1) ** skew
        return random.permutation(count)[random.choice(count, row_count, p=shares / shares.sum())]

    def effect(values: np.ndarray) -> np.ndarray:
        effects = random.normal(size=values.max() + 1)[values]
        return (effects - effects.mean()) / effects.std()

    sizes = {"type": 2, "gender": 3, "color1": 7, "color2": 7, "color3": 6, "size": 4, "fur": 3}
    sizes |= {"vaccinated": 3, "dewormed": 3, "sterilized": 3, "health": 3, "state": 14}
    sizes |= {"breed": 170, "town": 400}
    categories = {name: codes(count) for name, count in sizes.items()}
    numbers = {
        "breed2": codes(130),  # a category that is written as a number
        "age": random.lognormal(1.5, 1.1, row_count).astype(int),
        "fee": 10 * random.poisson(8, row_count) * (random.random(row_count) < 0.2),
        "quantity": random.geometric(0.65, row_count),
        "photos": random.poisson(3.5, row_count),
        "videos": random.poisson(0.1, row_count),
        "weight": random.lognormal(1.5, 0.6, row_count).round(1),
        "distance": random.exponential(20, row_count).round(1),
    }

    age = np.log1p(numbers["age"])
    score = 0.6 * age + 0.8 * (numbers["photos"] == 0) + 0.15 * numbers["quantity"] + 0.003 * numbers["fee"]
    score += 0.45 * effect(categories["breed"]) + 0.35 * effect(categories["town"])
    score += 0.3 * effect(numbers["breed2"]) + 0.2 * effect(categories["state"])
    score += 0.2 * effect(categories["sterilized"]) + 0.3 * effect(categories["type"]) * (age - age.mean())
    score += 0.25 * effect(4 * categories["fur"] + categories["size"])
    score = signal * score / score.std() + random.normal(size=row_count)

    table = pd.DataFrame({"text": [" ".join(random.choice(WORDS, 12)) for _ in range(row_count)]} | numbers)
    for name, values in categories.items():
        table[name] = [f"{name} {value}" for value in values]
    table["label"] = np.digitize(score, np.quantile(score, np.cumsum(CLASS_SHARES)[:-1]))
    return table


def macro_f1(y_true: list, y_pred: list) -> float:
    return 100 * f1_score(y_true, y_pred, average="macro")


def compare(
    train: pd.DataFrame, test: pd.DataFrame, text: str, label: str, fields: str | list[str]
) -> dict[str, float]:
    """Score the trees of sloth on `fields`, and those of scikit-learn on all the further columns."""
    records = (train.to_dict("records"), test.to_dict("records"))
    (dataset,) = load_user_datasets(*records, text=[text], label=label, kind="multiclass", fields=fields)
    task = make_task(replace(dataset.task, metric="macro_f1"))
    dev_size = round(DEV_SHARE * len(dataset.train))
    dev = dataset.train.take(range(dev_size))
    rest = dataset.train.take(range(dev_size, len(dataset.train)))

    trees = LEARNERS["trees"].fit(task, rest.texts, rest.labels)
    calibration, scored = calibrate_and_score(task, torch.from_numpy(trees.outputs(dev.texts)), dev.labels)
    estimates = task.decoder.predict_proba(trees.outputs(dataset.dev.texts), calibration)
    labels = dataset.dev.labels
    scores = {
        "sloth": macro_f1(labels, task.decoder.predict_labels(estimates, calibration.threshold)),
        "its dev score": 100 * scored.scores["macro_f1"],
        "its likeliest class": macro_f1(labels, task.decoder.predict_labels(estimates)),
    }

    columns = pd.concat([train, test]).drop(columns=[text, label])
    is_category = [not pd.api.types.is_numeric_dtype(columns[name]) for name in columns]
    categories = columns.columns[is_category]
    columns[categories] = OrdinalEncoder(max_categories=250).fit_transform(columns[categories])
    for name, class_weight in (("scikit-learn", None), ("with balanced weights", "balanced")):
        peer = HistGradientBoostingClassifier(
            categorical_features=is_category, class_weight=class_weight, random_state=0
        )
        peer.fit(columns[: len(train)], train[label])
        scores[name] = macro_f1(test[label], peer.predict(columns[len(train) :]))
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", nargs="?", type=Path, help="a CSV file, in place of the simulated tables")
    parser.add_argument("--text", default="text", help="its text column")
    parser.add_argument("--label", default="label", help="its label column")
    parser.add_argument("--drop", nargs="+", default=[], help="its columns that neither model may read")
    arguments = parser.parse_args()
    log.setLevel("WARNING")

    splits = {}
    fields: str | list[str] = "auto"
    if arguments.table:
        table = pd.read_csv(arguments.table).drop(columns=arguments.drop)
        table = table.dropna(subset=[arguments.text, arguments.label])
        fields = list(table.columns.drop([arguments.text, arguments.label]))
        for seed in range(5):
            train = table.sample(frac=0.6, random_state=seed)
            splits[f"split {seed}"] = (train, table.drop(train.index))
    else:
        for name, signal in SIGNALS.items():
            for row_count in TRAIN_ROWS:
                table = pet_table(row_count + TEST_ROWS, signal, seed=100 + len(splits))
                splits[f"{name}, {row_count:,} rows"] = (table[:row_count], table[row_count:])

    scores = {
        name: compare(*split, arguments.text, arguments.label, fields) for name, split in splits.items()
    }
    results = pd.DataFrame(scores).T
    results.loc["mean"] = results.mean()
    print(results.round(1).to_string())


if __name__ == "__main__":
    main()
