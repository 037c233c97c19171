"""Headers, nesting, metadata, lists of labels and row filters, as exports of other tools have them."""

import json
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
import xlsxwriter
from scipy.sparse import csr_matrix

from sloth.config.composing import compose_settings
from sloth.config.keywords import as_overrides
from sloth.config.legacy.plans import BALANCED_DRAWS
from sloth.data.datasets.arrays import are_labels, with_labels
from sloth.data.datasets.from_settings import read_datasets
from sloth.data.datasets.from_tables import load_user_datasets, read_examples
from sloth.data.tables import ReadOptions, open_table
from sloth.data.tables.extending import check_can_extend
from sloth.data.tables.filtering import parse_conditions
from sloth.errors import SlothError

CLASSES = ["fruit", "herb", "nut"]
LABELS = CLASSES * 4
TEXTS = [f"this is what crate {word} held" for word in "abcdefghijkl"]
ROWS = list(zip(TEXTS, LABELS, strict=True))


@pytest.fixture
def write(tmp_path):
    def write_lines(lines, name="data.csv"):
        path = tmp_path / name
        path.write_text("".join(f"{line}\n" for line in lines))
        return path

    return write_lines


def read(source, **arguments):
    (dataset,) = load_user_datasets(source, **arguments)
    return dataset


def pairs(dataset):
    return [(texts[0], label) for texts, label in zip(dataset.train.texts, dataset.train.labels, strict=True)]


def label_sets(examples):
    return [sorted(label) for label in examples.labels]


def labelled(labels, column="label"):
    return [{"text": text, column: label} for text, label in zip(TEXTS, labels, strict=False)]


def survey(*header):
    return [
        *header,
        *(f"{row},2024-05-{row + 1:02},{text},{label}" for row, (text, label) in enumerate(ROWS)),
    ]


@pytest.mark.parametrize(
    "header",
    [
        ["No,Date,What was in it?,Which shelf is it for?"],
        ["id,date,text,label", ",,Free text,Choice"],
        ["id,date,text,label", "Number,Day sent,What was in it?,Shelf", ",".join(['{"id":1}'] * 4)],
    ],
)
def test_a_header_may_be_questions_or_several_rows(write, header):
    assert pairs(read(write(survey(*header)), label="4")) == ROWS


@pytest.mark.parametrize("first_row", [",,a crate with no id,fruit", "N/A,N/A,a crate with no id,berry"])
def test_an_odd_first_row_is_still_data(write, first_row):
    assert len(read(write(survey("id,date,text,label", first_row))).train) == len(ROWS) + 1


def test_a_run_of_an_earlier_release_reads_the_rows_that_it_began_with(write):
    path = write(survey("id,date,text,label", ",,Free text,Choice"))
    settings = compose_settings(["dataset=file", f"dataset.train={path}"]).dataset
    (earlier,) = read_datasets(settings, {}, True, BALANCED_DRAWS)
    (today,) = read_datasets(settings, {}, True)
    assert pairs(earlier) == [("Free text", "Choice"), *ROWS]
    assert pairs(today) == ROWS


def test_a_short_header_is_accepted_only_above_row_names(write):
    assert pairs(read(write(["text,label", *(f"{n},{t},{c}" for n, (t, c) in enumerate(ROWS))]))) == ROWS
    with pytest.raises(SlothError, match="3 cells"):
        read(write(["text,label", *(f"{text}, they say,{label}" for text, label in ROWS)]))


def test_backslashes_escape_quotes_only_where_standard_quoting_fails(write):
    escaped = open_table(write(["text,label", r'"a \"big\" one, in C:\crates",nut', "small,herb"]))
    assert next(escaped.rows()) == ['a "big" one, in C:\\crates', "nut"]
    standard = open_table(write(["text,label", '"look, in C:\\",nut', "small,herb"]))
    assert next(standard.rows()) == ["look, in C:\\", "nut"]


