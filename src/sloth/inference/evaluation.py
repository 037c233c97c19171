"""Scoring a model on labelled rows, and the files that record it."""

from collections.abc import Mapping, Set
from dataclasses import asdict
from pathlib import Path
from typing import Any

from torch import Tensor

from sloth.analysis.coverage import Curve
from sloth.analysis.wording import no_better_than_a_constant
from sloth.console import log
from sloth.data.examples import Examples, TaskSpec, plain
from sloth.data.scores import RANKING_METRICS, Scores, are_right, figures
from sloth.inference.ensemble import Answers, Ensemble
from sloth.tables import write_table


def scored_choices(ensemble: Ensemble, estimates: Tensor) -> Tensor:
    """Accuracy is given at the plain threshold, as the papers give it."""
    return ensemble.task.choose(
        estimates, ensemble.threshold if ensemble.task.is_scored_at_threshold else 0.5
    )


def score_with_intervals(
    ensemble: Ensemble,
    examples: Examples,
    estimates: Tensor,
    choices: Tensor | None = None,
    min_confidence: float | None = None,
) -> Scores:
    from sloth.analysis.intervals import score_intervals

    ensemble.check_min_confidence(min_confidence)
    task, labels, threshold = ensemble.task, examples.labels or [], ensemble.threshold
    overlap: Scores = {}
    if choices is None:
        choices, overlap = scored_choices(ensemble, estimates), _trained_rows(ensemble, examples)
        _warn_if_fitted_on(ensemble, examples)
    scores: Scores = task.metrics(estimates, labels, choices) | {"rows": len(examples)} | overlap
    targets = task.targets(labels) if task.spec.classes else estimates.new_tensor(labels)
    wanted = [name for name, value in figures(scores).items() if value is not None]
    intervals = score_intervals(wanted, task.metric, targets.numpy(), choices.numpy(), estimates.numpy())
    scores |= {"intervals": intervals} | task.details(estimates, choices, labels)

    given = choices if task.is_scored_at_threshold else task.choose(estimates, threshold)  # as predict does
    is_right = are_right(targets, given).numpy()
    if isinstance(threshold, list):
        for own, at in zip(scores["per_class"].values(), threshold, strict=True):
            own["threshold"] = at
    elif threshold != 0.5:
        scores["threshold"] = threshold
        if not task.is_scored_at_threshold:
            scores["accuracy_at_threshold"] = float(is_right.mean())
    if (confidence := ensemble.confidence(estimates, given)) is not None:
        curve = Curve.of(confidence.numpy(), is_right)
        scores["coverage"] = curve.summary() | (
            {} if min_confidence is None else {"asked": curve.at(min_confidence)}
        )
    if warning := no_better_than_a_constant(scores):
        log.warning(f"{task.spec.name}: {warning}")
    return scores


def _trained_rows(ensemble: Ensemble, examples: Examples) -> Scores:
    records = (member.saved.trained_on.has(examples.texts) for member in ensemble.members)
    if known := sum(map(any, zip(*records, strict=True))):
        log.info(f"The model trained on {known:,} of these {len(examples):,} rows, so they score too well.")
    return {"trained_rows": known} if known else {}


def _warn_if_fitted_on(ensemble: Ensemble, examples: Examples) -> None:
    fitted_on = (member.saved.calibration(ensemble.task.spec.name).fitted_on for member in ensemble.members)
    if ensemble.task.is_scored_at_threshold and examples.checksum() in fitted_on:
        log.info(
            "The thresholds were fitted on these rows, so they score too well. The run's dev scores do not."
        )


def write_dev_predictions(
    run: Path,
    ensemble: Ensemble,
    dev: Examples,
    answers: Answers,
    choices: Tensor,
    seen: Set[str] | None = None,
) -> None:
    """With all that a report needs. `choices` were scored, and `seen` holds the plain texts of train."""
    task = ensemble.task
    columns = {"id": dev.ids, **ensemble.columns(answers, choices), "label": dev.labels or []}
    columns |= {
        f"text{side}": list(texts) for side, texts in enumerate(zip(*dev.texts, strict=True), start=1)
    }
    if seen is not None:
        columns["seen"] = [any(plain(text) in seen for text in row) for row in dev.texts]
    if task.spec.is_pair:
        swapped = ensemble.estimate([row[::-1] for row in dev.texts])
        columns["swapped_prediction"] = task.name(scored_choices(ensemble, swapped.estimates))
    if task.metric in RANKING_METRICS:
        columns["probabilities"] = answers.estimates.tolist()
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
