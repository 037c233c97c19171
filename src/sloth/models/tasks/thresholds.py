"""Fitting a classifier's thresholds to its metric, and scoring at them without flattery."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sloth.data.datasets.catalog import is_published_task
from sloth.data.labels.kinds import LabelKind
from sloth.data.metrics import ClassCounts, class_counter
from sloth.runtime.calibration import Threshold
from sloth.runtime.decoding import make_decoder
from sloth.runtime.labels import Label

FOLDS = 10
MIN_POSITIVES = 5  # a label with fewer takes the threshold that is best for all labels together
BINS = 512
SMOOTHING = 0.1  # of the logits' spread. The exact best F1 on a few dozen positives is mostly luck
MIN_STANDARD_ERRORS = 2  # the gain in held-out accuracy for which a binary task's threshold leaves 0.5

# For one of several classes.
PER_CLASS_METRICS = (
    "f1",
    "macro_f1",
    "matthews",
)  # for these, the likeliest class may not be the best answer
MIN_GAIN = 0.01  # in the held-out score, for which the answer may be another class than the likeliest
NEGLECT_STANDARD_ERRORS = 3  # or by which some class is the likeliest less often than it is the label
SHARPNESS = 8  # the power to which probabilities are raised, for a smooth stand-in for choosing the highest
MATCHING_STEPS = 20
LOWEST_THRESHOLD = 0.005


def fit_threshold(label_kind: LabelKind, estimates: np.ndarray, labels: Sequence[Label]) -> Threshold:
    """Find the threshold that is best for a task's main metric.

    Args:
        label_kind: The task's kind, which names the metric.
        estimates: Probabilities of rows that the model was not trained on, [rows, classes].
        labels: Those rows' labels.

    Returns:
        One threshold for a binary task, and one for each class of any other. A multiclass task, and a binary
        task that is scored by accuracy, get 0.5 instead unless held-out rows clearly speak for tuning.
    """
    y_true = label_kind.y_true(labels)
    if label_kind.always_tunes_threshold or _tuned_indices(label_kind, estimates, y_true) is not None:
        return _fit_threshold(label_kind, estimates, y_true)
    return 0.5


def cross_validated_indices(
    label_kind: LabelKind, estimates: np.ndarray, labels: Sequence[Label]
) -> np.ndarray:
    """Decide on each row's answer at a threshold that was fitted on other rows, and so does not flatter it.

    Args:
        label_kind: The task's kind.
        estimates: The probabilities or scores.
        labels: Each row's label.

    Returns:
        The answers, as `Decoder.predict_indices` gives them. Where `fit_threshold` keeps 0.5, so do they.
    """
    tuned = _tuned_indices(label_kind, estimates, label_kind.y_true(labels))
    if tuned is None:
        return make_decoder(label_kind.spec).predict_indices(estimates)
    return tuned


def fold_masks(rows: int, folds: int) -> list[Tensor]:
    """Divide rows into folds at random with a fixed seed, and return a mask of each fold's rows."""
    fold_of_row = torch.randperm(rows, generator=torch.Generator().manual_seed(0)) % folds
    return [fold_of_row == fold for fold in fold_of_row.unique()]


def _tuned_indices(label_kind: LabelKind, estimates: np.ndarray, y_true: np.ndarray) -> np.ndarray | None:
    """Return the answers at cross-validated thresholds, or None if the task should answer at 0.5."""
    if len(y_true) < 2:
        return None
    if label_kind.always_tunes_threshold:
        return _cross_validate(label_kind, estimates, y_true)

    # The papers report their data sets' scores at 0.5, and a model must answer as it is scored.
    if not label_kind.has_classes or is_published_task(label_kind.spec):
        return None
    if not label_kind.is_binary and label_kind.metric not in PER_CLASS_METRICS:
        return None
    if label_kind.is_binary and _fit_threshold(label_kind, estimates, y_true) == 0.5:
        return None

    tuned = _cross_validate(label_kind, estimates, y_true)
    at_half = make_decoder(label_kind.spec).predict_indices(estimates)
    if label_kind.is_binary:
        is_better = _is_more_accurate(tuned, at_half, y_true)
    else:
        is_better = _needs_class_thresholds(label_kind, tuned, at_half, y_true)
    if is_better:
        return tuned
    return None


