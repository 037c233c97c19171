"""Soft labels and annotators' votes, in each form that a file may have them."""

import json
import random

import numpy as np
import pandas as pd
import pytest

from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.arrays import are_labels, with_labels
from sloth.data.datasets.earlier_models import EarlierModels
from sloth.data.datasets.from_tables import load_user_datasets, read_examples
from sloth.data.datasets.scored_files import read_labelled
from sloth.data.labels.agreement import annotator_agreement, krippendorff_alpha
from sloth.data.soft_label import SoftLabel
from sloth.data.tables import ReadOptions
from sloth.errors import SlothError

CLASSES = ("fruit", "herb", "nut")
COUNTS = [(3, 1, 0), (0, 4, 0), (1, 0, 3)] * 4
TEXTS = [f"this is what crate {word} held" for word in "abcdefghijkl"]


def read(source, **arguments):
    (dataset,) = load_user_datasets(source, fields="auto", **arguments)
    return dataset


def labelled(cells, name="label"):
    return [{"text": f"this is text number {row}", name: cell} for row, cell in enumerate(cells)]


def named(counts, scale=1):
    return {name: count * scale for name, count in zip(CLASSES, counts, strict=True)}


def votes_of(counts):
    return [name for name, count in named(counts).items() for _ in range(count)]


FORMS = {
    "dict of probabilities": lambda counts: [{"label": named(counts, 0.25)}],
    "printed dict of counts": lambda counts: [{"label": json.dumps(named(counts))}],
    "list of votes": lambda counts: [{"label": votes_of(counts)}],
    "columns of counts": lambda counts: [named(counts)],
    "columns of probabilities": lambda counts: [{f"p_{name}": p for name, p in named(counts, 0.25).items()}],
    "repeated rows": lambda counts: [{"label": vote} for vote in votes_of(counts)],
    "annotators' rows": lambda counts: [
        {"worker_id": f"w{index}", "label": vote} for index, vote in enumerate(votes_of(counts))
    ],
}


def rows_in(form):
    return [
        {"text": text, **cells}
        for text, counts in zip(TEXTS, COUNTS, strict=True)
        for cells in FORMS[form](counts)
    ]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_soft_labels_in_training_and_in_scoring(form):
    dataset = read(rows_in(form))
    expected = [{name: p for name, p in named(counts, 0.25).items() if p} for counts in COUNTS]
    assert dataset.task.classes == CLASSES and not dataset.task.fields
    for examples in (dataset.train, read_examples(rows_in(form), dataset.task, labelled=True)):
        assert examples.labels == list(CLASSES) * 4
        assert [label.probabilities for label in examples.soft_labels] == expected
        assert bool(examples.soft_labels[0].votes) == ("probabilities" not in form)


def test_columns_of_annotators_and_of_uneven_counts():
    raters = [
        {"text": text, "rater_1": 1, "rater_2": row % 2, "rater_3": 0} for row, text in enumerate(TEXTS)
    ]
    assert read(raters, label="rater_1,rater_2,rater_3").train.labels == [0, 1] * 6

    uneven = [{"text": TEXTS[row], **named(COUNTS[row], 1 + row % 2)} for row in range(12)]
    assert len(load_user_datasets(uneven, label=CLASSES)) == 3
    dataset = read(uneven, label=CLASSES, options=ReadOptions(votes="soft"))
    assert read_examples(uneven, dataset.task, labelled=True).labels == list(CLASSES) * 4
    with_totals = [row | {"count": sum(row[name] for name in CLASSES)} for row in uneven]
    assert read(with_totals).train == dataset.train


def test_arrays_and_frames_of_probabilities_are_labels():
    probabilities = np.array(COUNTS, dtype=np.float32) / 4
    for y, classes in ((probabilities, (0, 1, 2)), (pd.DataFrame(probabilities, columns=CLASSES), CLASSES)):
        assert are_labels(y, TEXTS)
        dataset = read(with_labels(TEXTS, y, {}), label="label")
        assert dataset.train.soft_labels[0].probabilities == {classes[0]: 0.75, classes[1]: 0.25}
    with pytest.raises(SlothError, match="which number is for which class"):
        read_examples(with_labels(TEXTS, probabilities, {}), dataset.task, labelled=True)


def test_binary_votes_are_asked_about_and_flags_are_not():
    draw = random.Random(0)
    votes = labelled([[int(draw.random() < 0.15) ^ row % 2 for _ in range(3)] for row in range(60)])
    with pytest.raises(SlothError, match=r"--kind binary.*--kind multilabel"):
        read(votes)
    assert read(votes, kind="binary").train.labels == [int(sum(row["label"]) > 1) for row in votes]
    assert read(votes, kind="multilabel").task.classes == (0, 1, 2)
    flags = labelled([[int(draw.random() < 0.4) for _ in range(3)] for _ in range(60)])
    assert read(flags).task.kind == "multilabel"


def test_ties_favour_no_class_and_a_class_that_never_wins_is_kept():
    dataset = read(labelled([["nut", "nut", "herb", "herb", "fruit"]] * 40))
    assert dataset.task.classes == CLASSES
    assert 10 < dataset.train.labels.count("nut") == 40 - dataset.train.labels.count("herb") < 30


