"""Ordered classes: their order, the loss and the metric that use it, and a whole run."""

import math

import numpy as np
import pytest
import torch
from helpers import command, metrics, rows
from sklearn.metrics import cohen_kappa_score

from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.data.metrics import quadratic_kappa
from sloth.errors import SlothError
from sloth.models.tasks import make_task
from sloth.runtime.task_spec import TaskSpec

STARS = TaskSpec("stars", "ordinal", ("text",), "label", (1, 2, 3, 4, 5))


def labelled(folder, labels):
    path = folder / "rows.csv"
    path.write_text("text,label\n" + "".join(f"row {at},{label}\n" for at, label in enumerate(labels * 4)))
    return str(path)


def test_numbers_are_ordered_by_value(tmp_path):
    report = command("inspect", labelled(tmp_path, [10, -2, 9, 2]), "--kind", "ordinal")
    assert "ordinal (in the order -2, 2, 9, 10)" in report


@pytest.mark.parametrize("labels", [["low", "medium", "high"], ["2 days", "1 week"], [1, 2, 10, "unsure"]])
def test_words_are_refused(tmp_path, train, labels):
    with pytest.raises(SlothError, match="its place in the order is unknown"):
        train("dataset=file", f"dataset.train={labelled(tmp_path, labels)}", "dataset.kind=ordinal")


def test_a_far_mistake_costs_more_than_a_near_one():
    task = make_task(STARS)
    losses = [task.loss(3 * outputs[None], task.targets([1])).item() for outputs in torch.eye(5)]
    assert np.diff(losses).min() > 0.1


def test_class_weights_scale_the_whole_loss():
    task, outputs, targets = make_task(STARS), torch.eye(5)[:1], torch.tensor([4])
    plain = task.loss(outputs, targets)
    task.balance([1, 1, 1, 5])
    assert task.loss(outputs, targets).item() == pytest.approx(2 * plain.item())


def test_oversampling_shifts_the_odds_of_the_whole_loss():
    task, outputs, targets = make_task(STARS), torch.eye(5), torch.arange(5)
    task.oversample([1] * 8 + [2, 3, 4, 5])
    expected = make_task(STARS).loss(outputs + task.repeats.log(), targets)
    torch.testing.assert_close(task.loss(outputs, targets), expected)


def test_kappa_counts_the_classes_that_the_rows_lack():
    random = np.random.default_rng(0)
    (truth, choices), weights = random.choice([0, 1, 4], (2, 50)), random.integers(0, 3, 50)
    expected = cohen_kappa_score(truth, choices, labels=range(5), weights="quadratic", sample_weight=weights)
    assert quadratic_kappa(truth, choices, weights) == pytest.approx(expected)
    assert math.isnan(quadratic_kappa(np.full(3, 4), np.full(3, 4)))


def test_a_run_is_scored_by_quadratic_kappa(train, tmp_path):
    file, text = tmp_path / "rows.csv", (SAMPLE_DIR / "sentiment-train.csv").read_text(encoding="utf-8")
    for place, word in enumerate(("negative", "neutral", "positive")):
        text = text.replace(f",{word}\n", f",{place}\n")
    file.write_text(text, encoding="utf-8")
    keys = ("dataset=file", f"dataset.train={file}", f"dataset.dev={file}", "dataset.kind=ordinal")
    run = train(*keys, "optim.lr=5e-3", "trainer.max_steps=24", "trainer.check_val_every_n_epoch=8")
    scores, dev = metrics(run)["dev"]["file"], rows(run / "predictions" / "file-dev.csv")
    truth, choices = ([int(row[column]) for row in dev] for column in ("label", "prediction"))
    expected = cohen_kappa_score(truth, choices, labels=range(3), weights="quadratic")
    assert scores["metric"] == "quadratic_kappa"
    assert scores["quadratic_kappa"] == pytest.approx(expected) and expected > 0
