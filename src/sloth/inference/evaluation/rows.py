"""Scoring a model row by row, and the files that record its answers."""

import json
from collections import Counter
from collections.abc import Mapping, Set
from pathlib import Path

import numpy as np

from sloth.console import log
from sloth.data.examples import Examples, plain
from sloth.data.labels.agreement import annotator_agreement, describe_agreement
from sloth.data.metrics import auroc
from sloth.data.scores import AT_HALF, RANKING_METRICS, Scores, are_right, figures
from sloth.data.tables import write_table
from sloth.inference.ensemble import Answers, Ensemble
from sloth.inference.explaining import because, explain
from sloth.models.tasks.classes import ClassTask
from sloth.models.tasks.scoring import score_estimates
from sloth.reports.coverage import Curve
from sloth.reports.intervals import score_intervals
from sloth.reports.wording import no_better_than_a_constant
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts, cells_of
from sloth.runtime.tokenizer import characters_in

MAX_EXPLAINED_ROWS = 20
# Explaining a row takes a pass for each word, so its cost is the square of its length in characters.
MAX_EXPLAINING_COST = 300_000
LIKELIEST_CLASSES = 3


class RowEvaluation:
    """A model's answers for some labelled rows, and their scores.

    Args:
        ensemble: The models that answer the task.
        examples: The labelled rows.
        answers: The ensemble's answers for those rows, if they have been computed already.
        is_calibration_set: Whether the model has just been calibrated on these rows. They are then scored at
            cross-validated thresholds.
        unknown: Rows of classes that the model lacks, which it ought to decline.
        min_confidence: A confidence at which to report the coverage and the accuracy.
        test: Further rows, which `write` only predicts.

    Attributes:
        y_pred: The answers that were scored, as `Decoder.predict_indices` gives them.
        scores: Every metric with its interval, and the details that metrics.json stores.
    """

    def __init__(
        self,
        ensemble: Ensemble,
        examples: Examples,
        *,
        answers: Answers | None = None,
        is_calibration_set: bool = False,
        unknown: Examples | None = None,
        min_confidence: float | None = None,
        test: Examples | None = None,
    ) -> None:
        self.ensemble = ensemble
        self.task = ensemble.task
        self.spec = self.task.spec
        self.examples = examples
        self.labels = examples.labels or []
        self.test = test
        self.answers = answers or ensemble.estimate(examples.texts)
        self.unknown = unknown
        self.unknown_answers = None
        if unknown:
            self.unknown_answers = ensemble.estimate(unknown.texts)

        estimates = self.answers.estimates
        if is_calibration_set:
            self.y_pred, self.scores = score_estimates(self.task, estimates, self.labels, threshold=None)
        else:
            self.y_pred, self.scores = score_estimates(self.task, estimates, self.labels, ensemble.threshold)
            self._report_seen_rows()

        y_true = self.task.label_kind.y_true(self.labels)
        if isinstance(self.task, ClassTask) and ensemble.threshold != 0.5:
            self.scores |= self.task.scores_at_half(estimates, y_true)
        self.scores["intervals"] = self._intervals(y_true)
        self.scores |= self.task.details(estimates, self.y_pred, self.labels)
        self._add_scores_of_predictions(y_true, min_confidence)
        self._add_agreement()

        warning = no_better_than_a_constant(self.scores)
        if warning:
            log.warning(f"{self.spec.name}: {warning}")

    # Scores

    def _report_seen_rows(self) -> None:
        """Say so if the model was trained on some of the rows, or its thresholds were fitted on them."""
        rows = self.examples
        members = self.ensemble.members
        is_seen = np.any([member.trained_on.has(rows.texts, self.spec) for member in members], axis=0)
        seen_count = int(is_seen.sum())
        if seen_count:
            self.scores["trained_rows"] = seen_count
            log.info(
                f"The model trained on {seen_count:,} of these {len(rows):,} rows, so they score too well."
            )

        calibration_sets = [member.calibration(self.spec.name).fitted_on for member in members]
        if self.ensemble.threshold != 0.5 and rows.checksum() in calibration_sets:
            log.info(
                "The thresholds were fitted on these rows, so they score too well. "
                "The run's dev scores do not."
            )

    def _add_agreement(self) -> None:
        """Add how well the annotators agree with each other and with the model, if the rows have votes."""
        if not self.examples.soft_labels:
            return
        agreement = annotator_agreement(self.examples.soft_labels, self.task.decoder.to_labels(self.y_pred))
        if agreement:
            self.scores["agreement"] = agreement
            log.info(f"{self.spec.name}: {describe_agreement(agreement)}")

    def _intervals(self, y_true: np.ndarray) -> dict[str, list[float]]:
        estimates = self.answers.estimates
        class_count = estimates.shape[1]
        answers = {}
        for name, value in figures(self.scores).items():
            if value is None or name in self.task.added:
                continue
            if name.endswith(AT_HALF):
                answers[name] = self.task.decoder.predict_indices(estimates)
            elif name not in RANKING_METRICS:
                answers[name] = self.y_pred
            elif name == self.task.metric or class_count == 2:  # ranking many classes is slow
                answers[name] = estimates
        is_binary = self.task.label_kind.is_binary
        return score_intervals(answers, y_true, class_count, self.examples.group_ids, is_binary=is_binary)

    def _add_scores_of_predictions(self, y_true: np.ndarray, min_confidence: float | None) -> None:
        """Add the decision thresholds to the scores, and how well the model does when it may abstain."""
        scores = self.scores
        threshold = self.ensemble.threshold
        is_right = are_right(y_true, self.y_pred)

        if isinstance(threshold, list):
            for class_scores, class_threshold in zip(scores["per_class"].values(), threshold, strict=True):
                class_scores["threshold"] = class_threshold
        elif threshold != 0.5:
            scores["threshold"] = threshold

        confidence = self.ensemble.confidence(self.answers, self.y_pred)
        if confidence is None:
            return
        if self.unknown and self.unknown_answers:
            guesses = self.task.decoder.predict_indices(self.unknown_answers.estimates, threshold)
            unknown_confidence = self.ensemble.confidence(self.unknown_answers, guesses)
            assert unknown_confidence is not None
            scores["unknown"] = _score_declining(
                confidence, is_right, unknown_confidence, min_confidence or 0
            )
            scores["unknown"]["classes"] = dict(Counter(self.unknown.labels))
            confidence = np.concatenate([confidence, unknown_confidence])
            is_right = np.pad(is_right, (0, len(unknown_confidence)))

        curve = Curve.of(confidence, is_right)
        scores["coverage"] = curve.summary()
        if min_confidence is not None:
            scores["coverage"]["asked"] = curve.at(min_confidence)

    # Files

    def write(self, run: Path, split: str = "dev", train_texts: Set[str] | None = None) -> None:
        """Write each row's answer to a run's `predictions/TASK-SPLIT.csv`, with all that its report shows.

        Args:
            run: The run's folder.
            split: The name of the split.
            train_texts: The `plain` texts of the train rows, if the file is to say which rows have one.
        """
        columns = self._columns()
        if train_texts is not None:
            columns["seen"] = [any(plain(text) in train_texts for text in row) for row in self.examples.texts]
        if self.spec.is_pair:
            columns["swapped_prediction"] = self._swapped_predictions()
        columns |= self._explanations()
        _write_columns(predictions_path(run, self.spec.name, split), columns)
        if self.test:
            write_test_predictions(run, self.ensemble, self.test, self.ensemble.estimate(self.test.texts))

    def write_answers(self, path: Path) -> None:
        """Write each row's answer to a file, without the columns for which the model must run again."""
        _write_columns(path, self._columns())

    def _columns(self) -> dict[str, list]:
        examples = self.examples
        columns = {
            "id": examples.ids,
            **self.ensemble.columns(self.answers, self.y_pred),
            "label": self.labels,
        }
        for side, texts in enumerate(zip(*examples.texts, strict=True), start=1):
            columns[f"text{side}"] = list(texts)
        if self.spec.fields:
            columns["fields"] = [self._fields_as_json(row) for row in examples.texts]
        if examples.group_ids:
            columns["group"] = examples.group_ids
        if self.task.metric in RANKING_METRICS:
            columns["probabilities"] = self.answers.estimates.tolist()
        return columns

    def _fields_as_json(self, row: Texts) -> str:
        """Put a row's other columns into one cell, where their names cannot clash with the file's own."""
        cells = cells_of(row)
        return json.dumps({name: cells.get(name) for name in self.spec.fields}, ensure_ascii=False)

    def _swapped_predictions(self) -> list[Label]:
        swapped_rows = [self.spec.swapped(row) for row in self.examples.texts]
        estimates = self.ensemble.estimate(swapped_rows).estimates
        return self.ensemble.decode(estimates)

    def _explanations(self) -> dict[str, list]:
        """Build two columns that give, for the worst errors, the words that mattered and the top classes."""
        texts = self.examples.texts
        estimates = self.answers.estimates
        classes = self.spec.classes
        rows = self._errors_to_explain()
        # Row by row, so that a sweep's jobs on one frozen backbone share the passes for their common errors.
        explanations = [reasons for row in rows for reasons in explain(self.ensemble, [texts[row]])]

        columns: dict[str, list] = {name: [None] * len(texts) for name in ("because", "likeliest")}
        for row, explanation in zip(rows, explanations, strict=True):
            likeliest = np.argsort(-estimates[row], kind="stable")[: min(LIKELIEST_CLASSES, len(classes))]
            columns["because"][row] = because(explanation)
            columns["likeliest"][row] = ", ".join(
                f"{classes[index]} {estimates[row, index]:.0%}" for index in likeliest
            )
        return columns

    def _errors_to_explain(self) -> list[int]:
        """Choose the rows that the model gets most wrong, as far as the budget for explaining goes."""
        members = self.ensemble.members
        disagreement = self.task.disagreement(self.answers.estimates, self.labels)
        budget = MAX_EXPLAINING_COST / sum(member.cost_per_token for member in members)
        chosen = []
        for row in np.argsort(-disagreement, kind="stable")[:MAX_EXPLAINED_ROWS].tolist():
            texts = self.examples.texts[row]
            # A cross-validated run's model has since been trained on the row, and did not make this error.
            is_seen = any(member.trained_on.has([texts], self.spec)[0] for member in members)
            cost = characters_in(texts) ** 2
            if disagreement[row] > 0 and not is_seen and cost <= budget:
                chosen.append(row)
                budget -= cost
        return chosen


