"""Scoring a model row by row, and the files that record its answers."""

from collections import Counter
from collections.abc import Mapping, Set
from pathlib import Path

import numpy as np
import torch

from sloth.console import log
from sloth.data.examples import Examples, plain
from sloth.data.metrics import auroc
from sloth.data.scores import RANKING_METRICS, Scores, are_right, figures
from sloth.data.tables import write_table
from sloth.inference.ensemble import Answers, Ensemble
from sloth.inference.explaining import because, explain
from sloth.models.heads import PrototypeHead
from sloth.models.tasks.calibration import fit_calibration
from sloth.models.tasks.thresholds import cross_validated_indices, scored_indices
from sloth.reports.coverage import Curve
from sloth.reports.wording import no_better_than_a_constant
from sloth.runtime.predictor import Reading
from sloth.runtime.rows import RowWithFeatures, cells_of
from sloth.runtime.tokenizer import characters_in

EXPLAINED, MOST_WORK = 20, 300_000  # rows, and the sum of their squared lengths: each word costs a pass


class RowEvaluation:
    def __init__(
        self,
        ensemble: Ensemble,
        examples: Examples,
        min_confidence: float | None,
        calibrate: bool,
        reading: Reading | None,
        test: Examples | None,
        unknown: Examples | None = None,
    ) -> None:
        self.ensemble, self.task, self.spec = ensemble, ensemble.task, ensemble.task.spec
        self.examples, self.labels, self.test = examples, examples.labels or [], test
        self.unknown, self.unknown_answers = unknown, ensemble.estimate(unknown.texts) if unknown else None
        if calibrate:
            reading = reading or ensemble.only_member.read(self.spec.name, examples.texts)
            self._calibrate(reading)
        texts = examples.texts
        self.answers = (
            ensemble.answers({ensemble.only_member: reading}, texts) if reading else ensemble.estimate(texts)
        )
        if calibrate:
            self.choices = cross_validated_indices(self.task.label_kind, self.answers.estimates, self.labels)
            overlap = {}
        else:
            self.choices = scored_indices(self.task.label_kind, self.answers.estimates, ensemble.threshold)
            overlap = self._overlap()
        self.scores = self._score(overlap, min_confidence)
        if warning := no_better_than_a_constant(self.scores):
            log.warning(f"{self.spec.name}: {warning}")

    def write(self, run: Path, split: str = "dev", seen: Set[str] | None = None) -> None:
        """Each row, with all that a report needs. `seen` holds the plain texts of train."""
        ensemble, task, texts = self.ensemble, self.task, self.examples.texts
        columns = {"id": self.examples.ids, **ensemble.columns(self.answers, self.choices)}
        columns["label"] = self.labels
        columns |= {f"text{side}": list(own) for side, own in enumerate(zip(*texts, strict=True), start=1)}
        if self.examples.group_ids:
            columns["group"] = self.examples.group_ids
        if seen is not None:
            columns["seen"] = [any(plain(text) in seen for text in row) for row in texts]
        if self.spec.is_pair:
            swapped = ensemble.estimate(
                [RowWithFeatures.of(row[::-1], cells_of(row)) for row in texts]
            ).estimates
            y_pred = scored_indices(task.label_kind, swapped, ensemble.threshold)
            columns["swapped_prediction"] = task.decoder.to_labels(y_pred)
        if task.metric in RANKING_METRICS:
            columns["probabilities"] = self.answers.estimates.tolist()
        _write_columns(run, ensemble, split, columns | self._about_the_worst())
        if self.test:
            write_test_predictions(run, ensemble, self.test, ensemble.estimate(self.test.texts))

    def _about_the_worst(self) -> dict[str, list]:
        """For a few of the worst errors, the words that mattered and the likeliest classes."""
        ensemble, texts, estimates = self.ensemble, self.examples.texts, self.answers.estimates
        doubts, worst, work = self.task.disagreement(estimates, self.labels), [], 0
        most_work = MOST_WORK / sum(member.cost_per_token for member in ensemble.members)
        for row in np.argsort(-doubts, kind="stable")[:EXPLAINED].tolist():
            # A cross-validated run's model has trained on the row since, and did not make this error.
            is_known = any(each.trained_on.has([texts[row]], self.spec)[0] for each in ensemble.members)
            cost = characters_in(texts[row]) ** 2
            if doubts[row] > 0 and not is_known and work + cost <= most_work:
                worst.append(row)
                work += cost
        columns: dict[str, list] = {name: [None] * len(texts) for name in ("because", "likeliest")}
        for row, own in zip(worst, explain(ensemble, [texts[row] for row in worst]), strict=True):
            likeliest = np.argsort(-estimates[row], kind="stable")[: min(3, len(self.spec.classes))]
            columns["because"][row] = because(own)
            columns["likeliest"][row] = ", ".join(
                f"{self.spec.classes[index]} {estimates[row, index]:.0%}" for index in likeliest
            )
        return columns

    def _calibrate(self, reading: Reading) -> None:
        if self.task.has_classes:
            (model,), name = self.ensemble.members, self.spec.name
            blend = model.spec.blends.get(name)
            has_one_scale = not blend or blend.weights == blend.text_weights
            are_cosines = isinstance(model.encoder.head(name), PrototypeHead) and has_one_scale
            fitted = fit_calibration(self.task, torch.from_numpy(reading.outputs), self.labels, are_cosines)
            fitted = fitted.model_copy(update={"fitted_on": self.examples.checksum()})
            model.spec.calibration[name] = fitted

    def _overlap(self) -> Scores:
        """Tell of rows that the model or its thresholds were fitted on."""
        rows, models = self.examples, self.ensemble.members
        records = (model.trained_on.has(rows.texts, self.spec) for model in models)
        if known := sum(map(any, zip(*records, strict=True))):
            log.info(f"The model trained on {known:,} of these {len(rows):,} rows, so they score too well.")
        fitted_on = (model.calibration(self.spec.name).fitted_on for model in models)
        if self.task.label_kind.is_scored_at_threshold and rows.checksum() in fitted_on:
            log.info(
                "The thresholds were fitted on these rows, so they score too well. "
                "The run's dev scores do not."
            )
        return {"trained_rows": known} if known else {}

    def _score(self, overlap: Scores, min_confidence: float | None) -> Scores:
        from sloth.reports.intervals import score_intervals

        task, labels, threshold = self.task, self.labels, self.ensemble.threshold
        estimates = self.answers.estimates
        choices = self.choices
        y_true = task.label_kind.y_true(labels)
        scores: Scores = task.compute_metrics(estimates, labels, choices) | {"rows": len(labels)} | overlap
        wanted = [
            name for name, value in figures(scores).items() if value is not None and name not in task.added
        ]
        intervals = score_intervals(wanted, task.metric, y_true, choices, estimates, self.examples.group_ids)
        scores |= {"intervals": intervals} | task.details(estimates, choices, labels)

        given = choices  # the answers that predict would give
        if not task.label_kind.is_scored_at_threshold:
            given = task.decoder.predict_indices(estimates, threshold)
        is_right = are_right(y_true, given)
        if isinstance(threshold, list):
            for own, at in zip(scores["per_class"].values(), threshold, strict=True):
                own["threshold"] = at
        elif threshold != 0.5:
            scores["threshold"] = threshold
            if not task.label_kind.is_scored_at_threshold:
                scores["accuracy_at_threshold"] = float(is_right.mean())
        if (confidence := self.ensemble.confidence(self.answers, given)) is not None:
            if self.unknown and (strange := self.unknown_answers):
                doubts = self.ensemble.confidence(
                    strange, task.decoder.predict_indices(strange.estimates, threshold)
                )
                assert doubts is not None
                scores["unknown"] = _declining(confidence, is_right, doubts, min_confidence or 0)
                scores["unknown"]["classes"] = dict(Counter(self.unknown.labels))
                confidence = np.concatenate([confidence, doubts])
                is_right = np.pad(is_right, (0, len(doubts)))
            curve = Curve.of(confidence, is_right)
            scores["coverage"] = curve.summary()
            if min_confidence is not None:
                scores["coverage"]["asked"] = curve.at(min_confidence)
        return scores


def _declining(known: np.ndarray, is_right: np.ndarray, unknown: np.ndarray, least: float) -> Scores:
    """Score how well confidences tell rows of unknown classes, which should be declined, from the others."""
    declined = int((unknown < least).sum())
    rows = len(known) + len(unknown)
    is_known = np.arange(rows) < len(known)
    return {
        "rows": len(unknown),
        "declined": declined / len(unknown),
        "auroc": auroc(is_known, np.concatenate([known, unknown])),
        "accuracy_of_all": (int(is_right[known >= least].sum()) + declined) / rows,
    }


def write_test_predictions(run: Path, ensemble: Ensemble, test: Examples, answers: Answers) -> None:
    _write_columns(run, ensemble, "test", {"id": test.ids, **ensemble.columns(answers)})


def _write_columns(run: Path, ensemble: Ensemble, split: str, columns: Mapping[str, list]) -> None:
    path = run / "predictions" / f"{ensemble.task.spec.name}-{split}.csv"
    write_table(path, list(columns), zip(*columns.values(), strict=True))
