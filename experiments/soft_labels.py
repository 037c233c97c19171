"""Soft labels against the majority vote, on SST-5 with three simulated annotators.

Each seed draws its own training rows and votes. Both contenders get the same ones, hold out the same rows to
choose their epoch and temperature, and are scored on the clean labels of SST's dev file.

    python experiments/soft_labels.py -o experiments/results/soft-labels.json
"""

import argparse
import tempfile
from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from sklearn.metrics import log_loss

import sloth
from sloth.data.datasets.catalog import load_named
from sloth.data.examples import Examples
from sloth.data.labels.agreement import annotator_agreement
from sloth.data.soft_label import SoftLabel
from sloth.files import write_json

CLASSES = [0, 1, 2, 3, 4]
# The probability that an annotator's class is off by each number of steps. Votes stop at the scale's ends.
STEPS = [-2, -1, 0, 1, 2]
ANNOTATORS = {
    "harsh": [0.05, 0.30, 0.55, 0.10, 0.00],
    "lenient": [0.00, 0.10, 0.55, 0.30, 0.05],
    "careless": [0.08, 0.17, 0.50, 0.17, 0.08],
}


def simulate_votes(labels: list[Any], random: np.random.Generator) -> list[list[int]]:
    """Draw each annotator's vote for each row."""
    mistakes = [random.choice(STEPS, len(labels), p=probabilities) for probabilities in ANNOTATORS.values()]
    return np.clip(np.array(labels) + np.array(mistakes), CLASSES[0], CLASSES[-1]).T.tolist()


def fit_and_score(
    texts: list[str], y: list[Any], test: Examples, backbone: str, seed: int
) -> dict[str, float]:
    """Train with the defaults on labels or lists of votes, and score the model on clean rows."""
    with tempfile.TemporaryDirectory() as folder:
        model = sloth.fit(
            texts,
            y,
            backbone=backbone,
            seed=seed,
            output_dir=folder,
            dataset={"kind": "multiclass", "dev_fraction": 0.2},
            wandb={"mode": "disabled"},
        )
        probabilities = model.predict_proba([text for (text,) in test.texts])
    return {
        "accuracy": float(np.mean(probabilities.argmax(1) == test.labels)),
        "log_loss": float(log_loss(test.labels, probabilities, labels=CLASSES)),
    }


def table_row(name: str, trials: list[dict[str, float]]) -> dict[str, str]:
    """Format one contender's scores for the manual's table."""
    accuracies = [100 * trial["accuracy"] for trial in trials]
    losses = [trial["log_loss"] for trial in trials]
    return {
        "trained on": name,
        "accuracy": f"{fmean(accuracies):.1f}",
        "accuracy by seed": ", ".join(f"{accuracy:.1f}" for accuracy in accuracies),
        "log loss": f"{fmean(losses):.3f}",
        "log loss by seed": ", ".join(f"{loss:.3f}" for loss in losses),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backbone", default="static")
    parser.add_argument("--rows", type=int, default=1000, help="how many training rows each seed draws")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()

    sst = load_named("sst")
    assert sst.dev is not None
    trials: dict[str, list[dict[str, float]]] = {"majority vote": [], "soft labels": []}
    agreements = []
    for seed in arguments.seeds:
        random = np.random.default_rng(seed)
        train = sst.train.take(random.permutation(len(sst.train))[: arguments.rows].tolist())
        texts = [text for (text,) in train.texts]
        votes = simulate_votes(train.labels or [], random)
        soft_labels = [SoftLabel.of(Counter(row), are_votes=True) for row in votes]
        majority = [label.most_likely(row) for label, row in zip(soft_labels, train.texts, strict=True)]
        agreements.append(annotator_agreement(soft_labels))

        for name, y in (("majority vote", majority), ("soft labels", votes)):
            trials[name].append(fit_and_score(texts, y, sst.dev, arguments.backbone, seed))
            print(name, seed, trials[name][-1], flush=True)

    results = {
        "backbone": arguments.backbone,
        "train_rows": arguments.rows,
        "seeds": arguments.seeds,
        "agreement": agreements,
        "trials": trials,
        "rows": [table_row(name, scores) for name, scores in trials.items()],
    }
    write_json(arguments.output, results)


if __name__ == "__main__":
    main()