def _score_declining(
    known_confidence: np.ndarray, is_right: np.ndarray, unknown_confidence: np.ndarray, min_confidence: float
) -> Scores:
    """Score how well confidences tell rows of unknown classes, which should be declined, from the others."""
    confidence = np.concatenate([known_confidence, unknown_confidence])
    is_known = np.arange(len(confidence)) < len(known_confidence)
    declined_count = int((unknown_confidence < min_confidence).sum())
    right_count = int(is_right[known_confidence >= min_confidence].sum())
    return {
        "rows": len(unknown_confidence),
        "declined": declined_count / len(unknown_confidence),
        "auroc": auroc(is_known, confidence),
        "accuracy_of_all": (right_count + declined_count) / len(confidence),
    }


def write_test_predictions(run: Path, ensemble: Ensemble, test: Examples, answers: Answers) -> None:
    """Write a run's `predictions/TASK-test.csv`, which has each test row's id and answer.

    Args:
        run: The run's folder.
        ensemble: The models that answered.
        test: The test rows.
        answers: The ensemble's answers for them.
    """
    _write_columns(
        predictions_path(run, ensemble.name, "test"), {"id": test.ids, **ensemble.columns(answers)}
    )


def predictions_path(run: Path, name: str, split: str) -> Path:
    """Return the path of a run's predictions for a task's split, or under "eval" for a named set."""
    return run / "predictions" / f"{name}-{split}.csv"


def _write_columns(path: Path, columns: Mapping[str, list]) -> None:
    write_table(path, list(columns), zip(*columns.values(), strict=True))
