"""Near-duplicates, groups, times and split columns decide which rows are held out."""

import csv
import json
import random
import shutil
import string
from collections import Counter
from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest
from helpers import command, metrics, rows

import sloth
from sloth.config.composing import compose_settings
from sloth.data.collection import Collection
from sloth.data.datasets.cutting import cut_down
from sloth.data.datasets.from_settings import load_datasets, read_datasets
from sloth.data.examples import Examples
from sloth.data.splits.folds import make_folds, rows_to_train_on
from sloth.data.splits.options import SplitOptions
from sloth.errors import SlothError
from sloth.inference.evaluation.differences import compare_answers
from sloth.inference.search.distractors import with_distractors
from sloth.lightning import SlothDataModule
from sloth.models.tasks import make_task
from sloth.reports.comparison import compare_runs
from sloth.reports.intervals import score_interval
from sloth.reports.runs.reading import find_runs
from sloth.runtime.task_spec import TaskSpec


def sentence(seed):
    generator = random.Random(seed)
    return " ".join("".join(generator.choices(string.ascii_lowercase, k=6)) for _ in range(12))


def tickets(count=400, **columns):
    """Unrelated texts in two classes. Each further column is a function of the row's index."""
    columns = {"text": sentence, "label": lambda row: "ab"[row % 2]} | columns
    return [{name: cell(row) for name, cell in columns.items()} for row in range(count)]


def retweets(change=lambda text: f"RT {text}"):
    return tickets(text=lambda row: sentence(row) if row < 200 else change(sentence(row - 200)))


def customer(row):
    return f"C{row // 8}"


def day(row):
    """Each day once, in an order that is not the file's."""
    return date(2024, 1, 1) + timedelta(days=row * 7 % 400)


def settings_of(*keys):
    return compose_settings(["dataset=file", *keys]).dataset


def load(table, *keys):
    (dataset,) = load_datasets(settings_of(*keys), {"train": table})
    return dataset


def read(table, *keys):
    (dataset,) = read_datasets(settings_of(*keys), {"train": table}, needs_labels=True)
    return dataset


def indices(examples):
    return {int(row_id) - 1 for row_id in examples.ids}


def values(cell, examples):
    return set(map(cell, indices(examples)))


def write(path, table):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(table[0]))
        writer.writeheader()
        writer.writerows(table)
    return path


@pytest.mark.parametrize(
    "change",
    [
        lambda text: f"RT @someone: {text} https://t.co/{len(text)}abcdefghijklmnopqrstuvwxyz0123456789",
        lambda text: f"{text} #news",
        lambda text: text[7:],
        lambda text: f"{text[:30]}X{text[31:]}",
    ],
    ids=["retweet", "hashtag", "lost word", "typo"],
)
def test_near_duplicates_stay_on_one_side(change):
    data = load(retweets(change))
    assert len(data.dev) == 40
    assert len(values(lambda row: row % 200, data.dev)) == 20


