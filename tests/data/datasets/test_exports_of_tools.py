"""Layouts that look like a plain table and are not: each gives its real rows and labels."""

import json

import numpy as np
import pandas
import pytest
import torch
from helpers import load_user_dataset

from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets.corpus import read_corpus
from sloth.data.tables import DETECT, ReadOptions, open_table, write_table
from sloth.errors import SlothError

TEXTS = [f"Where is my {thing} now?" for thing in ("bill", "box", "key", "van", "hat", "pen")]


@pytest.fixture
def save(tmp_path):
    def save(name, *lines):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return save


def read(source, label=None):
    loaded = ExampleTable.infer(source, None, label, DETECT)
    task = loaded.infer_task()
    return task, loaded.labelled(task)


def prodigy(answers, **columns):
    rows = zip(TEXTS, answers.split(), *columns.values(), strict=True)
    return [
        dict(zip(["text", "answer", *columns], row, strict=True)) | {"_task_hash": n}
        for n, row in enumerate(rows)
    ]


@pytest.mark.parametrize("suffix", [".jsonl", ".csv"])
def test_prodigy_rows_that_were_turned_down_have_no_label(tmp_path, suffix):
    rows = prodigy("accept accept reject accept ignore accept", label="ABCABC")
    write_table(path := tmp_path / f"db{suffix}", list(rows[0]), [list(row.values()) for row in rows])
    task, examples = read(path)
    assert task.text_columns == ("text",)
    assert (examples.ids, examples.labels) == (["1", "2", "4", "6"], ["A", "B", "A", "C"])
    assert len(list(open_table(path).rows())) == 6  # all can be predicted


def test_prodigy_choices():
    chosen = [["A", "B"], ["B"], ["A"], [], [], ["A"]]
    _, examples = read(prodigy("accept accept reject accept ignore accept", accept=chosen))
    assert examples.labels == [("A", "B"), ("B",), (), ("A",)]


def test_prodigy_with_one_label_asks_yes_or_no():
    task, examples = read(prodigy("accept reject reject accept ignore accept", label="AAAAAA"))
    assert task.classes == ("reject", "accept")
    assert examples.labels == ["accept", "reject", "reject", "accept", "accept"]


@pytest.mark.parametrize("through", [str, pandas.read_csv])
@pytest.mark.parametrize("name", ["Labels", "Component/s"])
def test_columns_of_one_name_are_one_list(save, name, through):
    cells = ["a,,", "b,c,", "a,b,c", "b,,", "c,a,", "a,,"]
    path = save("jira.csv", f"Summary,{name},{name},{name}", *map("{},{}".format, TEXTS, cells))
    task, examples = read(through(path))
    assert task.label_column == name
    assert examples.labels == [("a",), ("b", "c"), ("a", "b", "c"), ("b",), ("a", "c"), ("a",)]


def test_two_opinions_under_one_name_are_no_list(save):
    path = save("two.csv", "text,score,score", *(f"{text},{n}.5,{n}.0" for n, text in enumerate(TEXTS)))
    with pytest.raises(SlothError, match="2 columns named score, and they disagree"):
        read(path)


PRINTERS = {
    "integers": lambda flags: str(np.array(flags)),
    "floats": lambda flags: str(np.array(flags, float)),
    "booleans": lambda flags: str(np.array(flags, bool)),
    "repr": lambda flags: repr(np.array(flags, np.int8)),
    "scalars": lambda flags: str(list(np.array(flags))),
    "tensor": lambda flags: str(torch.tensor(flags).float()),
    "tuple": lambda flags: str(tuple(flags)),
    "json": lambda flags: json.dumps(list(map(bool, flags))),
    "places": lambda flags: str(np.flatnonzero(flags)),
}


@pytest.mark.parametrize("width", [3, 50])  # NumPy breaks a long line
@pytest.mark.parametrize("printer", PRINTERS)
def test_printed_arrays_are_flags(printer, width):
    sets = [(0, width - 1), (1,), (0,), (1, width - 1), (0, 1), (width - 1,)]
    cells = [PRINTERS[printer]([int(place in own) for place in range(width)]) for own in sets]
    assert read({"text": TEXTS, "label": cells})[1].labels == sets


@pytest.mark.parametrize("printer", [np.array, tuple, set, lambda names: list(np.array(names))])
def test_printed_collections_are_names(printer):
    sets = [("a" * 70, "it's b"), ("it's b",), ("a" * 70,)] * 2
    assert read({"text": TEXTS, "label": [str(printer(own)) for own in sets]})[1].labels == sets


def test_lists_without_quotes():
    cells = ["[bill, late]", "[bill]", "[late]"] * 2
    assert read({"text": TEXTS, "label": cells})[1].labels == [("bill", "late"), ("bill",), ("late",)] * 2
    assert read({"text": TEXTS, "label": ["[bill]", "[late]"] * 3})[0].classes == ("[bill]", "[late]")


def test_an_array_that_was_cut_short_is_refused():
    with pytest.raises(SlothError, match="cut short"):
        read({"text": TEXTS, "label": [str(row) for row in np.eye(6, 2000, dtype=int)]})


