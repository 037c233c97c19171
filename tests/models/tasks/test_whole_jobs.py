"""Uneven classes and several labels, from a file to scores, comparisons and reports."""

import json
import random

import numpy as np
import pytest
from helpers import command, metrics, rows
from sklearn.metrics import f1_score

import sloth
from sloth.data.tables import write_table
from sloth.errors import SlothError
from sloth.reports.runs.reading import Run

TOPICS = ["film", "food", "train"]
LEARN = (
    "dataset=file",
    "dataset.limit=null",
    "optim.lr=3e-3",
    "trainer.max_steps=40",
    "dataset.dev_fraction=0.3",
)


def tickets(path, label, count=200):
    draw, table = random.Random(0), []
    for row in range(count):
        own = [topic for topic in TOPICS if draw.random() < 0.2]
        table.append(
            [" ".join([*own, *draw.choices(["the", "a", "very", "good"], k=4), str(row)]), label(own)]
        )
    write_table(path, ["text", "label"], table)
    return path


@pytest.fixture(scope="module")
def rare(tmp_path_factory):
    return tickets(tmp_path_factory.mktemp("rare") / "rare.csv", lambda own: int("film" in own))


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    return tickets(tmp_path_factory.mktemp("tagged") / "tagged.jsonl", list)


@pytest.fixture(scope="module")
def taggers(train, tagged):
    return [
        train(*LEARN, f"dataset.train={tagged}", f"reg={reg}", "trainer.max_steps=150")
        for reg in ("none", "rdrop")
    ]


def test_uneven_classes_are_selected_and_scored_by_f1(train, rare, capsys):
    run = train(*LEARN, f"dataset.train={rare}")
    said, found = capsys.readouterr().err, metrics(run)
    assert "uneven, so the metric is f1" in said and "file f1 " in said and "Warning" not in said
    dev = rows(run / "predictions" / "file-dev.csv")
    recomputed = f1_score([row["label"] for row in dev], [row["prediction"] for row in dev], pos_label="1")
    assert found["overall"] == found["dev"]["file"]["f1"] == pytest.approx(recomputed) and recomputed > 0.8
    best = max(value for _, value in Run.read(run).history["dev/file/f1"])
    assert best == pytest.approx(recomputed, abs=1e-6)


def test_a_model_that_only_says_no_is_called_out(train, rare, capsys):
    train(*LEARN, f"dataset.train={rare}", "metric=accuracy", "optim.lr=1e-9", "trainer.max_steps=1")
    assert "is no better than always giving the same answer" in capsys.readouterr().err


def test_the_metric_drives_the_comparison(train, rare):
    keys = (*LEARN, f"dataset.train={rare}", "metric=average_precision")
    runs = [train(*keys, f"trainer.max_steps={steps}") for steps in (1, 40)]
    (table,) = json.loads(command("compare", *runs, "--json"))["tables"]
    assert table["metric"] == "average_precision"
    scores = [metrics(run)["dev"]["file"]["average_precision"] for run in runs]
    assert [each["mean"] for each in table["settings"]] == pytest.approx(scores[::-1], abs=1e-5)
    assert all(each["verdict"] != "not tested" for each in table["settings"])


def test_a_metric_goes_to_the_tasks_that_have_it(train):
    assert {task: own["metric"] for task, own in metrics(train("metric=spearman"))["dev"].items()} == {
        "sentiment": "accuracy",
        "paraphrase": "accuracy",
        "similarity": "spearman",
    }
    with pytest.raises(SlothError, match="Did you mean macro_f1"):
        train("metric=macrof1")


def test_several_labels_come_back_as_lists_at_their_own_thresholds(taggers, tagged, tmp_path):
    model, texts = sloth.load(taggers[0]), ["film food the a very good 1", "the a very good 2"]
    assert model.predict(texts) == [["film", "food"], []]
    scores = model.evaluate(tagged)
    thresholds = [scores["per_class"][topic]["threshold"] for topic in TOPICS]
    assert (model.predict_proba(texts) > thresholds).tolist() == [[True, True, False], [False] * 3]
    assert scores["metric"] == "macro_f1" and min(scores["macro_f1"], scores["micro_f1"]) > 0.9
    command("predict", taggers[0], tagged, "-o", tmp_path / "out.csv")
    assert "film|food" in {row["prediction"] for row in rows(tmp_path / "out.csv")}


def test_several_labels_in_an_ensemble_a_comparison_and_a_report(taggers, tagged, tmp_path):
    texts = ["film the good 3", "train food a very 4"]
    alone = [sloth.load(run).predict_proba(texts) for run in taggers]
    np.testing.assert_allclose(sloth.load(taggers).predict_proba(texts), np.mean(alone, axis=0))
    assert (
        json.loads(command("evaluate", *taggers, tagged, "--json", "-o", tmp_path / "both"))["macro_f1"] > 0.9
    )
    (table,) = json.loads(command("compare", *taggers, "--json"))["tables"]
    assert table["metric"] == "macro_f1"
    command("report", *taggers, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("macro F1", "Each class", "Accuracy against coverage"))


def test_scores_cannot_decline(train):
    with pytest.raises(SlothError, match="needs a classifier"):
        sloth.load(train()).predict([("a", "b")], "similarity", min_confidence=0.5)
