"""Columns, labels and the kind of task are worked out, or asked about."""

import pytest
from helpers import load_user_dataset

from sloth.data.columns.roles import find_text_columns
from sloth.data.datasets.from_tables import read_examples
from sloth.data.tables import ReadOptions, open_table, write_table
from sloth.errors import SlothError
from sloth.files import checksum
from sloth.runtime.task_spec import TaskSpec

PAIRS = TaskSpec("quora", "binary", ("sentence1", "sentence2"), "is_duplicate", (0, 1))
CELLS = {
    "a": lambda row: f"How do I reset password number {row} on this site?",
    "b": lambda row: f"I cannot get into account {row} any more.",
    "cjk": lambda row: f"这部电影真的非常好看第{row}次",
    "word": lambda row: "abcdefghijklmnopqrstuvwxyz"[row % 26] + "xyz"[row // 26] + "ness",
    "index": lambda row: row,
    "code": lambda row: f"T-{row * 7}",
    "date": lambda row: f"2024-01-{row % 28 + 1:02} 10:00",
    "name": lambda row: f"Ann Lee{'e' * row}",
    "bit": lambda row: row % 2,
    "mood": lambda row: ["happy", "not happy"][row % 2],
}


@pytest.fixture
def save(tmp_path):
    def save(columns, name="train.csv", header=True):
        rows = [[CELLS[kind](row) for kind in columns.values()] for row in range(40)]
        write_table(tmp_path / name, list(columns) if header else rows.pop(), rows)
        return tmp_path / name

    return save


def labelled(labels, name="label", count=60):
    return [{"text": f"This is review {row}", name: labels[row % len(labels)]} for row in range(count)]


@pytest.mark.parametrize(
    ("columns", "text", "label"),
    [
        ({"": "index", "old": "a", "new": "b", "same": "bit"}, ("old", "new"), "same"),
        ({"Label": "bit", "Sentence 2": "b", "Sentence 1": "a"}, ("Sentence 1", "Sentence 2"), "Label"),
        ({"hypothesis": "b", "premise": "a", "gold": "mood"}, ("premise", "hypothesis"), "gold"),
        ({"sentence": "a", "paraphrase": "b", "label": "bit"}, ("sentence", "paraphrase"), "label"),
        ({"ticket": "code", "opened": "date", "by": "name", "what": "a", "ok": "bit"}, ("what",), "ok"),
        ({"text": "a", "label": "bit", "label_text": "mood"}, ("text",), "label"),
        ({"评论": "cjk", "标签": "bit"}, ("评论",), "标签"),
        ({"term": "word", "feeling": "mood"}, ("term",), "feeling"),
        ({"col1": "a", "col2": "mood"}, ("col1",), "col2"),
    ],
)
def test_columns_are_inferred_and_printed(save, capsys, columns, text, label):
    task = load_user_dataset(save(columns)).task
    assert (task.text_columns, task.label_column) == (text, label)
    assert f"text: {' and '.join(text)}; label: {label}; kind: binary" in capsys.readouterr().err


def test_files_with_no_header(save):
    columns = {"a": "a", "b": "mood"}
    data = load_user_dataset(save(columns, header=False), save(columns, "dev.csv", header=False))
    assert (data.task.text_columns, len(data.train), len(data.dev)) == (("column1",), 40, 40)
    # Here column1 is the index.
    assert find_text_columns(open_table(save({"": "index", "what": "a"})), data.task) == [1]


def test_doubtful_columns_are_asked_about(save):
    path = save({"one": "a", "two": "b", "three": "a", "urgent": "bit", "mood": "mood"})
    with pytest.raises(SlothError, match=r"dataset\.text=\[A,B\]"):
        load_user_dataset(path)
    with pytest.raises(SlothError, match=r"urgent, mood\. .*dataset\.label="):
        load_user_dataset(path, text=["one", "two"])
    with pytest.raises(SlothError, match="Did you mean urgent"):
        load_user_dataset(path, label="urgnet")
    task = load_user_dataset(path, text=["THREE", "1"], label="Mood").task
    assert (task.text_columns, task.label_column) == (("three", "one"), "mood")


def test_a_pair_task_does_not_take_a_category_for_its_second_text(save):
    with pytest.raises(SlothError, match="a pair of texts"):
        find_text_columns(open_table(save({"text": "a", "mood": "mood"})), PAIRS)


@pytest.mark.parametrize(
    ("labels", "name", "kind", "classes"),
    [
        (["1.0", "0.0"], "label", "binary", (0, 1)),
        (["TRUE", "false"], "label", "binary", (False, True)),
        ([True, False], "label", "binary", (False, True)),
        (["Yes", "No", "yes ", "Yes"], "label", "binary", ("No", "Yes")),
        (["duplicate", "not duplicate"], "label", "binary", ("not duplicate", "duplicate")),
        (["relevant", "irrelevant"], "label", "binary", ("irrelevant", "relevant")),
        (["safe", "unsafe"], "label", "binary", ("unsafe", "safe")),
        (["ja", "nein"], "label", "binary", ("nein", "ja")),
        ([1, -1], "label", "binary", (-1, 1)),
        (["none", "NA", "some"], "label", "multiclass", ("NA", "none", "some")),
        (["007", "010", "020"], "label", "multiclass", ("007", "010", "020")),
        ([1, 2, 3, 4, 5, "n/a"], "stars", "multiclass", (1, 2, 3, 4, 5)),
        (list(range(12)), "intent", "multiclass", tuple(range(12))),
        ([0, 1, 2, 3], "similarity", "regression", ()),
        (list(range(0, 100, 5)), "quality", "regression", ()),
    ],
)
def test_labels_keep_their_form(labels, name, kind, classes):
    data = load_user_dataset(labelled(labels, name))
    assert data.task.kind == kind
    assert repr(data.task.classes) == repr(classes)
    assert not classes or set(data.train.labels) == set(classes)


@pytest.mark.parametrize(
    ("labels", "decimal", "scale"),
    [
        (["0,5", "3,800", "2"], None, (0.5, 3.8)),
        (["0.5", "3.800", "2"], None, (0.5, 3.8)),
        (["−1.5", "1,200.5", "2"], None, (-1.5, 1200.5)),
        (["1.200,5", "0,5", "2"], None, (0.5, 1200.5)),
        (["1,250", "3,800", "2"], "comma", (1.25, 3.8)),
        (["1,250", "3,800", "2"], "point", (2, 3800)),
        (["10%", "55 %", "90%"], None, (10, 90)),
    ],
)
def test_scores_on_any_scale(labels, decimal, scale):
    task = load_user_dataset(labelled(labels, "score"), options=ReadOptions(decimal=decimal)).task
    assert (task.kind, task.low, task.high) == ("regression", *scale)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["1,250", "3,800", "2"], r"row 1: score '1,250'.*dataset\.decimal=comma"),
        (["1,5", "1,200.5", "3"], "row 1: score '1,5' is no number"),
        (["1,5", "2.500", "3"], "row 2: score '2.500' has a mark"),
        (["1.5", "2.5", "#DIV/0!"], "row 3: score '#DIV/0!' is not a number"),
        (["1"], "nothing to learn"),
    ],
)
def test_doubtful_labels_are_refused(labels, message):
    with pytest.raises(SlothError, match=message):
        load_user_dataset(labelled(labels, "score"))


