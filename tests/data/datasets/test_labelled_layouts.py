"""Random labelled tables are written in every layout, and give back the same rows and classes."""

import csv
import json
import tempfile
from functools import partial
from pathlib import Path

import pandas
import pytest
from helpers import load_user_dataset
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.from_tables import read_examples
from sloth.data.tables import DETECT, names_in, open_table, write_table
from sloth.errors import SlothError

WORDS = [
    "lamp",
    "works,",
    "café",
    "日本",
    "🙂",
    '"so"',
    "it's",
    "a;b",
    "x|y",
    "=1+1",
    "@you",
    "NA",
    "${seed}",
    "0,5",
]
CLASS_SETS = [
    ["bad", "good", "so-so", "größer"],
    ["1.1", "1.10", "1.2", "2.1"],
    ["01", "1", "001", "1a"],
    [0, 1, 2, 2**53 + 1],
    [-1, 1],
    ["APAC", "EU", "NA"],
]
sentences = st.lists(st.sampled_from(WORDS), min_size=1, max_size=5).map(" ".join)


@st.composite
def labelled_rows(draw):
    classes = draw(st.sampled_from(CLASS_SETS))
    labels = draw(st.permutations(classes * 2 + draw(st.lists(st.sampled_from(classes), max_size=4))))
    return [(f"{draw(sentences)} is in review {row}.", label) for row, label in enumerate(labels)]


def table(suffix, folder, rows):
    write_table(path := folder / f"table{suffix}", ["text", "label"], rows)
    return path