def test_a_merged_cell_labels_all_of_its_rows_and_no_others(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "data.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column(2, 1, ["text", *TEXTS[:6]])
        sheet.write(2, 2, "label")
        sheet.merge_range(3, 2, 5, 2, "fruit")
        sheet.merge_range(7, 2, 8, 2, "nut")
    assert read(tmp_path / "data.xlsx").train.labels == ["fruit"] * 3 + ["nut"] * 2


def test_a_path_goes_through_lists_and_the_error_suggests_it():
    rows = labelled([[{"id": 1, "name": "nut"}, {"id": 2, "name": label}] for label in LABELS], "labels")
    with pytest.raises(SlothError, match=r"--label labels\.name"):
        read(rows)
    dataset = read(rows, dev=rows[:2], label="labels.name")
    expected = [["fruit", "nut"], ["herb", "nut"]]
    assert label_sets(dataset.dev) == expected
    assert label_sets(read_examples(rows[:2], dataset.task, labelled=True)) == expected
    assert label_sets(read_examples(rows[:2], dataset.task, labelled=True, label="labels.name")) == expected


def test_one_of_several_lists_is_found_or_named(write):
    document = {"classes": [{"name": name} for name in CLASSES], "examples": labelled(LABELS)}
    assert pairs(read(write([json.dumps(document)], "data.json"))) == ROWS
    path = write([json.dumps(document | {"extra": labelled(LABELS[:3])})], "data.json")
    with pytest.raises(SlothError, match="--sheet"):
        read(path)
    assert pairs(read(path, options=ReadOptions(sheet="extra"))) == ROWS[:3]


@pytest.mark.parametrize(
    ("role", "content", "user"), [("role", "content", "user"), ("from", "value", "human")]
)
def test_a_chat_gives_the_message_and_its_answer(role, content, user):
    turns = [
        [("system", "Sort it onto a shelf."), (user, text), ("assistant", label)] for text, label in ROWS
    ]
    rows = [{"messages": [{role: who, content: said} for who, said in chat]} for chat in turns]
    dataset = read(rows)
    assert pairs(dataset) == ROWS
    assert read_examples(rows, dataset.task, labelled=True).labels == LABELS


def test_a_marker_of_the_split_is_not_the_label():
    uses = ["training", "training", "training", "test"] * 3
    rows = [
        {"text": text, "annotation": {"name": label}, "resourceLabels": {"use": use}}
        for (text, label), use in zip(ROWS, uses, strict=True)
    ]
    assert read(rows).task.classes == tuple(CLASSES)


@pytest.mark.parametrize("form", ["parquet", "arrow", "dataset", "folder"])
def test_class_names_and_hidden_labels_come_from_the_metadata(tmp_path, form):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=CLASSES))
    source = datasets.Dataset.from_dict({"text": TEXTS, "label": [0, 1, 2] * 3 + [-1] * 3}, features)
    if form == "parquet":
        pyarrow.parquet.write_table(source.data.table, tmp_path / "data.parquet")
        source = tmp_path / "data.parquet"
    elif form == "arrow":
        source = source.data.table
    elif form == "folder":
        source.save_to_disk(tmp_path / "saved")
        source = tmp_path / "saved"
    assert pairs(read(source)) == ROWS[:9]

    knows_numbers = read(labelled([0, 1, 2] * 4)).task
    assert read_examples(source, knows_numbers, labelled=True).labels == [0, 1, 2] * 3
    assert read(source, kind="regression").train.labels == [0, 1, 2] * 3


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["fruit nut", "fruit", "nut"], [["fruit", "nut"], ["fruit"], ["nut"]]),
        (
            ["Nut (raw, dry), Herb", "Herb", "Nut (raw, dry)"],
            [["Herb", "Nut (raw, dry)"], ["Herb"], ["Nut (raw, dry)"]],
        ),
        (["dried fruit", "fruit", "pine nut"], [["dried fruit"], ["fruit"], ["pine nut"]]),
    ],
)
def test_labels_are_split_at_spaces_but_not_inside_brackets_or_names(cells, expected):
    assert label_sets(read(labelled(cells), kind="multilabel").train) == expected


def test_a_row_for_each_tag_is_merged():
    rows = [*labelled(CLASSES, "tag"), {"text": TEXTS[0], "tag": "nut"}]
    assert label_sets(read(rows, kind="multilabel").train) == [["fruit", "nut"], ["herb"], ["nut"]]


