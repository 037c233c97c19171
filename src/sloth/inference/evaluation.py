"""Scoring a model on labelled rows, and the files that record it."""

from collections.abc import Mapping, Set
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from sloth.data.examples import Examples, TaskSpec, plain
from sloth.data.scores import Scores
from sloth.data.tables import write_table
from sloth.inference.ensemble import Answers, Ensemble
from sloth.tasks import Classification


def score_with_intervals(ensemble: Ensemble, examples: Examples, estimates: Tensor) -> Scores:
    """Scores are at the plain threshold: the fitted one flatters the dev set that it was fitted on."""
    from sloth.analysis.intervals import score_interval

    task, labels = ensemble.task, examples.labels or []
    scores = task.metrics(estimates, labels) | {"rows": len(examples)}
    if isinstance(task, Classification):
        targets = task.targets(labels)
        names = ["accuracy", "precision", "recall", "f1"]
        pair = targets.numpy(), task.choose(estimates).numpy()
        if ensemble.threshold != 0.5:
            right = task.choose(estimates, ensemble.threshold) == targets
            scores |= {"threshold": ensemble.threshold, "accuracy_at_threshold": right.double().mean().item()}
    else:
        names = ["pearson", "spearman"]
        pair = estimates.new_tensor(labels).numpy(), estimates[:, 0].numpy()
    classes = len(task.spec.classes) or None
    intervals = {name: score_interval(name, *pair, classes) for name in names if scores[name] is not None}
    return scores | {"intervals": {name: list(ends) for name, ends in intervals.items() if ends}}


def write_dev_predictions(
    run: Path, ensemble: Ensemble, dev: Examples, answers: Answers, seen: Set[str] | None = None
) -> None:
    """With all that a report needs. `seen` holds the plain texts of train."""
    task = ensemble.task
    columns = {"id": dev.ids, **ensemble.columns(answers, threshold=0.5), "label": dev.labels or []}
    columns |= {
        f"text{side}": list(texts) for side, texts in enumerate(zip(*dev.texts, strict=True), start=1)
    }
    if seen is not None:
        columns["seen"] = [any(plain(text) in seen for text in row) for row in dev.texts]
    if task.spec.is_pair:
        swapped = ensemble.estimate([row[::-1] for row in dev.texts])
        columns["swapped_prediction"] = task.decode(swapped.estimates)
    _write_columns(run / "predictions" / f"{task.spec.name}-dev.csv", columns)


def write_test_predictions(run: Path, ensemble: Ensemble, test: Examples, answers: Answers) -> None:
    columns = {"id": test.ids, **ensemble.columns(answers)}
    _write_columns(run / "predictions" / f"{ensemble.task.spec.name}-test.csv", columns)


def describe_dev_sets(dev_sets: Mapping[TaskSpec, Examples]) -> dict[str, Any]:
    """The keys of metrics.json that say what was scored."""
    return {
        "tasks": {spec.name: asdict(spec) for spec in dev_sets},
        "dev_checksums": {spec.name: dev.checksum() for spec, dev in dev_sets.items()},
    }


def _write_columns(path: Path, columns: Mapping[str, list]) -> None:
    write_table(path, list(columns), zip(*columns.values(), strict=True))