RASA = """\
version: "3.1"
nlu:
- intent: no
  examples: |
    - Not to [Rome](city), thanks
    - never: ever
- synonym: Rome
  examples: |
    - Roma
- intent: book
  examples:
  - text: |
      Fly me to [Oslo]{"entity": "city"}
"""


@pytest.mark.parametrize("name", ["nlu.yml", "piped"])
def test_rasa(save, name):
    _, examples = read(save(name, RASA))
    assert examples.texts == [("Not to Rome, thanks",), ("never: ever",), ("Fly me to Oslo",)]
    assert examples.labels == ["no", "no", "book"]


def test_yaml_rows(save):
    path = save("rows.yaml", *(f"- text: {text}\n  label: {n % 2}" for n, text in enumerate(TEXTS)))
    assert read(path)[1].labels == [0, 1] * 3


@pytest.mark.parametrize(
    ("content", "name"),
    [
        ("<reviews>\n  <review>Good lamp</review>\n</reviews>", "XML"),
        ("[[rows]]\ntext = 'Good lamp'", "TOML"),
        ("% reviews\n@RELATION reviews\n@DATA", "ARFF"),
        ("## intent:greet\n- hello there", "Rasa's Markdown"),
    ],
)
def test_markup_is_not_read_as_lines_of_text(save, content, name):
    with pytest.raises(SlothError, match=rf"is {name}.*--separator none"):
        open_table(path := save("rows.txt", content))
    assert list(open_table(path, ReadOptions(separator="none", header=False)).rows())


def test_squad_gives_questions_and_their_contexts(save):
    def article(n):
        qas = [
            {"id": f"{n}{at}", "question": TEXTS[2 * n + at], "is_impossible": n + at == 3} for at in (0, 1)
        ]
        return {"title": f"Thing {n}", "paragraphs": [{"context": f"It is in room {n}.", "qas": qas}]}

    task, examples = read(
        save("dev.json", json.dumps({"version": "2", "data": list(map(article, range(3)))}))
    )
    assert task.kind == "ranking"
    assert examples.texts == [(text, f"It is in room {n // 2}.") for n, text in enumerate(TEXTS[:5])]


@pytest.mark.parametrize("inner", [TEXTS, [{"turns": [{"utterance": text}]} for text in TEXTS]])
def test_a_title_is_not_taken_for_the_texts_nested_beside_it(inner):
    with pytest.raises(SlothError, match="nested in lists under items"):
        ExampleTable.infer([{"name": name, "items": inner} for name in ("one", "two")], None, None, DETECT)


@pytest.mark.parametrize("count", [1, 2, 6])
@pytest.mark.parametrize("form", ["query_{}", "{}07", "D{}", "text-{}"])
def test_a_file_with_no_header_starts_with_its_ids(save, form, count):
    ids = [form.format(number + 1) for number in range(count)]
    path = save("queries.tsv", *map("{}\t{}".format, ids, TEXTS))
    assert read_corpus(path, "query") == read_corpus(path, "document") == (ids, TEXTS[:count])


def test_ids_may_count_in_letters(save):
    ids = ["query_a", "query_b", "query_c"]
    assert read_corpus(save("a.tsv", *map("{}\t{}".format, ids, TEXTS)), "query") == (ids, TEXTS[:3])


def test_labels_in_the_first_column_are_no_ids(save):
    assert read_corpus(save("a.tsv", *map("{}\t{}".format, "010101", TEXTS)), "document").ids == list(
        "123456"
    )


@pytest.mark.parametrize("header", ["text,label", "Beschwerde,Art"])
@pytest.mark.parametrize("mark", "|;")
@pytest.mark.parametrize("count", [3, 6])
def test_two_labels_in_every_row(save, header, mark, count):
    sets = ([("class_1", "class_2"), ("class_2", "class_3"), ("class_1", "class_3")] * 2)[:count]
    path = save("two.csv", header, *map("{},{}".format, TEXTS, map(mark.join, sets)))
    assert read(path, header.split(",")[1])[1].labels == sets


def test_a_column_named_tags_holds_no_paths():
    cells = ["bill|late", "box|late", "bill|wet"] * 2
    assert read({"text": TEXTS, "tags": cells})[0].classes == ("bill", "box", "late", "wet")


def test_joined_labels_with_no_header_are_asked_about(save):
    with pytest.raises(SlothError, match="--separator pipe"):
        read(save("two.csv", *map("{},{}".format, TEXTS, ["a|b", "b|c", "c|a"] * 2)))


def test_the_titles_of_flat_squad_rows_are_no_classes():
    table = [
        {
            "id": f"a{row}",
            "title": f"Town_{row // 4}",
            "context": f"The town number {row // 2} lies on a river.",
        }
        | {"question": f"Where is house {row}?", "answers": {"text": ["a river"], "answer_start": [26]}}
        for row in range(16)
    ]
    task = load_user_dataset(table).task
    assert (task.kind, task.text_columns) == ("ranking", ("question", "context"))
