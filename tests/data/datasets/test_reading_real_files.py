"""The public data sets read with the right row counts and no column named by hand."""

import os
from pathlib import Path

import pytest
from helpers import absent, load_user_dataset

from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.health import Lengths, check_health
from sloth.data.splits.dev_set import with_dev
from sloth.data.tables import DETECT
from sloth.errors import SlothError

ONE, PAIR, QUESTIONS = ["sentence"], ["sentence1", "sentence2"], ["question1", "question2"]


def real(name):
    if "SLOTH_DATA_DIR" not in os.environ:
        absent("SLOTH_DATA_DIR is not set")
    if not (path := Path(os.environ["SLOTH_DATA_DIR"], name)).is_file():
        absent(f"{name} is not in SLOTH_DATA_DIR")
    return path


@pytest.mark.parametrize(
    ("name", "text", "label", "kind"),
    [
        ("sst/ids-sst-train.csv", ONE, "sentiment", "multiclass"),
        ("sst/ids-sst-dev.csv", ONE, "sentiment", "multiclass"),
        ("sst/ids-sst-test-student.csv", ONE, None, None),
        ("cfimdb/ids-cfimdb-train.csv", ONE, "sentiment", "binary"),
        ("cfimdb/ids-cfimdb-dev.csv", ONE, "sentiment", "binary"),
        ("cfimdb/ids-cfimdb-test-student.csv", ONE, None, None),
        ("sts/sts-train.csv", PAIR, "similarity", "regression"),
        ("sts/sts-dev.csv", PAIR, "similarity", "regression"),
        ("sts/sts-test-student.csv", PAIR, None, None),
        ("quora/quora-train.csv", PAIR, "is_duplicate", "binary"),
        ("quora/quora-dev.csv", PAIR, "is_duplicate", "binary"),
        ("formats/glue-stsb-excerpt.tsv", PAIR, "score", "regression"),
        ("formats/glue-qqp-dev.tsv", QUESTIONS, "is_duplicate", "binary"),
        ("formats/glue-qqp-test.tsv", QUESTIONS, None, None),
    ],
)
def test_every_line_is_a_row(name, text, label, kind):
    loaded = ExampleTable.infer(path := real(name), None, None, DETECT)
    assert len(loaded.rows) == len(path.read_bytes().splitlines()) - 1
    assert loaded.text_names == text
    task = None if loaded.label is None else loaded.infer_task()
    assert (task and task.label_column, task and task.kind) == (label, kind)


@pytest.mark.parametrize(("name", "rows"), [("train", 4500), ("trial", 500), ("test_annotated", 4927)])
def test_sick_asks_which_label(name, rows):
    path = real(f"sick/SICK_{name}.txt")
    with pytest.raises(SlothError, match="relatedness_score, entailment_judgment"):
        load_user_dataset(path)
    for label, kind in [("relatedness_score", "regression"), ("entailment_judgment", "multiclass")]:
        data = with_dev(load_user_dataset(path, label=label))
        assert (data.task.text_columns, data.task.kind) == (("sentence_A", "sentence_B"), kind)
        assert len(data.train) + len(data.dev) == rows


def test_18_sts_dev_pairs_are_in_train():
    data = load_user_dataset(real("sts/sts-train.csv"), real("sts/sts-dev.csv"))
    health = check_health(data.train, data.dev, data.task, Lengths("words", 0, 0, 0, None, None))
    assert (health.rows, health.dev_rows, len(health.overlap)) == (6040, 863, 18)