def test_votes_are_matched_as_plain_labels_are():
    rows = labelled([["Nut", "nut", "herb", "-"], ["herb", "herb", "nut", "nut", "herb"], []])
    dataset = read(rows, kind="binary")
    assert [label.votes for label in dataset.train.soft_labels] == [
        {"nut": 2, "herb": 1},
        {"herb": 3, "nut": 2},
    ]

    renamed = labelled([["seed", "seed", "moss"], ["herb", "herb", "herb"]])
    table = ExampleTable.for_task(renamed, dataset.task, None, ReadOptions()).find_label(dataset.task)
    scored = read_labelled(table, dataset.task, {"nut": "seed"})
    assert scored.unknown is None
    assert scored.known.soft_labels[0].votes == {"nut": 2, "moss": 1}


def test_ratings_are_averaged_for_a_regression():
    assert read(labelled([[1, 1, 4], [5, 5, 5], [0, 0, 0]]), kind="regression").train.labels == [2, 5, 0]


def test_the_majority_alone_or_the_plain_rows_can_be_asked_for():
    first = read(rows_in("repeated rows"), options=ReadOptions(votes="majority")).train.soft_labels[0]
    assert first == SoftLabel({"fruit": 1.0}, {"fruit": 3, "herb": 1})
    assert len(read(rows_in("repeated rows"), options=ReadOptions(votes="none")).train) == 48


def test_plain_duplicates_stay_as_they_are():
    rows = labelled(CLASSES * 4)
    assert len(read(rows * 3).train) == 36
    assert len(read([*rows, rows[0] | {"label": "nut"}]).train) == 13


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([{"nut": 0.9, "herb": 0.8}, {"nut": 0.1, "herb": 0.2}], "add up to 1"),
        ([{"nut": -2.0, "herb": 3.0}, {"nut": 1.0, "herb": 0.0}], "row 1: .* negative"),
    ],
)
def test_unclear_cells_are_refused(cells, message):
    with pytest.raises(SlothError, match=message):
        read(labelled(cells))


def test_agreement_by_hand():
    votes = [{"a": 3}, {"a": 2, "b": 1}, {"b": 2}]
    # Of 8 votes, 5 are a. The second row disagrees by 2, and chance would by 2 * 5 * 3 / 7.
    alpha = 1 - 2 / (30 / 7)
    soft_labels = [SoftLabel.of(row, are_votes=True) for row in [*votes, {"b": 1}]]
    assert annotator_agreement(soft_labels, ["a", "a", "a", "b"]) == pytest.approx(
        {"rows": 3, "votes": 8, "alpha": alpha, "annotator": (2 + 1 / 3) / 3, "model": (1 + 2 / 3) / 3}
    )
    assert krippendorff_alpha([{"a": 3}]) is None
    assert annotator_agreement([SoftLabel({"a": 0.5, "b": 0.5})]) is None


def crowd_export(repeated_texts=120):
    """A row for each vote, where `seconds` describes the vote and `amount` the text."""
    rng = random.Random(0)
    rows = []
    for item in range(120):
        answer = rng.choice(CLASSES)
        amount = 10 * CLASSES.index(answer) + rng.randrange(18)
        text = f"the crate {rng.random()} came with something in it"
        for worker in rng.sample(range(8), 3 if item < repeated_texts else 1):
            vote = answer if rng.random() < 0.9 else rng.choice(CLASSES)
            work = {"worker_id": f"w{worker}", "answer": vote, "seconds": rng.randrange(5, 40)}
            rows.append({"item": item, "text": text, "amount": amount, **work})
    return rows


@pytest.mark.parametrize("repeated_texts", [120, 30])
def test_columns_that_describe_a_vote_do_not_keep_votes_apart(repeated_texts):
    dataset = read(crowd_export(repeated_texts), label="answer")
    assert dataset.task.fields == ("amount",)
    assert len(dataset.train) == 120


def test_the_label_of_a_crowd_export_is_not_its_bookkeeping():
    rows = [{name: cell for name, cell in row.items() if name != "amount"} for row in crowd_export()]
    assert read(rows).task.label_column == "answer"


def annotators_columns():
    return [
        {"text": text, **dict(zip(("alice", "bob", "carol", "dan"), votes_of(counts), strict=True))}
        for text, counts in zip(TEXTS, COUNTS, strict=True)
    ]


def test_an_update_reads_the_annotators_columns_of_the_earlier_model():
    first = read(annotators_columns(), label="alice,bob,carol,dan", options=ReadOptions(votes="soft"))
    update = read(annotators_columns(), earlier=EarlierModels([first.task]))
    assert update.is_update
    assert update.train.soft_labels == first.train.soft_labels


def test_an_update_finds_the_column_of_a_new_class():
    rows = rows_in("columns of counts")
    first = read([{"text": row["text"], "fruit": row["fruit"], "herb": 4 - row["fruit"]} for row in rows])
    assert read(rows, earlier=EarlierModels([first.task])).task.classes[-1] == "nut"


def test_any_classifier_is_scored_on_columns_of_annotators():
    task = read(labelled(CLASSES * 4)).task
    arguments = {"labelled": True, "label": "alice,bob,carol,dan"}
    with pytest.raises(SlothError, match="--votes soft"):
        read_examples(annotators_columns(), task, **arguments)
    rows = read_examples(annotators_columns(), task, options=ReadOptions(votes="soft"), **arguments)
    assert rows.labels == list(CLASSES) * 4


def test_a_model_is_scored_with_votes_read_as_in_training():
    rows = rows_in("annotators' rows")
    task = read(rows, options=ReadOptions(votes="none")).task
    assert len(read_examples(rows, task, labelled=True)) == len(rows)