def saved(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def json_lines(shape, folder, rows):
    return saved(folder / "rows.jsonl", (json.dumps(shape(*row)) for row in rows))


def spreadsheet_csv(folder, rows):
    with (path := folder / "sheet.csv").open("w", encoding="utf-16", newline="") as file:
        csv.writer(file, delimiter=";").writerows([["Reviews of May"], ["Text", "Label"], *rows])
    return path


def padded_csv(folder, rows):
    quoted = (", ".join('"{}"'.format(str(cell).replace('"', '""')) for cell in row) for row in rows)
    return saved(folder / "padded.csv", ["text, label", *quoted])


def studio_task(text, *choices):
    results = [[{"type": "choices", "from_name": "topic", "value": {"choices": [each]}}] for each in choices]
    return {"data": {"text": text}, "annotations": [{"result": result} for result in results]}


def label_studio(folder, rows):
    return saved(folder / "tasks.json", [json.dumps([studio_task(text, str(label)) for text, label in rows])])


def fasttext(folder, rows):
    return saved(folder / "lines.txt", (f"__label__{label} {text}" for text, label in rows))


def class_folders(folder, rows):
    for number, (text, label) in enumerate(rows):
        (folder / str(label)).mkdir(exist_ok=True)
        saved(folder / str(label) / f"{number}.txt", [text])
    return folder


def one_hot(folder, rows):
    classes = list(dict.fromkeys(label for _, label in rows))
    flagged = ([text, *(int(label == each) for each in classes)] for text, label in rows)
    write_table(path := folder / "flags.csv", ["text", *(f"label_{each}" for each in classes)], flagged)
    return path


SUFFIXES = [".csv", ".tsv", ".csv.gz", ".json", ".jsonl", ".parquet", ".xlsx"]
LAYOUTS = {
    **{suffix: partial(table, suffix) for suffix in SUFFIXES},
    **{
        each.__name__: each
        for each in (spreadsheet_csv, padded_csv, label_studio, fasttext, class_folders, one_hot)
    },
    "doccano": partial(json_lines, lambda text, label: {"text": text, "label": [label], "Comments": []}),
    "nested": partial(json_lines, lambda text, label: {"data": {"text": text}, "meta": {"label": label}}),
    "dataframe": lambda _, rows: pandas.DataFrame(rows, columns=["text", "label"]),
    "dictionary": lambda _, rows: dict(zip(["text", "label"], zip(*rows, strict=True), strict=True)),
    "tuples": lambda _, rows: rows,
}


def read(source, text=None, kind=None):
    loaded = ExampleTable.infer(source, text, None, DETECT)
    task = loaded.infer_task(kind)
    return task, loaded.labelled(task)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(
    max_examples=20, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
@given(rows=labelled_rows())
def test_every_layout_gives_back_the_rows_and_classes(tmp_path, layout, rows):
    source = LAYOUTS[layout](Path(tempfile.mkdtemp(dir=tmp_path)), rows)
    task, examples = read(source, kind="multiclass")
    found = [(text, label) for (text,), label in zip(examples.texts, examples.labels, strict=True)]
    assert sorted(found) == sorted(rows) if layout == "class_folders" else found == rows
    assert set(task.classes) == {label for _, label in rows}
    assert read_examples(source, task, labelled=True) == examples


ROWS = [(f"This is review {row}.", ["bad", "good"][row % 2]) for row in range(8)]
LABELS = [label for _, label in ROWS]


def test_an_empty_list_is_no_label(tmp_path):
    rows = [(text, [label]) for text, label in ROWS] + [("Not read yet.", [])]
    assert (
        read(json_lines(lambda text, labels: {"text": text, "label": labels}, tmp_path, rows))[1].labels
        == LABELS
    )


def test_spans_are_no_labels():
    with pytest.raises(SlothError, match="holds objects or spans"):
        load_user_dataset([{"text": text, "label": [[0, 4, label]]} for text, label in ROWS])


def test_label_studio_takes_the_first_annotation_that_was_not_cancelled(capsys):
    tasks = [studio_task(*row) for row in ROWS]
    tasks += [
        studio_task("Disputed.", "good", "bad"),
        studio_task("Skipped.", "good", "bad"),
        studio_task("New."),
    ]
    tasks[-2]["annotations"][0]["was_cancelled"] = True
    assert read(tasks)[1].labels == [*LABELS, "good", "bad"]
    assert "1 task whose annotations disagree" in capsys.readouterr().err


def test_fasttext_scores_before_a_tab(tmp_path):
    task, examples = read(saved(tmp_path / "a.txt", (f"__label__{row / 4}\tA text." for row in range(4))))
    assert (task.kind, examples.texts[0], examples.labels) == (
        "regression",
        ("A text.",),
        [0, 0.25, 0.5, 0.75],
    )


def test_a_folder_of_splits_is_not_taken_for_classes(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        class_folders(tmp_path / split, ROWS)
    with pytest.raises(SlothError, match="holds splits, not classes"):
        open_table(tmp_path)


@pytest.mark.parametrize("marks", [(False, True), ("", "X"), ("0,00", "1,00"), ("0.0e+00", "1.0e+00")])
def test_flags_in_any_spelling(marks):
    rows = [
        {"text": text, "bad": marks[label == "bad"], "good": marks[label == "good"]} for text, label in ROWS
    ]
    assert read(rows)[1].labels == LABELS


def test_flags_that_overlap_are_not_taken_for_classes():
    rows = [{"text": text, "rude": row % 2, "spam": int(row < 5)} for row, (text, _) in enumerate(ROWS)]
    with pytest.raises(SlothError, match="multi-label"):
        load_user_dataset(rows)


def test_a_nested_field_is_metadata_unless_it_is_named():
    rows = [
        {"text": text, "topic": label, "meta": {"title": f"A title for {text}", "seen": row % 3}}
        for row, (text, label) in enumerate(ROWS)
    ]
    task, _ = read(rows)
    assert (task.text_columns, task.label_column) == (("text",), "topic")
    assert read(rows, text=["meta.title"])[1].texts[0] == ("A title for This is review 0.",)


def test_the_exact_names_in_a_file(tmp_path, capsys):
    write_table(path := tmp_path / "book.xlsx", ["${text}", "label"], ROWS)
    assert names_in(path) == {"Sheet1", "${text}", "label"}
    assert names_in(tmp_path / "absent.csv") == set()
    assert not capsys.readouterr().err
