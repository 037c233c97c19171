"""Few-shot accuracy and time: sloth, SetFit and logistic regression, on the same rows and backbone.

Needs the `bench` extra. Run nothing else meanwhile.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import numpy as np

import sloth
from sloth.data.datasets.from_tables import load_user_datasets
from sloth.files import write_json
from sloth.reports.runs.reading import Run
from sloth.training.process import reuse_freed_memory

Fitted = tuple[Callable[[list[str]], list], float]  # predicts; and the seconds of training, without loading


def fit_sloth(texts: list[str], labels: list, backbone: str, seed: int, scratch: str) -> Fitted:
    """With the time of the cross-validated estimate, which the others do not give."""
    rows = list(zip(texts, labels, strict=True))
    model = sloth.fit(rows, backbone=backbone, seed=seed, output_dir=scratch, wandb={"mode": "disabled"})
    metrics = Run.read(Path(scratch)).metrics
    return model.predict, metrics["train_seconds"] + metrics.get("cross_validation_seconds", 0)


def fit_setfit(
    texts: list[str], labels: list, backbone: str, seed: int, scratch: str, iterations: int = 20
) -> Fitted:
    """With the 20 iterations of its paper. The library's default takes every pair: 19 times as many here."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    model = SetFitModel.from_pretrained(backbone)
    arguments = TrainingArguments(
        scratch, num_iterations=iterations, seed=seed, save_strategy="no", report_to="none"
    )
    trainer = Trainer(model, arguments, Dataset.from_dict({"text": texts, "label": labels}))
    started = time.perf_counter()
    trainer.train()
    return model.predict, time.perf_counter() - started


def fit_frozen(texts: list[str], labels: list, backbone: str, seed: int, scratch: str) -> Fitted:
    from sklearn.linear_model import LogisticRegression

    encoder = sloth.load(backbone)
    started = time.perf_counter()
    head = LogisticRegression(C=30, max_iter=1000).fit(encoder.encode(texts, normalize=True), labels)
    return lambda rows: head.predict(encoder.encode(rows, normalize=True)), time.perf_counter() - started


CONTENDERS = {"sloth": fit_sloth, "SetFit": fit_setfit, "frozen": fit_frozen}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--backbone", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("-o", "--output", type=Path, required=True, help="trials are added to those it holds")
    arguments = parser.parse_args()

    reuse_freed_memory()
    (data,) = load_user_datasets(arguments.train, arguments.test)
    train, test = ([text for (text,) in split.texts] for split in (data.train, data.dev))
    results = json.loads(arguments.output.read_bytes()) if arguments.output.exists() else {"trials": {}}
    results["versions"] = {name: metadata.version(name) for name in ("torch", "setfit", "scikit-learn")}
    for seed in arguments.seeds:
        for name in arguments.only:
            with tempfile.TemporaryDirectory() as scratch:
                predict, seconds = CONTENDERS[name](
                    train, data.train.labels, arguments.backbone, seed, scratch
                )
                accuracy = np.mean(np.array(predict(test)) == np.array(data.dev.labels))
            trial = {"seed": seed, "accuracy": round(float(accuracy), 5), "seconds": round(seconds, 1)}
            print(name, trial, flush=True)
            results["trials"].setdefault(name, []).append(trial)
            write_json(arguments.output, results)


if __name__ == "__main__":
    main()
