import numpy as np
import pytest
import torch
from scipy import stats
from scipy.special import expit
from sklearn import metrics as reference

from sloth.data.scores import figures, overall
from sloth.errors import SlothError
from sloth.models.tasks import make_task
from sloth.models.tasks.calibration import fit_calibration
from sloth.models.tasks.scoring import calibrate_and_score, score_estimates
from sloth.models.tasks.thresholds import cross_validated_indices, fit_threshold
from sloth.reports.coverage import Curve
from sloth.reports.intervals import scorer
from sloth.runtime.labels import LabelSet
from sloth.runtime.task_spec import TaskSpec


def task(kind, **keys):
    return make_task(TaskSpec("task", kind, ("text",), "label", **keys))


def column(values):
    return torch.tensor(values, dtype=torch.float64)[:, None]


def test_binary_scores_are_those_of_the_second_class():
    binary = task("binary", classes=("no", "yes"))
    # Logits between 0 and 1 must not be taken for probabilities.
    scores = binary.compute_metrics(
        binary.predict_proba(column([0.2, 0.3, 0.1, -0.2, -0.1, -0.4])),
        ["yes", "yes", "no", "yes", "yes", "no"],
    )
    assert figures(scores) == pytest.approx(
        {"accuracy": 1 / 2, "precision": 2 / 3, "recall": 1 / 2, "f1": 4 / 7}
        | {"macro_f1": (4 / 7 + 2 / 5) / 2, "average_precision": (2 + 3 / 4 + 4 / 5) / 4, "auroc": 6 / 8}
        | {"matthews": 0}
    )


def test_multiclass_scores_are_macro_means():
    scores = task("multiclass", classes=("a", "b", "c")).compute_metrics(
        np.eye(3)[[0, 0, 1, 2, 2]], list("abbcc")
    )
    expected = {"accuracy": 4 / 5, "precision": 2.5 / 3, "recall": 2.5 / 3, "f1": 7 / 9, "macro_f1": 7 / 9}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def guessed(kind, classes, rows=300, **keys):
    """A task, the estimates of a fair model, and the labels."""
    own, random = task(kind, classes=tuple(range(classes)), **keys), torch.Generator().manual_seed(0)
    outputs = (2 * torch.randn(rows, own.size, generator=random) - 1).round(decimals=1)  # with ties
    noisy = outputs + 1.5 * torch.randn(outputs.shape, generator=random)
    return own, own.predict_proba(outputs), own.decoder.predict_labels(own.predict_proba(noisy))


def test_multilabel_scores_are_scikit_learns():
    own, estimates, labels = guessed("multilabel", 4)
    truth, chosen, scores = own.targets(labels), estimates > 0.5, own.compute_metrics(estimates, labels)
    assert [
        scores[name] for name in ("accuracy", "micro_f1", "macro_f1", "average_precision")
    ] == pytest.approx(
        [
            reference.accuracy_score(truth, chosen),
            *(reference.f1_score(truth, chosen, average=how) for how in ("micro", "macro")),
            reference.average_precision_score(truth, estimates),
        ]
    )


@pytest.mark.parametrize(
    ("kind", "classes"), [("binary", 2), ("multiclass", 2), ("multiclass", 4), ("multilabel", 2)]
)
def test_a_resample_scores_as_its_rows_would(kind, classes):
    own, estimates, labels = guessed(kind, classes)
    drawn = np.random.default_rng(0).integers(len(labels), size=len(labels))
    expected = own.compute_metrics(estimates[drawn], [labels[row] for row in drawn])
    for name in own.label_kind.metric_names:
        answers = estimates if name == "average_precision" else own.decoder.predict_indices(estimates)
        score = scorer(name, own.targets(labels).numpy(), answers, classes, is_binary=own.is_binary)
        assert score(np.bincount(drawn, minlength=len(labels))[None] * 1.0) == pytest.approx([expected[name]])


@pytest.mark.parametrize(("kind", "classes"), [("binary", 2), ("multiclass", 4)])
def test_matthews_correlation_is_scikit_learns(kind, classes):
    classifier, estimates, labels = guessed(kind, classes)
    expected = reference.matthews_corrcoef(labels, estimates.argmax(1))
    assert expected > 0.3
    assert classifier.compute_metrics(estimates, labels)["matthews"] == pytest.approx(expected)


def test_a_constant_answer_has_no_matthews_correlation():
    y_true = np.array([1] * 70 + [0] * 30)
    score = scorer("matthews", y_true, np.ones(100, int))
    weights = np.random.default_rng(0).random((50, 100))  # as under the bootstrap of groups
    assert not score(weights).any()