def _is_more_accurate(tuned: np.ndarray, at_half: np.ndarray, y_true: np.ndarray) -> bool:
    gained_rows = np.count_nonzero(tuned == y_true) - np.count_nonzero(at_half == y_true)
    standard_error = math.sqrt(np.count_nonzero(tuned != at_half))  # as in McNemar's test
    return bool(gained_rows > MIN_STANDARD_ERRORS * standard_error)


def _needs_class_thresholds(
    label_kind: LabelKind, tuned: np.ndarray, at_half: np.ndarray, y_true: np.ndarray
) -> bool:
    """Whether a multiclass task should give its tuned answers, rather than the likeliest classes."""
    class_count = len(label_kind.spec.classes)
    counts = class_counter(y_true, tuned, class_count)(np.ones(len(y_true)))
    plain = class_counter(y_true, at_half, class_count)(np.ones(len(y_true)))
    # Guessing has a higher macro F1 than a constant answer, and would hide that a model has learnt nothing.
    if not _beats_guessing(counts):
        return False
    if counts.score(label_kind.metric, False) - plain.score(label_kind.metric, False) >= MIN_GAIN:
        return True
    if label_kind.metric == "matthews":
        return False

    # F1 is noisy on few rows. That a class is answered too seldom is much easier to see.
    standard_errors = np.sqrt(plain.actual + plain.predicted - 2 * plain.true_positives)
    return bool(np.any(plain.actual - plain.predicted > NEGLECT_STANDARD_ERRORS * standard_errors))


def _beats_guessing(counts: ClassCounts) -> bool:
    """Whether clearly more answers are right than would be if they were shuffled among the rows."""
    row_count = counts.actual.sum()
    chance = counts.actual @ counts.predicted / row_count**2
    overlap = (counts.actual * counts.predicted) @ (counts.actual + counts.predicted) / row_count**3
    standard_error = math.sqrt(max(row_count * (chance + chance**2 - overlap), 0))
    return bool(counts.true_positives.sum() - chance * row_count > MIN_STANDARD_ERRORS * standard_error)


def _cross_validate(label_kind: LabelKind, estimates: np.ndarray, y_true: np.ndarray) -> np.ndarray:
    """Answer the rows of each fold at the threshold that is best for the other folds."""
    decoder = make_decoder(label_kind.spec)
    y_pred = decoder.predict_indices(estimates)
    for mask in fold_masks(len(y_true), FOLDS):
        is_held_out = mask.numpy()
        threshold = _fit_threshold(label_kind, estimates[~is_held_out], y_true[~is_held_out])
        y_pred[is_held_out] = decoder.predict_indices(estimates[is_held_out], threshold)
    return y_pred


def _fit_threshold(label_kind: LabelKind, estimates: np.ndarray, y_true: np.ndarray) -> Threshold:
    metric = label_kind.metric
    if label_kind.has_sets:
        return _fit_multilabel_thresholds(metric, estimates, y_true)
    if not label_kind.is_binary:
        return _match_class_shares(estimates, y_true)
    if metric == "accuracy":
        return _most_accurate_threshold(estimates[:, 1], y_true == 1)
    if metric not in ("macro_f1", "matthews"):
        metric = "f1"  # also for a metric that needs no threshold, since the model's answers do
    return _smoothed_best_threshold(estimates[:, 1], y_true == 1, metric)


