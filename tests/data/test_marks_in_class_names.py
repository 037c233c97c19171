"""A label in a list is one class, whatever marks it holds, from the file to the report."""

import json

import pytest
from helpers import command, load_user_dataset, metrics, rows

import sloth
from sloth.data.datasets.from_tables import read_examples
from sloth.data.tables import write_table
from sloth.reports.runs.predictions import read_predictions

SETS = [["a|b"], ["a", "b"], ["a"], ["a|b", "b"], ["b"], ["c;d", "e,f"]] * 4
CLASSES = ("a", "a|b", "b", "c;d", "e,f")


def save(path, sets):
    write_table(path, ["text", "label"], [[f"This is ticket {row}.", own] for row, own in enumerate(sets)])
    return path


@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".parquet", ".csv"])
def test_a_list_is_not_cut(tmp_path, suffix):
    path = save(tmp_path / f"tickets{suffix}", SETS)
    dataset = load_user_dataset(path, path)
    assert dataset.task.classes == CLASSES
    assert dataset.train.labels == dataset.dev.labels == list(map(tuple, SETS))


def test_lists_of_one_label_stay_one_class_to_a_row():
    labels = ["a|b", "a", "b"] * 3
    table = [{"text": f"This is ticket {row}.", "label": [own]} for row, own in enumerate(labels)]
    dataset = load_user_dataset(table, table)
    assert (dataset.task.kind, dataset.train.labels) == ("multiclass", labels)


def test_a_class_keeps_its_mark_from_training_to_the_report(tmp_path, train):
    path = save(tmp_path / "tickets.jsonl", SETS)
    run = train("dataset=file", f"dataset.train={path}", f"dataset.dev={path}")
    scores = metrics(run)
    found = read_predictions(
        run / "predictions" / "file-dev.csv", scores["tasks"]["file"], scores["dev"]["file"]
    )
    for name, marks in zip(found.ids, found.labels, strict=True):
        assert [each for each, mark in zip(CLASSES, marks, strict=True) if mark] == SETS[int(name) - 1]

    model = sloth.load(run)
    command("predict", run, path, "-o", out := tmp_path / "out.csv")
    predicted = model.predict([row["text"] for row in rows(out)])
    assert [json.loads(row["prediction"]) for row in rows(out)] == predicted
    task = load_user_dataset(path, path).task
    assert read_examples(out, task, labelled=True, label="prediction").labels == list(map(tuple, predicted))

    assert list(json.loads(command("evaluate", run, out, "--json"))["per_class"]) == list(CLASSES)
    command("evaluate", run, path, "-o", tmp_path / "again")
    assert "macro" in command("compare", run, tmp_path / "again").lower()
    command("report", run, "-o", tmp_path / "report.html")
    assert "a|b" in (tmp_path / "report.html").read_text()
