"""Customers, splits, notes and copies that no name gives away must not flatter the dev score."""

import random
import string

import pytest

from sloth.config.composing import compose_settings
from sloth.data.datasets.from_settings import load_datasets, read_datasets
from sloth.data.splits.containment import MAX_CANDIDATES, contained_pairs
from sloth.errors import SlothError
from sloth.training.inspection.report import inspect_file


def sentence(seed, words=8):
    generator = random.Random(seed)
    return " ".join("".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(words))


def chance(seed):
    return random.Random(f"chance {seed}").random()


def tickets(count=480, **columns):
    """Unrelated texts in two classes. Each further column is a function of the row's index."""
    columns = {"text": sentence, "label": lambda row: "ab"[row % 2]} | columns
    return [{name: cell(row) for name, cell in columns.items()} for row in range(count)]


def settings_of(*keys):
    return compose_settings(["dataset=file", *keys]).dataset


def load(table, *keys):
    (dataset,) = load_datasets(settings_of(*keys), {"train": table})
    return dataset


def values(cell, examples):
    return {cell(int(row_id) - 1) for row_id in examples.ids}


def label_of_customer(row):
    if chance(-row) < 0.2:
        return "a"
    return "ab"[chance(row // 6) < 0.5]


@pytest.mark.parametrize(
    "name, cell",
    [
        ("screen_name", lambda row: f"@{sentence(row // 6, 1)}"),
        ("company", lambda row: f"{sentence(row // 6, 2)} Ltd"),
        ("kunde", lambda row: f"K{row // 6}"),
        ("kundennummer", lambda row: 7000 + row // 6),
    ],
)
def test_customers_are_found_by_their_values(name, cell):
    data = load(tickets(**{name: cell}, label=label_of_customer))
    assert (data.task.group_column, data.task.fields) == (name, ())
    assert values(cell, data.dev).isdisjoint(values(cell, data.train))


def test_customers_are_preferred_to_the_conversations_within_them():
    table = tickets(thread_id=lambda row: row // 2, handle=lambda row: sentence(row // 6, 1))
    assert load(table).task.group_column == "handle"


@pytest.mark.parametrize("key", ["dataset.group=none", "dataset.fields=[shop]"])
def test_a_category_with_many_values_can_still_be_read(key):
    data = load(tickets(shop=lambda row: sentence(row // 6, 1), label=label_of_customer), key)
    assert (data.task.group_column, data.task.fields) == (None, ("shop",))


@pytest.mark.parametrize(
    "columns",
    [
        {"colour": lambda row: sentence(row % 21, 1)},
        {"city": lambda row: sentence(row % 80, 1)},
        {"title": lambda row: sentence(row % 80, 2)},
        {"opened": lambda row: f"2024-{row % 11 + 1:02}-{row % 7 + 1:02}"},
        {"opened": lambda row: f"{['Jan', 'May', 'Oct'][row % 3]} {row % 28 + 1}, 2024"},
        {"alter": lambda row: 20 + row % 60, "label": lambda row: "ab"[chance(row) < row % 60 / 60]},
        {"left_make": lambda row: sentence(row % 80, 1), "right_make": lambda row: sentence(row % 70, 1)},
    ],
    ids=["few values", "named category", "title", "date", "date in words", "amount", "side of a pair"],
)
def test_other_columns_with_many_values_are_no_groups(columns):
    assert load(tickets(**columns), "dataset.fields=[]").task.group_column is None


@pytest.mark.parametrize(
    "name, marks, test_rows",
    [
        ("resourceLabels.ml_use", ["training", "validation", "test"], {2}),
        ("split", ["tr", "va", "te"], {2}),
        ("use", ["trainset", "dev_set", "TestSet"], {2}),
        ("Usage", ["Training", "PublicTest", "PrivateTest"], {1, 2}),
    ],
)
def test_splits_in_other_spellings_are_followed(name, marks, test_rows):
    data = load(tickets(**{name: lambda row: marks[row % 3]}))
    assert values(lambda row: row % 3, data.train) == {0}
    assert values(lambda row: row % 3, data.test) == test_rows


@pytest.mark.parametrize(
    "name, marks",
    [("split", [0, 1, 2]), ("data_partition", "ABC"), ("set", [1, 2, 2]), ("subset", ["lern", "test", "x"])],
)
def test_unclear_splits_stop_the_run(name, marks):
    table = tickets(**{name: lambda row: marks[row % 3]})
    with pytest.raises(SlothError, match=rf"{name}.*dataset\.split=none"):
        load(table)
    data = load(table, "dataset.split=none")
    assert len(data.train) + len(data.dev) == len(table)


@pytest.mark.parametrize(
    "name, marks",
    [
        ("lang", ["tr", "te", "va"]),
        ("place", ["train station", "test drive", "train"]),
        ("dataset", ["films", "shops", "news"]),
        ("fold", [0, 1, 2]),
    ],
)
def test_columns_that_only_resemble_splits_are_not_followed(name, marks):
    data = load(tickets(**{name: lambda row: marks[row % 3]}))
    assert len(data.train) + len(data.dev) == 480


@pytest.mark.parametrize("rows_per_positive", [2, 8])
def test_a_recoded_label_with_some_mistakes_is_asked_about(rows_per_positive):
    def is_positive(row):
        return row % rows_per_positive == 0

    def outcome(row):
        return "XY"[is_positive(row) != (chance(row) < 0.08)]

    with pytest.raises(SlothError, match=r"outcome may give.*dataset\.fields"):
        load(tickets(label=lambda row: "ab"[is_positive(row)], outcome=outcome))


def note(row):
    return f"we passed this one on to the {['northern', 'coastal'][row % 2]} office on day {row}"


@pytest.mark.parametrize("others", [{}, {"plan": lambda row: row % 3, "seats": lambda row: row % 7}])
def test_a_note_that_settles_the_label_is_asked_about(others):
    table = tickets(note=note, **others)
    with pytest.raises(SlothError, match=r"note may give.*dataset\.fields"):
        load(table)
    for wanted in ((), ("note",)):
        task = load(table, f"dataset.fields=[{','.join(wanted)}]").task
        assert (task.text_columns, task.fields) == (("text",), wanted)


def test_inspect_lists_such_a_note_as_a_problem():
    assert any("note may give" in problem for problem in inspect_file(tickets(note=note)).problems)


def test_two_texts_of_an_easy_task_stay_a_pair():
    table = tickets(text=lambda row: f"{sentence(row, 4)} {note(row)}", note=note)
    assert load(table).task.text_columns == ("text", "note")


def test_a_run_of_an_earlier_plan_keeps_its_pair_and_its_rows():
    table = tickets(note=note, split=lambda row: row % 3)
    settings = settings_of("dataset.fields=[]")
    (data,) = read_datasets(settings, {"train": table}, needs_labels=True, plan_version=2)
    assert (data.task.text_columns, len(data.train)) == (("text", "note"), 480)


def chinese(seed):
    generator = random.Random(seed)
    return "".join(chr(0x4E00 + generator.randrange(3000)) for _ in range(15))


@pytest.mark.parametrize(
    "original, copy",
    [
        (lambda row: sentence(row, 4), lambda text, row: f"{text} -- Sent from my phone, excuse any typos"),
        (lambda row: sentence(row, 10), lambda text, row: f"{sentence(row + 999, 60)} You wrote: {text} Bye"),
        (chinese, lambda text, row: chinese(row + 999) + text + chinese(row + 1999)),
    ],
    ids=["signature", "quoted in a reply", "no spaces"],
)
def test_a_text_and_one_that_contains_it_stay_on_one_side(original, copy):
    def text(row):
        if row < 240:
            return original(row)
        return copy(original(row - 240), row)

    data = load(tickets(text=text))
    assert 40 <= len(data.dev) <= 56
    assert values(lambda row: row % 240, data.dev).isdisjoint(values(lambda row: row % 240, data.train))


def test_a_stock_phrase_does_not_link_long_texts():
    texts = ["thank you very much", *(f"{sentence(row, 20)} thank you very much" for row in range(5))]
    assert contained_pairs(texts).tolist() == []
    assert contained_pairs([]).tolist() == []


def test_a_text_that_is_in_all_others_is_compared_with_only_some():
    texts = [sentence(0, 10), *(f"{sentence(0, 10)} {row}x" for row in range(1000))]
    assert len(contained_pairs(texts)) == MAX_CANDIDATES
