"""Several labels to a row read the same, however they were saved."""

import json
from dataclasses import replace

import pytest
from helpers import load_user_dataset

from sloth.data.datasets.from_tables import read_examples
from sloth.data.splits.dev_set import with_dev
from sloth.data.splits.options import SplitOptions
from sloth.data.tables import ReadOptions, write_table
from sloth.errors import SlothError
from sloth.runtime.labels import LabelSet

NAMES = ("bill", "bug", "late")
SETS = [["bug"], ["late", "bill"], ["bill"], ["bug", "late"], ["late"], ["bill", "bug", "late"]] * 4
LAYOUTS = {
    "pipes": lambda labels: {"label": "|".join(labels)},
    "commas": lambda labels: {"label": ", ".join(labels)},
    "semicolons": lambda labels: {"label": ";".join(labels)},
    "doccano": lambda labels: {"label": "#".join(labels)},
    "lists": lambda labels: {"label": labels},
    "printed": lambda labels: {"label": str(labels)},
    "flags": lambda labels: {name: int(name in labels) for name in NAMES},
}


def table(sets, layout):
    return [{"text": f"This is ticket number {row}.", **LAYOUTS[layout](own)} for row, own in enumerate(sets)]


def read(source, **keys):
    dataset = load_user_dataset(source, source, source, **keys)
    assert dataset.train.labels == dataset.dev.labels
    return dataset


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_sets(tmp_path, layout, suffix):
    rows = table(SETS, layout)
    write_table(path := tmp_path / f"tickets{suffix}", list(rows[0]), [list(row.values()) for row in rows])
    dataset = read(path)
    assert (dataset.task.kind, dataset.task.classes) == ("multilabel", NAMES)
    assert dataset.train.labels == dataset.test.labels == [tuple(sorted(own)) for own in SETS]


@pytest.mark.parametrize("layout", ["lists", "flags"])
def test_an_empty_list_or_no_flag_says_that_no_label_applies(layout):
    dataset = read(table([*SETS, []], layout))
    assert dataset.train.labels[-1] == dataset.test.labels[-1] == ()


def test_a_blank_is_not_labelled_unless_the_user_says_so(capsys):
    assert len(read(table([*SETS, []], "pipes")).train) == len(SETS)
    assert "If none applies to them" in capsys.readouterr().err
    assert read(table([*SETS, []], "pipes"), options=ReadOptions(missing=[])).train.labels[-1] == ()
    assert len(read(table([*SETS, []], "lists"), options=ReadOptions(missing=["[]"])).train) == len(SETS)


def test_blank_flags_are_no_label_yet_only_beside_written_zeros():
    blank = {"text": "Nobody has read this one."} | dict.fromkeys(NAMES, "")
    assert len(read([*table(SETS, "flags"), blank]).train) == len(SETS)
    ticked = [{key: cell or "" for key, cell in row.items()} for row in table(SETS, "flags")]
    assert read([*ticked, blank]).train.labels[-1] == ()


def test_a_label_without_its_column_is_not_taken_to_be_absent():
    flags = table(SETS, "flags")
    with pytest.raises(SlothError, match="a column for only 2"):
        read_examples(flags, read(flags).task, labelled=True, label="bill,bug")


def test_labels_that_never_stand_alone_are_found_but_a_path_is_one_class():
    pairs = [[a, b] for a in "abcd" for b in "abcd" if a < b] * 4
    assert read(table(pairs, "pipes")).task.classes == tuple("abcd")
    paths = [[a, b] for a in ("shoes", "hats", "bags") for b in ("size", "colour", "price")] * 4
    assert read(table(paths, "pipes")).task.kind == "multiclass"
    assert len(read(table(paths, "pipes"), kind="multilabel").task.classes) == 6


def test_listed_numbers_are_labels_only_where_that_is_clear():
    cells = ["1,2", "1", "2,3", "3", "2"] * 4
    assert read([{"text": f"row {n} here", "labels": c} for n, c in enumerate(cells)]).task.classes == (
        1,
        2,
        3,
    )
    with pytest.raises(SlothError, match="several labels, or a score"):
        read([{"text": f"row {n} here", "label": c} for n, c in enumerate(cells)])


def test_an_unknown_label_is_named_with_its_row():
    task = read(table(SETS, "pipes")).task
    with pytest.raises(SlothError, match=r"row 2: label 'lat' is not a class.*Did you mean late"):
        read_examples(table([["bug", "bill"], ["bug", "lat"]], "pipes"), task, labelled=True)


def test_a_set_is_joined_in_a_table_and_a_list_in_json(tmp_path):
    for name in ("out.csv", "out.json"):
        write_table(tmp_path / name, ["id", "prediction"], [[0, LabelSet(["a", "b"])], [1, LabelSet()]])
    assert (tmp_path / "out.csv").read_text() == "id,prediction\n0,a|b\n1,\n"
    assert [row["prediction"] for row in json.loads((tmp_path / "out.json").read_text())] == [["a", "b"], []]


def test_a_group_is_never_split():
    dataset = read(table(SETS * 5, "pipes"))
    grouped = replace(dataset.train, group_ids=[str(row // 3) for row in range(120)])
    split = with_dev(replace(dataset, train=grouped, dev=None), SplitOptions(dev_fraction=0.25))
    assert len(split.dev) >= 15 and not set(split.train.group_ids) & set(split.dev.group_ids)