def test_near_duplicates_in_a_script_without_spaces_stay_on_one_side():
    def review(row):
        generator = random.Random(row % 200)
        return "".join(chr(0x4E00 + generator.randrange(3000)) for _ in range(30)) + "好" * (row // 200)

    assert len(values(lambda row: row % 200, load(tickets(text=review)).dev)) == 20


def test_near_duplicates_share_a_fold():
    folds = make_folds(read(retweets()), 5, SplitOptions())
    assert [len({row % 200 for row in fold}) for fold in folds] == [40] * 5
    assert sorted(row for fold in folds for row in fold) == list(range(400))


def test_a_template_is_split_while_near_duplicates_beside_it_stay_together():
    templated = tickets(
        text=lambda row: f"Please look into my order, whose number is {row * 7919}, thank you"
    )
    assert dict(Counter(load(templated).dev.labels)) == pytest.approx({"a": 20, "b": 20}, abs=2)

    dev = indices(load(retweets(lambda text: f"{text} #news") + templated).dev)
    copies = {row for row in dev if row < 400}
    assert 20 <= len(copies) <= 60
    assert copies == {(row + 200) % 400 for row in copies}


def test_a_template_for_each_class_is_split():
    table = tickets(text=lambda row: f"{sentence(row % 20)} {row}", label=lambda row: f"class {row % 20}")
    assert len(set(load(table).dev.labels)) == 20


@pytest.mark.parametrize(
    "name, cell",
    [
        ("customer_id", lambda row: row // 8),
        ("Author", lambda row: sentence(row // 8)[:6]),
        ("kunde", lambda row: f"K-{row // 8:05}"),
    ],
)
def test_a_group_column_is_found_and_is_no_input(name, cell):
    data = load(tickets(**{name: cell}, label=lambda row: "ab"[row // 8 % 2]))
    assert (data.task.group_column, data.task.fields) == (name, ())
    assert 32 <= len(data.dev) <= 48
    assert values(cell, data.dev).isdisjoint(values(cell, data.train))


@pytest.mark.parametrize(
    "name, cell",
    [
        ("plan", lambda row: f"plan {row % 4}"),
        ("store_id", lambda row: row % 4),
        ("category_id", lambda row: row % 40),
        ("error_code", lambda row: f"E{1000 + row % 60}"),
        ("annotator_id", lambda row: row % 25),
        ("customer_age", lambda row: 20 + row % 50),
        ("customer_id", lambda row: row),
    ],
)
def test_a_category_is_no_group(name, cell):
    assert read(tickets(**{name: cell}), "dataset.fields=[]").task.group_column is None


def test_the_ids_of_the_classes_are_no_group():
    table = tickets(faq_id=lambda row: row % 25, label=lambda row: f"answer {row % 25}")
    assert read(table, "dataset.fields=[]").task.group_column is None


def test_groups_can_be_named_or_turned_off():
    table = tickets(customer_id=customer, shop=lambda row: f"shop {row // 134}")
    assert len(values(customer, load(table, "dataset.group=none").dev)) > 20
    named = load(table, "dataset.group=shop")
    assert len(set(named.dev.group_ids)) == 1
    assert set(named.dev.group_ids).isdisjoint(named.train.group_ids)
    with pytest.raises(SlothError, match="no column 'shoop'"):
        load(table, "dataset.group=shoop")


def test_a_text_that_is_named_as_the_group_is_still_read():
    table = tickets(question=lambda row: sentence(-row // 8 - 1000), answer=sentence)
    data = load(
        [{name: row[name] for name in ("question", "answer", "label")} for row in table],
        "dataset.group=question",
    )
    assert (data.task.text_columns, data.task.group_column) == (("question", "answer"), "question")


def test_groups_share_a_fold():
    folds = make_folds(read(tickets(customer_id=customer)), 5, SplitOptions())
    assert [(len(fold), len(set(map(customer, fold)))) for fold in folds] == [(80, 10)] * 5


def test_label_columns_hold_out_the_same_groups():
    table = tickets(
        customer_id=customer,
        topic=lambda row: "xyz"[row % 3] if row % 8 < 3 else "",
        label=lambda row: "ab"[row % 2] if row % 8 > 1 else "",
    )
    tasks = load_datasets(settings_of("dataset.label=[label,topic]"), {"train": table})
    trained = {group for task in tasks for group in task.train.group_ids}
    assert [len(task.train) + len(task.dev) for task in tasks] == [300, 150]
    assert all(trained.isdisjoint(task.dev.group_ids) for task in tasks)


def test_a_ranking_keeps_groups_and_like_queries_together():
    def query(row):
        return sentence(row % 200) + " please" * (row // 200)

    table = [
        {"query": query(row), "positive": sentence(-row - 1000), "user_id": row // 4} for row in range(400)
    ]
    data = load(table)
    assert len(data.dev) == 40
    assert set(data.dev.group_ids).isdisjoint(data.train.group_ids)
    assert len(values(lambda row: row % 200, data.dev)) == 20


@pytest.mark.parametrize("reads_pairs", [False, True])
def test_held_out_queries_keep_their_groups_among_distractors(reads_pairs):
    data = load(
        [{"query": sentence(row), "positive": sentence(row + 999), "user_id": row // 4} for row in range(80)]
    )
    collection = Collection.of(with_distractors(data, data.dev, reads_pairs, size=None))
    assert collection.group_ids == data.dev.group_ids


def test_each_file_of_a_mix_and_the_datamodule_follow_the_columns(tmp_path):
    file = write(tmp_path / "tickets.csv", tickets(shop=customer))
    keys = ["dataset=files", f"dataset.files.own.train={file}", "dataset.files.own.group=shop"]
    (mixed,) = load_datasets(compose_settings(keys).dataset)
    (alone,) = SlothDataModule(train=file, group="shop").datasets
    assert mixed.dev == alone.dev
    assert len(values(customer, alone.dev)) == 5


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%b %d, %Y", "%Y%m%d"]
)
def test_the_latest_rows_become_dev(form):
    data = load(tickets(created=lambda row: day(row).strftime(form)), "dataset.time=created")
    assert (len(data.train), len(data.dev), data.task.fields) == (360, 40, ())
    assert max(values(day, data.train)) < min(values(day, data.dev))


@pytest.mark.parametrize(
    "cell, cause",
    [
        (lambda row: "soon" if row == 6 else str(day(row)), "Row 7 .*'soon'"),
        (lambda row: f"{row % 12 + 1:02}/{row // 40 + 1:02}/2024", "day or the month"),
        (lambda row: "2024-01-01", "Too few rows are later"),
    ],
)
def test_dates_that_give_no_order_are_refused(cell, cause):
    with pytest.raises(SlothError, match=cause):
        load(tickets(created=cell), "dataset.time=created")


def test_folds_of_dated_rows_train_on_earlier_ones():
    data = read(tickets(created=lambda row: str(day(row))), "dataset.time=created")
    folds = make_folds(data, 5, SplitOptions())
    trained = [rows_to_train_on(data, fold) for fold in folds]
    assert list(map(len, trained)) == [360, 320, 280, 240, 200]
    for fold, train in zip(folds, trained, strict=True):
        assert max(values(day, train)) < min(map(day, fold))


def test_late_rows_of_an_earlier_group_are_not_scored():
    data = load(tickets(at=lambda row: row, customer_id=lambda row: (row + 4) // 8), "dataset.time=at")
    assert (indices(data.train), indices(data.dev)) == (set(range(364)), set(range(364, 400)))

    returning = tickets(at=lambda row: row, customer_id=lambda row: row % 50)
    assert indices(load(returning, "dataset.time=at").dev) == set(range(360, 400))
    with pytest.raises(SlothError, match=r"dataset\.group=none"):
        load(returning, "dataset.time=at", "dataset.group=customer_id")


@pytest.mark.parametrize(
    "name, words", [("split", ["train", "dev", "test"]), ("ml_use", ["TRAINING", "Validation", "test"])]
)
def test_a_split_column_is_followed(name, words):
    data = load(tickets(**{name: lambda row: words[max(row % 5 - 2, 0)]}))
    assert [values(lambda row: row % 5, split) for split in (data.train, data.dev, data.test)] == [
        {0, 1, 2},
        {3},
        {4},
    ]
    assert (data.task.label_column, data.task.fields, len(data.test.labels)) == ("label", (), 80)


def test_test_rows_are_never_trained_on_and_need_no_label():
    table = tickets(is_test=lambda row: row >= 300, label=lambda row: "ab"[row % 2] if row < 300 else "")
    data = load(table)
    assert (len(data.train), len(data.dev), data.test.labels) == (270, 30, None)
    assert indices(data.test) == set(range(300, 400))
    assert load(table, "dataset.split=none").test is None


def test_a_cell_that_names_no_split_is_refused():
    with pytest.raises(SlothError, match=r"Row 3 .*'tets'.*dataset\.split=none"):
        load(tickets(split=lambda row: ["train", "test", "tets"][row % 3]))


def test_classes_that_are_named_like_splits_stay_classes():
    data = load(tickets(label=lambda row: ["train", "test"][row % 2]))
    assert data.test is None and len(data.dev) == 40


def test_a_run_of_an_earlier_plan_draws_the_rows_that_it_drew():
    table = retweets()[:20] + retweets()[200:220]
    for row, cells in enumerate(table):
        cells |= {"customer_id": row // 2, "split": ["train", "test"][row // 30]}
    settings = settings_of()
    (data,) = read_datasets(settings, {"train": table}, needs_labels=True, plan_version=2)
    assert cut_down([data], settings, seed=0, plan_version=2)[0].dev.ids == ["1", "13", "22", "28"]
    assert make_folds(data, 5, SplitOptions(plan_version=2))[0] == [1, 4, 20, 24, 30, 31, 33, 39]


def test_an_interval_over_groups_is_as_wide_as_one_over_a_row_of_each():
    answers = np.arange(50) % 4 > 0
    by_group = score_interval("accuracy", np.ones(50), answers)
    repeated = (np.ones(400), answers.repeat(8))
    assert score_interval("accuracy", *repeated, group_ids=list(map(customer, range(400)))) == pytest.approx(
        by_group
    )
    assert np.ptp(score_interval("accuracy", *repeated)) < np.ptp(by_group) / 2


def test_runs_comparisons_and_evaluations_resample_groups(tmp_path, tiny_bert, monkeypatch):
    monkeypatch.setattr("sloth.training.results.write_report", lambda *_: None)
    # The rows of a shop are alike, so they are all right or all wrong.
    table = tickets(
        160, shop=customer, text=lambda row: sentence(row // 8), label=lambda row: "ab"[row // 8 % 2]
    )
    keys = {
        "dataset.group": "shop",
        "dataset.dev_fraction": 0.5,
        "trainer.max_steps": 1,
        "backbone": tiny_bert,
    }
    keys |= {"backbone.check_language": False, "wandb.mode": "disabled"}
    model = sloth.fit(table, **keys, output_dir=tmp_path / "run")

    predictions = rows(tmp_path / "run" / "predictions" / "file-dev.csv")
    is_right = [row["label"] == row["prediction"] for row in predictions]
    expected = score_interval("accuracy", np.ones(10), is_right[::8])
    assert metrics(tmp_path / "run")["dev"]["file"]["intervals"]["accuracy"] == pytest.approx(expected)

    dev = [table[int(row["id"]) - 1] for row in predictions]
    ungrouped = [{"text": row["text"], "label": row["label"]} for row in dev]
    assert model.evaluate(dev)["intervals"]["accuracy"] == pytest.approx(expected)
    assert np.ptp(model.evaluate(ungrouped)["intervals"]["accuracy"]) < np.ptp(expected) / 2

    # A second run that differs in one shop's answers is within noise, though it differs in eight rows.
    other = shutil.copytree(tmp_path / "run", tmp_path / "other")
    config = other / "config.yaml"
    config.write_text(config.read_text().replace("batch_size: 32", "batch_size: 16"))
    for row in predictions[:8]:
        row["prediction"] = "a" if row["prediction"] == "b" else "b"
    write(other / "predictions" / "file-dev.csv", predictions)
    (tested,) = compare_runs(find_runs([tmp_path])).tested
    assert tested.difference.high - tested.difference.low == pytest.approx(2 * 1.96 * 0.095, rel=0.1)


def test_two_models_are_compared_by_group():
    rows = Examples(
        list(map(str, range(80))), [("",)] * 80, ["a", "b"] * 40, group_ids=list(map(customer, range(80)))
    )
    task = make_task(TaskSpec("file", "binary", ("text",), "label", ("a", "b")))
    old = ["b", "a"] * 4 + rows.labels[8:]  # wrong about one customer
    assert compare_answers(task, rows, rows.labels, old, ["a", "b"])["verdict"] == "within noise"
    ungrouped = replace(rows, group_ids=None)
    assert compare_answers(task, ungrouped, rows.labels, old, ["a", "b"])["verdict"] == "better"


def test_inspect_reports_the_columns_and_what_dev_shares(tmp_path):
    train = tickets(customer_id=customer, split=lambda row: "train" if row < 320 else "test")
    train[1]["text"] = f"RT {train[0]['text']}"
    dev = tickets(10, text=lambda row: sentence(row + 1000), customer_id=lambda row: f"C{row * 20}")
    dev[5]["text"] = f"{train[9]['text']} #news"
    files = [write(tmp_path / "train.csv", train), write(tmp_path / "dev.csv", dev)]
    report = json.loads(command("inspect", *files, "--json"))
    assert (report["group"], report["groups"], report["near_duplicates"]) == ("customer_id", 40, 1)
    assert (report["split"], report["split_rows"]) == ("split", {"train": 320, "test": 80})
    assert (report["dev"]["near_duplicates"], report["dev"]["shared_groups"]) == (1, 2)
    assert sum("dev row" in problem for problem in report["problems"]) == 2