def _match_class_shares(estimates: np.ndarray, y_true: np.ndarray) -> list[float]:
    """Find thresholds at which each of several classes is answered about as often as it is the label.

    A class's precision then equals its recall, which is close to its best F1. This uses only the number of
    rows in each class, so it overfits far less than a search for the best score. The steps are Sinkhorn's.
    """
    class_count = estimates.shape[1]
    counts = np.bincount(y_true, minlength=class_count).clip(min=0.5)
    sharpened = estimates.astype(np.float64) ** SHARPNESS
    weights = np.ones(class_count)
    most_weight = (0.5 / LOWEST_THRESHOLD) ** SHARPNESS
    for _ in range(MATCHING_STEPS):
        answered = weights * ((1 / (sharpened @ weights)) @ sharpened)
        weights *= counts / answered.clip(min=1e-12)
        weights = (weights / weights.min()).clip(max=most_weight)
    return (0.5 / weights ** (1 / SHARPNESS)).round(6).tolist()


def _fit_multilabel_thresholds(metric: str, estimates: np.ndarray, y_true: np.ndarray) -> list[float]:
    def fit(probabilities: np.ndarray, is_positive: np.ndarray) -> float:
        if metric == "accuracy":
            return _most_accurate_threshold(probabilities, is_positive)
        return _smoothed_best_threshold(probabilities, is_positive, "f1")

    shared = fit(estimates.T.ravel(), y_true.T.ravel())
    thresholds = []
    for probabilities, is_positive in zip(estimates.T, y_true.T, strict=True):
        if metric == "micro_f1" or is_positive.sum() < MIN_POSITIVES:
            thresholds.append(shared)
        else:
            thresholds.append(fit(probabilities, is_positive))
    return thresholds


def _most_accurate_threshold(probabilities: np.ndarray, is_positive: np.ndarray) -> float:
    """Find the most accurate threshold, but keep 0.5 if the gain is within one standard error."""
    values = np.unique(probabilities)
    candidates = np.concatenate([[0.5], (values[1:] + values[:-1]) / 2])
    true_negatives = np.sort(probabilities[~is_positive]).searchsorted(candidates, "right")
    false_negatives = np.sort(probabilities[is_positive]).searchsorted(candidates, "right")
    right_rows = true_negatives - false_negatives  # less the number of positives, which is constant

    best = np.lexsort((abs(candidates - 0.5), -right_rows))[0]  # of equals, the nearest to 0.5
    changed_rows = np.count_nonzero((probabilities > candidates[best]) != (probabilities > 0.5))
    if right_rows[best] - right_rows[0] > math.sqrt(changed_rows):
        return float(candidates[best])
    return 0.5


def _smoothed_best_threshold(probabilities: np.ndarray, is_positive: np.ndarray, metric: str) -> float:
    """Find the threshold at the peak of a metric's smoothed curve. Of several, take the nearest to 0.5."""
    from scipy.ndimage import gaussian_filter1d  # slow to import, and prediction does without it
    from scipy.special import expit, logit

    logits = logit(probabilities.clip(1e-15, 1 - 1e-15))
    spread = logits.std()
    if is_positive.all() or not is_positive.any() or spread < 1e-9:
        return 0.5
    span = (logits.min() - spread / 2, logits.max() + spread / 2)
    edges = np.linspace(*span, BINS + 1)
    candidates = edges[1:]

    def count_below_candidates(values: np.ndarray) -> np.ndarray:
        histogram = np.histogram(values, BINS, span)[0].astype(float)
        return gaussian_filter1d(histogram, SMOOTHING * spread / (edges[1] - edges[0])).cumsum()

    false_negatives = count_below_candidates(logits[is_positive])
    true_negatives = count_below_candidates(logits[~is_positive])
    true_positives = false_negatives[-1] - false_negatives
    false_positives = true_negatives[-1] - true_negatives
    counts = ClassCounts(  # each is [candidates, 2]
        true_positives=np.column_stack([true_negatives, true_positives]),
        actual=np.column_stack([true_negatives + false_positives, true_positives + false_negatives]),
        predicted=np.column_stack([true_negatives + false_negatives, true_positives + false_positives]),
    )
    scores = counts.score(metric, is_binary=True)
    best = np.lexsort((abs(candidates), -scores.round(9)))[0]
    return float(expit(candidates[best]))
