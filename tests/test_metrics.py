import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit

from sloth.data.examples import TaskSpec
from sloth.inference.calibration import calibrate
from sloth.tasks import make_task


def task(kind, **keys):
    return make_task(TaskSpec("task", kind, ("text",), "label", **keys))


def column(values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


def test_binary_scores_are_those_of_the_second_class():
    binary = task("binary", classes=("no", "yes"))
    # Logits between 0 and 1 must not be taken for probabilities.
    scores = binary.metrics(
        binary.estimate(column([0.2, 0.3, 0.1, -0.2, -0.1, -0.4])), ["yes", "yes", "no", "yes", "yes", "no"]
    )
    assert scores == pytest.approx({"accuracy": 1 / 2, "precision": 2 / 3, "recall": 1 / 2, "f1": 4 / 7})


def test_multiclass_scores_are_macro_means():
    scores = task("multiclass", classes=("a", "b", "c")).metrics(torch.eye(3)[[0, 0, 1, 2, 2]], list("abbcc"))
    assert scores == pytest.approx(
        {"accuracy": 4 / 5, "precision": 2.5 / 3, "recall": 2.5 / 3, "f1": (2 / 3 + 2 / 3 + 1) / 3}
    )


def test_correlations_match_scipy():
    random = np.random.default_rng(0)
    labels = random.integers(0, 26, 200) / 5
    guesses = (labels + random.normal(size=200)).clip(0, 5)
    scores = task("regression").metrics(column(guesses), labels.tolist())
    assert (scores["pearson"], scores["spearman"]) == pytest.approx(
        (stats.pearsonr(guesses, labels)[0], stats.spearmanr(guesses, labels)[0])
    )


def test_constant_predictions_have_no_correlation():
    scores = task("regression").metrics(column([2.5, 2.5 + 1e-7, 2.5]), [1.0, 2.0, 3.0])
    assert (scores["pearson"], scores["spearman"]) == (None, None)


@pytest.mark.parametrize(("low", "high"), [(0, 5), (-100, 100)])
def test_the_within_a_fifth_rule(low, high):
    guesses, labels = (
        low + np.array(each) * (high - low) / 5
        for each in ([4.2, 3.0, 3.0, 1.0, 1.0, 2.0], [4.0, 3.5, 1.0, 1.0, 4.0, 5.0])
    )
    scores = task("regression", low=low, high=high).metrics(column(guesses), labels.tolist())
    assert (scores["precision"], scores["recall"], scores["f1"]) == pytest.approx((1 / 3, 1 / 4, 2 / 7))


def test_scores_come_back_on_the_users_scale():
    stars = task("regression", low=10, high=110)
    assert stars.decode(stars.estimate(stars.targets([10.0, 35.0, 110.0])[:, None])) == [10, 35, 110]


def fitted(distort):
    random = np.random.default_rng(0)
    logits = random.normal(0, 2, 5000)
    binary = task("binary", classes=(0, 1))
    return calibrate(
        binary,
        binary.estimate(column(distort(logits))),
        torch.tensor(random.random(5000) < expit(logits)).long(),
    )[0]


def test_calibration_finds_a_planted_temperature_and_leaves_a_good_threshold():
    calibration = fitted(lambda logits: 3 * logits)
    assert calibration.temperature == pytest.approx(3, rel=0.08)
    assert calibration.threshold == pytest.approx(0.5, abs=0.03)


def test_calibration_moves_the_threshold_of_a_biased_model():
    calibration = fitted(lambda logits: logits + 2)
    assert calibration.threshold == pytest.approx(expit(2 / calibration.temperature), abs=0.04)
