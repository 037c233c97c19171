"""A label keeps its meaning, or a message names the key that settles it."""

import pytest
from helpers import load_user_dataset

from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.from_tables import read_examples
from sloth.data.tables import ReadOptions, write_table
from sloth.errors import SlothError, as_fit_argument, options_spelled
from sloth.runtime.task_spec import TaskSpec
from sloth.training.inspection.report import inspect_file

GOOD_BAD = ["good", "bad"] * 6


@pytest.fixture
def save(tmp_path):
    def save(labels, name="label", footer=(), times=2):
        rows = [[f"This is review number {row}.", label] for row, label in enumerate(labels * times)]
        write_table(tmp_path / "table.csv", ["text", name], [*rows, *footer])
        return tmp_path / "table.csv"

    return save


def read(path, kind=None, **options):
    loaded = ExampleTable.infer(path, None, None, ReadOptions(**options))
    task = loaded.infer_task(kind)
    return task, loaded.labelled(task).labels


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (["1.1", "1.10", "1.2"], ["1.1", "1.10", "1.2"]),
        (["01", "1", "2"], ["01", "1", "2"]),
        (["1e3", "1000", "5"], ["1e3", "1000", "5"]),
        (["1.2.3", "1.2.4", "2.1"], ["1.2.3", "1.2.4", "2.1"]),
        ([str(2**53), str(2**53 + 1), "5"], [2**53, 2**53 + 1, 5]),
        (["1", "1.0", "2"], [1, 1, 2]),
    ],
)
def test_class_codes_stay_apart(save, labels, expected):
    task, found = read(path := save(labels), "multiclass")
    assert repr(found) == repr(expected * 2)
    assert read_examples(path, task, labelled=True).labels == found


def test_codes_that_are_read_as_scores_are_pointed_out(save, capsys):
    assert read(save(["1.1", "1.10", "1.2"]))[0].kind == "regression"
    assert "read 1.1 and 1.10 as one score; if they are classes, pass --kind" in capsys.readouterr().err


@pytest.mark.parametrize(
    "footer",
    [
        [["Grand Total", "24"], ["Average", "2.0"]],
        [["", "24"]],
        [["Summe", "24"], ["Mittelwert", "2.00"]],
        [["Total reviews:", "12"]],
    ],
)
def test_summary_rows_are_left_out(save, capsys, footer):
    assert read(save(["1.5", "2", "2.5"], "score", footer, times=4))[1] == [1.5, 2, 2.5] * 4
    assert "looks like a total" in capsys.readouterr().err


def test_a_review_of_one_word_is_no_summary(save):
    assert read(save(["1", "2", "5"], "stars", [["Average", "2"]]))[1] == [1, 2, 5, 1, 2, 5, 2]


@pytest.mark.parametrize(
    ("labels", "scores"), [(["0.1", "13%", "0.5"], [0.1, 0.13, 0.5]), (["10", "13%", "50"], [10, 13, 50])]
)
def test_a_percentage_takes_the_scale_of_its_neighbours(save, capsys, labels, scores):
    assert read(save(labels, "score"))[1] == scores * 2
    assert "read 13% as" in capsys.readouterr().err


def test_a_point_that_may_mark_thousands_is_asked_about(save):
    path = save(["1.250", "900", "12.000"], "price")
    with pytest.raises(SlothError, match=r"making it 1250.*dataset\.decimal=comma"):
        read(path)
    assert read(path, decimal="comma")[1] == [1250, 900, 12000] * 2
    assert read(path, decimal="point")[1] == [1.25, 900, 12] * 2


def test_names_may_hold_what_joins_labels(save):
    assert read(save(["Toys, Games", "C#", "C"]))[0].classes == ("C", "C#", "Toys, Games")


@pytest.mark.parametrize("marker", ["#N/A", "NaN", "<NA>", "-", "-1", "NA", "null", "?"])
def test_a_marker_is_no_class_unless_the_user_says_so(save, capsys, marker):
    path = save([*GOOD_BAD, marker])
    assert read(path)[1] == GOOD_BAD * 2
    assert "dataset.missing=[]" in capsys.readouterr().err
    assert set(read(path, missing=[])[0].classes) == {"good", "bad", marker}


def test_a_rare_minus_one_hides_a_numbered_class(save):
    assert read(save(["0", "1", "2"] * 6 + ["-1"]))[0].classes == (0, 1, 2)


@pytest.mark.parametrize("classes", [(-1, 1), (-1, 0, 1), ("APAC", "EU", "NA"), ("+", "-", "0")])
def test_real_classes_that_look_like_markers_stay(save, classes):
    task, labels = read(path := save(list(classes)))
    assert labels == read_examples(path, task, labelled=True).labels == [*classes, *classes]


def test_where_the_file_cannot_tell_inspect_names_the_key(save, monkeypatch):
    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    path = save(["APAC", "EU", "NA"])
    assert "pass --missing NA" in inspect_file(path).problems[0]
    assert read(path, missing=["NA"])[1] == ["APAC", "EU"] * 2


def test_a_repeated_header_is_no_class(save):
    assert read(save(GOOD_BAD, footer=[["Text", "Label"]]))[1] == GOOD_BAD * 2
    rows = [{"text": f"This is review {row}", "label": label} for row, label in enumerate(GOOD_BAD)]
    assert read([*rows, {"text": "text", "label": "label"}])[1] == GOOD_BAD


def test_quotes_after_a_space_enclose_cells(tmp_path):
    lines = [f'{row}, "It works, I think.", "{label}"\n' for row, label in enumerate(GOOD_BAD)]
    (path := tmp_path / "table.csv").write_text("id, text, label\n" + "".join(lines))
    examples = read_examples(path, read(path)[0], labelled=True)
    assert (examples.texts[0], examples.labels) == (("It works, I think.",), GOOD_BAD)


def test_one_stray_quote_leaves_none_in_the_labels(tmp_path):
    lines = ['"text","label"', *(f'"This is review {row}","{label}"' for row, label in enumerate(GOOD_BAD))]
    lines[6] = '"A 5" screen","bad"'
    (path := tmp_path / "table.csv").write_text("\n".join(lines))
    with pytest.raises(SlothError, match="line 7, has a quoted cell"):
        read(path)


@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        (('"bad"', '"good"'), ['"bad"', '"good"']),
        (('["no"]', '["yes"]'), [["no"], ["yes"]]),
        (("#N/A", "bad", "good"), ["#N/A", "bad", "good"]),
        ((1.1, 1.2), ["1.10", "1.20"]),
        ((5, 10), ["5%", "10%"]),
    ],
)
def test_a_model_keeps_the_classes_that_it_was_saved_with(save, classes, labels):
    task = TaskSpec("file", "multiclass", ("text",), "label", classes)
    assert read_examples(save(labels), task, labelled=True).labels == [*classes, *classes]


def test_scores_too_large_to_train_on_are_refused(save):
    with pytest.raises(SlothError, match="row 2: score '1e300' is too large"):
        read(save(["0.5", "1e300", "2"], "score"))


def test_an_empty_text_column_is_named():
    with pytest.raises(SlothError, match=r"The text column review of .* is empty in every row"):
        load_user_dataset([{"review": "", "label": label} for label in GOOD_BAD])


def test_an_empty_label_column_is_named(save):
    with pytest.raises(SlothError, match=r"The label column gold_label of .* is empty in every row"):
        read(save(["", ""], "gold_label"))


def test_in_python_a_message_names_the_argument(save):
    with options_spelled(as_fit_argument), pytest.raises(SlothError, match=r'dataset=\{"decimal": "comma"}'):
        read(save(["1.250", "900", "12.000"], "price"))
