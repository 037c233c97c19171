import tracemalloc

import numpy as np
import pytest
from scipy import stats

from sloth.reports.intervals import score_interval, scorer


def by_hand(metric, labels, predictions, classes):
    if metric in ("pearson", "spearman"):
        return getattr(stats, f"{metric}r")(labels, predictions).statistic
    if metric == "accuracy":
        return np.mean(labels == predictions)
    scores = []
    for c in [1] if classes == 2 else np.union1d(labels, predictions):
        hits = np.sum((labels == c) & (predictions == c))
        precision, recall = hits / max(1, np.sum(predictions == c)), hits / max(1, np.sum(labels == c))
        f1 = 2 * precision * recall / (precision + recall) if hits else 0
        scores.append({"precision": precision, "recall": recall, "f1": f1}[metric])
    return np.mean(scores)


@pytest.mark.parametrize("classes", [2, 12])
@pytest.mark.parametrize("metric", ["accuracy", "precision", "recall", "f1", "pearson", "spearman"])
def test_weights_score_like_the_rows_they_stand_for(metric, classes):
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=30)
    predictions = np.where(random.random(30) < 0.5, labels, random.integers(classes, size=30))
    draws = random.integers(30, size=(10, 30))
    weights = np.array([np.bincount(rows, minlength=30) for rows in draws], dtype=float)
    expected = [by_hand(metric, labels[rows], predictions[rows], classes) for rows in draws]
    assert scorer(metric, labels, predictions)(weights) == pytest.approx(expected)


def test_the_interval_is_seeded_and_agrees_with_the_textbook():
    random = np.random.default_rng(0)
    x = random.normal(size=2000)
    y = x + random.normal(size=2000)
    assert score_interval("pearson", x, y) == score_interval("pearson", x, y)
    assert score_interval("pearson", x, y) == pytest.approx(
        stats.pearsonr(x, y).confidence_interval(), abs=0.004
    )
    exact = stats.binomtest(int(np.sum((x > 0) == (y > 0))), 2000).proportion_ci()
    assert score_interval("accuracy", x > 0, y > 0) == pytest.approx(exact, abs=0.004)


@pytest.mark.parametrize(
    ("metric", "labels", "predictions"),
    [
        ("accuracy", [], []),
        ("accuracy", [1], [1]),
        ("pearson", [1, 2, 3], [0.1, 0.1, 0.1]),
        ("spearman", [2, 2, 2], [1, 2, 3]),
        ("f1", [0.5, 1.5], [0.4, 1.5]),
        ("mse", [1, 2], [1, 3]),
    ],
)
def test_an_undefined_score_has_no_interval(metric, labels, predictions):
    assert score_interval(metric, labels, predictions) is None


def test_absent_classes_do_not_turn_a_macro_score_into_a_binary_one():
    labels, predictions = [0, 1] * 100, [1, 1] * 100
    assert score_interval("recall", labels, predictions) == pytest.approx((0.025**0.01, 1))
    exact = stats.binomtest(100, 200).proportion_ci()
    assert score_interval("recall", labels, predictions, classes=3) == pytest.approx(exact)


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "micro_f1", "ndcg@10"])
@pytest.mark.parametrize("right", [0, 6])
def test_a_few_rows_that_all_agree_leave_room_for_doubt(metric, right):
    labels = np.array([0, 1] * 3)
    answers = np.full(6, right / 6) if metric == "ndcg@10" else labels if right else 1 - labels
    assert score_interval(metric, labels, answers) == pytest.approx(stats.binomtest(right, 6).proportion_ci())
    assert score_interval("spearman", [1, 2, 3], [4, 5, 6]) is None


def test_memory_stays_flat_for_40000_rows():
    labels, predictions = np.random.default_rng(0).integers(5, size=(2, 40_000))
    tracemalloc.start()
    low, high = score_interval("f1", labels, predictions)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert low < 0.2 < high
    assert peak < 30e6  # all the resamples at once would take 320 MB


def test_an_interval_holds_its_score_though_classes_have_one_row_each():
    labels = np.arange(600)
    predictions = np.where(labels % 3, labels, np.roll(labels, 1))
    low, high = score_interval("recall", labels, predictions)
    assert low < 2 / 3 <= high + 1e-12