def test_scores_at_a_half_stand_beside_those_at_the_tuned_threshold():
    classifier, estimates, labels = guessed("binary", 2, metric="matthews")
    scores = score_estimates(classifier, estimates, labels, threshold=0.2).scores
    for suffix, threshold in {"": 0.2, "_at_0.5": 0.5}.items():
        y_pred = estimates[:, 1] > threshold
        assert scores[f"f1{suffix}"] == pytest.approx(reference.f1_score(labels, y_pred))
        assert scores[f"matthews{suffix}"] == pytest.approx(reference.matthews_corrcoef(labels, y_pred))


def test_the_threshold_is_tuned_for_matthews_correlation():
    random = np.random.default_rng(0)
    probabilities = expit(random.normal(2, 1.5, 5000))
    labels = (random.random(5000) < probabilities).astype(int).tolist()
    estimates = np.column_stack([1 - probabilities, probabilities])

    def matthews_at(threshold):
        return reference.matthews_corrcoef(labels, probabilities > threshold)

    tuned = fit_threshold(task("binary", classes=(0, 1), metric="matthews").label_kind, estimates, labels)
    assert matthews_at(tuned) > max(map(matthews_at, np.linspace(0.1, 0.9, 9))) - 0.01 > matthews_at(0.5)


def test_correlations_match_scipy():
    random = np.random.default_rng(0)
    labels = random.integers(0, 26, 200) / 5
    guesses = (labels + random.normal(size=200)).clip(0, 5)
    assert figures(
        task("regression").compute_metrics(column(guesses).numpy(), labels.tolist())
    ) == pytest.approx(
        {
            "pearson": stats.pearsonr(guesses, labels)[0],
            "spearman": stats.spearmanr(guesses, labels)[0],
            "mse": np.mean((guesses - labels) ** 2),
        }
    )


def test_constant_predictions_have_no_correlation():
    scores = task("regression").compute_metrics(column([2.5, 2.5 + 1e-7, 2.5]).numpy(), [1.0, 2.0, 3.0])
    assert (scores["pearson"], scores["spearman"]) == (None, None)


def test_scores_come_back_on_the_users_scale():
    stars = task("regression", low=10, high=110)
    assert stars.decoder.predict_labels(stars.predict_proba(stars.targets([10.0, 35.0, 110.0])[:, None])) == [
        10,
        35,
        110,
    ]


def test_the_overall_score_follows_each_tasks_metric():
    by_task = {
        "a": {"metric": "f1", "accuracy": 0.9, "f1": 0.2},
        "b": {"metric": "spearman", "spearman": 0.6},
    }
    assert overall(by_task) == pytest.approx((0.2 + 0.8) / 2)
    with pytest.raises(SlothError, match=r"metric=f1 does not fit.*pearson, spearman"):
        task("regression", metric="f1")


def fitted(distort, mean=0, **keys):
    random = np.random.default_rng(0)
    logits = random.normal(mean, 2, 5000)
    labels = (random.random(5000) < expit(logits)).astype(int).tolist()
    return fit_calibration(task("binary", classes=(0, 1), **keys), column(distort(logits)), labels)


def test_calibration_finds_a_planted_temperature_and_leaves_a_good_threshold():
    calibration = fitted(lambda logits: 3 * logits)
    assert calibration.temperature == pytest.approx(3, rel=0.08)
    assert calibration.threshold == pytest.approx(0.5, abs=0.03)


def test_calibration_moves_the_threshold_of_a_biased_model():
    calibration = fitted(lambda logits: logits + 2)
    assert calibration.threshold == pytest.approx(expit(2 / calibration.temperature), abs=0.04)


def test_the_threshold_for_f1_is_half_the_best_f1():
    """For calibrated probabilities (Lipton et al., 2014). The best F1 is about 0.53 here."""
    assert fitted(lambda logits: logits, mean=-3.2, metric="f1").threshold == pytest.approx(0.26, abs=0.05)


def test_each_label_gets_its_own_threshold():
    own, values = task("multilabel", classes=("a", "b")), torch.linspace(0, 1, 200).double()
    labels = [LabelSet(["a"] * (value > 0.2) + ["b"] * (value > 0.8)) for value in values.tolist()]
    estimates = (0.1 + 0.8 * values)[:, None].repeat(1, 2)
    assert fit_threshold(own.label_kind, estimates.numpy(), labels) == pytest.approx([0.26, 0.74], abs=0.02)