def test_the_kind_can_be_overridden():
    assert load_user_dataset(labelled([1, 2, 3]), kind="regression").task.kind == "regression"
    with pytest.raises(SlothError, match="two classes"):
        load_user_dataset(labelled([1, 2, 3]), kind="binary")


def test_a_total_does_not_stretch_the_scale(capsys):
    rows = [*labelled([0.5, 1.5, 2.5], "score"), {"text": "Total", "score": 90}]
    assert load_user_dataset(rows).task.high == 2.5
    assert "looks like a total" in capsys.readouterr().err


def test_a_known_task(capsys):
    rows = [
        {"Is Duplicate": label, "SENTENCE2": " b ", "sentence_1": "a", "index": number, "id": name}
        for number, (name, label) in enumerate([("x", "0.0"), ("y", ""), ("z", "true")])
    ]
    examples = read_examples(rows, PAIRS, labelled=True)
    assert (examples.ids, examples.texts, examples.labels) == (["x", "z"], [("a", "b")] * 2, [0, 1])
    assert "skipped 1 row with no label, starting with row 2" in capsys.readouterr().err
    assert read_examples(rows * 2, PAIRS, labelled=False).ids == ["1", "2", "3", "4", "5", "6"]
    swapped = read_examples(rows, PAIRS, labelled=False, text=["sentence2", "sentence1"])
    assert swapped.texts[0] == ("b", "a")
    rows[2]["Is Duplicate"] = "2"
    with pytest.raises(SlothError, match="row 3: Is Duplicate '2' is not a class"):
        read_examples(rows, PAIRS, labelled=True)


def test_dev_and_test_files(save):
    train = save({"review": "a", "liked": "bit"})
    dev = save({"Liked": "bit", "Review": "b"}, "dev.xlsx")
    test = save({"id": "code", "body": "b"}, "test.jsonl")
    data = load_user_dataset(train, dev, test)
    assert (data.name, len(data.train), data.dev.labels[:2], data.test.labels) == ("file", 40, [0, 1], None)
    assert data.test.ids[1] == "T-7"
    assert data.files == {path.name: checksum(path) for path in (train, dev, test)}