def test_missing_applies_to_columns_of_flags(write):
    flags = ["1,0,1", "-1,-1,-1", "0,1,0", "0,0,0", "1,-1,0"]
    path = write(["text,fruit,herb,nut", *(f"{text},{row}" for text, row in zip(TEXTS, flags, strict=False))])
    dataset = read(path, options=ReadOptions(missing=["-1"]))
    assert label_sets(dataset.train) == [["fruit", "nut"], ["herb"], []]
    assert len(read_examples(path, dataset.task, labelled=True)) == 3


def test_unlabelled_is_no_class():
    assert pairs(read(labelled([*CLASSES, "unsup", "unsup"]))) == ROWS[:3]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([[0.1, 0.9], [0.7, 0.3], [0.0, 0.0]], [1, 0]),
        ([[3, 0, 0], [0, 0, 3], [0, 2, 1]], [0, 2, 1]),
        ([["nut", "herb", "nut"], ["herb", "herb"], []], ["nut", "herb"]),
    ],
)
def test_probabilities_and_votes_give_their_leading_class(cells, expected):
    assert read(labelled(cells)).train.labels == expected


def test_unclear_lists_of_numbers_are_asked_about():
    with pytest.raises(SlothError, match="add up to 1"):
        read(labelled([[0.9, 0.8], [0.1, 0.3]]))
    votes = labelled([[2, 2, 0], [1, 1, 1], [0, 3, 3]])
    with pytest.raises(SlothError, match="--kind multiclass"):
        read(votes)
    assert read(votes, kind="multiclass").train.labels == [2, 1, 3]


@pytest.fixture
def reviewed(write):
    lines = ["worker,Review Status,seconds,text,label"]
    for row, (text, label) in enumerate(ROWS * 4):
        lines.append(f"w1,Approved,{20 + 10 * CLASSES.index(label)},{text} {row},{label}")
        lines.append(f"w2,Rejected,2,{text} {row} again,nut")
    return write(lines)


def test_rejected_work_is_asked_about(reviewed):
    with pytest.raises(SlothError, match=r"Rejected.*\+dataset\.where\.Review_Status=Approved"):
        read(reviewed)


@pytest.mark.parametrize(
    ("overrides", "nuts"),
    [
        (["+dataset.where.Review_Status=Approved"], 16),
        (["dataset.where.Review Status=approved"], 16),
        (['+dataset.where.Review_Status=["Approved","Rejected"]'], 64),
        (as_overrides({"dataset.where": {"Review Status": "Approved", "seconds": [20, 30, 40]}}), 16),
    ],
)
def test_where_selects_rows_in_training(reviewed, write, overrides, nuts):
    dev = write(["text,label", "another crate,nut"], "dev.csv")
    settings = compose_settings(
        ["dataset=file", f"dataset.train={reviewed}", f"dataset.dev={dev}", *overrides]
    )
    (dataset,) = read_datasets(settings.dataset, {}, True)
    assert Counter(dataset.train.labels) == {"fruit": 16, "herb": 16, "nut": nuts}
    assert dataset.task.text_columns == ("text",)
    assert dataset.task.fields == ()
    assert len(dataset.dev) == 1


def test_where_refuses_mistakes_and_overwriting_the_file(reviewed):
    with pytest.raises(SlothError, match="COLUMN=VALUE"):
        parse_conditions(["worker!=w2"])
    with pytest.raises(SlothError, match="no column 'wroker'"):
        open_table(reviewed, ReadOptions(where={"wroker": "w1"}))
    with pytest.raises(SlothError, match="'w1', 'w2'"):
        open_table(reviewed, ReadOptions(where={"worker": "w3"}))
    table = open_table(reviewed, ReadOptions(where=parse_conditions(["worker=w1"])))
    with pytest.raises(SlothError):
        check_can_extend(table, str(reviewed), reviewed)


def test_rows_that_where_leaves_out_need_not_have_the_models_keys():
    task = read(labelled(LABELS)).task
    rows = [{"type": "event"}, {"type": "note", "text": "a crate"}]
    selected = read_examples(rows, task, labelled=False, options=ReadOptions(where={"type": "note"}))
    assert list(selected.texts) == [("a crate",)]


def test_y_may_be_a_sparse_matrix():
    y = csr_matrix(np.array([[1, 0, 1], [0, 1, 0], [0, 0, 0]]))
    assert are_labels(y, TEXTS[:3])
    assert label_sets(read(with_labels(TEXTS[:3], y, {})).train) == [[0, 2], [1], []]