def test_class_weights_make_yes_and_no_count_the_same_for_each_label():
    own, labels = task("multilabel", classes=("a", "b")), [LabelSet(["a"])] * 90 + [LabelSet(["b"])] * 10
    own.balance(labels)
    bias = torch.zeros(2, requires_grad=True)
    own.loss(bias.expand(100, 2), own.targets(labels)).backward()
    assert bias.grad.tolist() == pytest.approx([0, 0], abs=0.03)  # without weights, 0.4 each


def test_no_row_has_a_say_in_its_own_threshold():
    own, estimates, labels = guessed("binary", 2, rows=20, metric="f1")
    choices = cross_validated_indices(own.label_kind, estimates, labels)
    assert not np.array_equal(choices, own.decoder.predict_indices(estimates))
    for row, label in enumerate(labels):
        assert (
            cross_validated_indices(
                own.label_kind, estimates, [*labels[:row], 1 - label, *labels[row + 1 :]]
            )[row]
            == choices[row]
        )


def test_a_row_far_from_every_class_gets_no_confidence():
    own = task("multiclass", classes=("a", "b", "c"))
    known = torch.eye(3).repeat(10, 1) * torch.linspace(7, 9, 30)[:, None]
    calibration = fit_calibration(own, known, list("abc") * 10, are_cosines=True)
    near, far = own.predict_proba(torch.tensor([[8.0, 0, 0], [2, -6, -6]]), calibration)
    assert (near[0], far[0], far.sum()) == pytest.approx((31 / 32, 1 / 3, 1), abs=0.02)
    assert far.argmax() == 0


def test_coverage_at_an_accuracy():
    confidence = np.repeat([0.9, 0.8, 0.6], [30, 10, 10])
    curve = Curve.of(confidence, ~np.isin(np.arange(50), [30, 31, 45, 46, 47]))
    assert curve.reaching(0.95) == {"min_confidence": 0.8, "coverage": 0.8, "accuracy": 0.95}
    assert curve.reaching(0.99) is None  # thirty right answers cannot show it
    assert curve.at(0.85) == {"min_confidence": 0.85, "coverage": 0.6, "accuracy": 1.0}
    assert curve.at(0.95)["accuracy"] is None


def test_a_few_rows_without_a_mistake_do_not_make_a_model_certain():
    task, labels = make_task(TaskSpec("t", "multiclass", ("text",), "label", (0, 1, 2))), [0, 1, 2] * 10
    outputs = 6 * torch.eye(3)[labels]
    confidence = task.predict_proba(outputs, fit_calibration(task, outputs, labels)).max(1)
    assert confidence.tolist() == pytest.approx([31 / 32] * 30, abs=1e-3)


def uneven_classes(rows, signal, seed):
    """Give the true logits and the labels of five classes, of which the first has 3% of the rows."""
    random = np.random.default_rng(seed)
    shares = np.array([0.03, 0.12, 0.45, 0.15, 0.25])
    labels = random.choice(5, rows, p=shares)
    evidence = random.normal(size=(rows, 5)) + signal * np.eye(5)[labels]
    return torch.tensor(signal * evidence + np.log(shares)), labels.tolist()


def test_thresholds_for_macro_f1_find_a_rare_class_and_dev_is_scored_honestly():
    uneven = task("multiclass", classes=tuple(range(5)), metric="macro_f1")
    outputs, labels = uneven_classes(5000, 0.7, seed=99)
    dev_scores = []
    new_scores = []
    for seed in range(8):
        calibration, scored = calibrate_and_score(uneven, *uneven_classes(400, 0.7, seed))
        estimates = uneven.predict_proba(outputs, calibration)
        new = score_estimates(uneven, estimates, labels, calibration.threshold)
        dev_scores.append(scored.scores["macro_f1"])
        new_scores.append(new.scores["macro_f1"])

    assert np.mean(new_scores) > uneven.compute_metrics(estimates, labels)["macro_f1"] + 0.025
    assert -0.04 < np.mean(dev_scores) - np.mean(new_scores) < 0.01
    assert 0.015 < np.mean(new.y_pred == 0) < 0.06
    assert estimates[:, 0].mean() == pytest.approx(0.03, abs=0.015)


@pytest.mark.parametrize(
    ("metric", "signal", "is_shuffled"),
    [("accuracy", 0.7, False), ("macro_f1", 4.0, False), ("macro_f1", 0.3, True)],
)
def test_the_likeliest_class_stays_the_answer_where_thresholds_cannot_help(metric, signal, is_shuffled):
    uneven = task("multiclass", classes=tuple(range(5)), metric=metric)
    outputs, labels = uneven_classes(600, signal, seed=0)
    if is_shuffled:
        labels = labels[::-1]
    assert fit_calibration(uneven, outputs, labels).threshold == 0.5
