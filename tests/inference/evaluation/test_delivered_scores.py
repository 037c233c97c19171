"""The accuracy that sloth reports for two classes is that of the answers that `predict` gives."""

import json
import random
import shutil

import numpy as np
import pytest
from helpers import command, metrics, rows
from scipy.special import expit
from search_data import save

import sloth
from sloth.data.datasets.catalog import SOURCES
from sloth.models.tasks import make_task
from sloth.models.tasks.scoring import score_estimates
from sloth.models.tasks.thresholds import fit_threshold
from sloth.runtime.task_spec import TaskSpec

SPEC = TaskSpec("file", "binary", ("text",), "label", (0, 1))


def simulated(count, bias, seed=0):
    """Return the probabilities of a model whose logits are too high by `bias`, and the labels."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(0, 2, count)
    labels = (generator.random(count) < expit(logits)).astype(int).tolist()
    return np.column_stack([expit(-logits - bias), expit(logits + bias)]), labels


def accuracy_at(threshold, estimates, labels):
    return np.mean((estimates[:, 1] > threshold) == labels)


def test_noise_seldom_moves_the_threshold_and_dev_is_then_scored_at_a_half():
    task = make_task(SPEC)
    kept_count = 0
    for seed in range(100):
        estimates, labels = simulated(120, bias=0, seed=seed)
        if fit_threshold(task.label_kind, estimates, labels) == 0.5:
            kept_count += 1
            dev = score_estimates(task, estimates, labels, threshold=None).scores
            assert dev["accuracy"] == pytest.approx(accuracy_at(0.5, estimates, labels))
    assert kept_count >= 95


def test_the_dev_score_of_a_biased_model_estimates_its_answers_on_new_rows():
    task = make_task(SPEC)
    estimates, labels = simulated(2000, bias=3)
    threshold = fit_threshold(task.label_kind, estimates, labels)
    dev = score_estimates(task, estimates, labels, threshold=None).scores["accuracy"]
    assert accuracy_at(0.5, estimates, labels) + 0.1 < dev < accuracy_at(threshold, estimates, labels)
    assert dev == pytest.approx(accuracy_at(threshold, *simulated(20_000, bias=3, seed=1)), abs=0.025)


@pytest.mark.parametrize("name", ["quora", "cfimdb"])
def test_a_papers_data_set_is_answered_and_scored_at_a_half(name):
    task = make_task(SOURCES[name].task)
    estimates, labels = simulated(2000, bias=3)
    assert fit_threshold(task.label_kind, estimates, labels) == 0.5
    dev = score_estimates(task, estimates, labels, threshold=None).scores
    assert dev["accuracy"] == pytest.approx(accuracy_at(0.5, estimates, labels))


def reviews(path, seed, count=80):
    generator = random.Random(seed)
    table = []
    for row in range(count):
        word, label = generator.choice([("bad", "no"), ("good", "yes")])
        table.append(
            (" ".join([word, *generator.choices(["the", "a", "film"], k=3), f"{seed}x{row}"]), label)
        )
    return save(path, ["text", "label"], table)


@pytest.fixture(scope="module")
def stored(train, tmp_path_factory):
    """A run whose stored threshold gives other answers than 0.5 does."""
    folder = tmp_path_factory.mktemp("delivered")
    data = ["dataset=file", f"dataset.train={reviews(folder / 'train.csv', 0)}", "dataset.limit=null"]
    learning = ["trainer.max_steps=75", "trainer.max_epochs=10", "optim.lr=3e-3", "baselines=none"]
    run = train(*data, f"dataset.dev={reviews(folder / 'dev.csv', 1)}", *learning)
    run = shutil.copytree(run, folder / "run")

    manifest = json.loads((run / "model" / "model.json").read_text())
    manifest["calibration"]["file"]["threshold"] = 1.0
    (run / "model" / "model.json").write_text(json.dumps(manifest))
    return run


def delivered_accuracy(run, table):
    answers = sloth.load(run).predict([row["text"] for row in table])
    return np.mean([answer == row["label"] for answer, row in zip(answers, table, strict=True)])


def test_evaluate_scores_the_answers_of_predict(stored, tmp_path):
    file = reviews(tmp_path / "new.csv", 2)
    table = rows(file)
    delivered = delivered_accuracy(stored, table)
    is_yes = sloth.load(stored).predict_proba([row["text"] for row in table])[:, 1] > 0.5
    at_half = np.mean(is_yes == [row["label"] == "yes" for row in table])
    assert delivered != pytest.approx(at_half, abs=0.05)

    for scores in (
        json.loads(command("evaluate", stored, file, "--json")),
        sloth.load(stored).evaluate(file),
    ):
        assert scores["accuracy"] == pytest.approx(delivered)
        assert scores["accuracy_at_0.5"] == pytest.approx(at_half)
        low, high = scores["intervals"]["accuracy"]
        assert low < delivered < high


def test_an_update_that_keeps_the_model_reports_what_that_delivers(stored, train, tmp_path):
    new = reviews(tmp_path / "new.csv", 2, count=8)  # too few rows to replace the model
    dev = reviews(tmp_path / "dev.csv", 3, count=10)
    test = reviews(tmp_path / "test.csv", 4)
    splits = [f"dataset.train={new}", f"dataset.dev={dev}", f"dataset.test={test}", "dataset.limit=null"]
    run = train("dataset=file", *splits, f"init_from={stored}", "update=true")

    results = metrics(run)
    assert results["kept_earlier_model"]
    delivered = delivered_accuracy(run, rows(dev))
    assert results["dev"]["file"]["accuracy"] == pytest.approx(delivered)
    assert results["dev"]["file"]["accuracy_at_0.5"] != pytest.approx(delivered, abs=0.05)
    assert results["test"]["file"]["accuracy"] == pytest.approx(delivered_accuracy(run, rows(test)))
    assert f"{delivered:.3f}" in (run / "model" / "README.md").read_text(encoding="utf-8")
