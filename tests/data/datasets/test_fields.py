"""Tables whose rows have several texts, categories, numbers and labels."""

import json
import math
import random

import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import command, load_user_dataset, metrics, rows
from made_up import accuracy, filler, fit, tickets
from markupsafe import escape

import sloth
from sloth.data.datasets.from_settings import load_datasets
from sloth.inference.model import loaded_models
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.service import Service
from sloth.lightning import SlothDataModule
from sloth.runtime.cells import as_number


@pytest.fixture(scope="module")
def run(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tickets") / "run"
    fit(tickets(600), folder, tiny_bert, baselines="blend", **{"dataset.dev_fraction": 0.3})
    return folder


def test_ids_and_columns_that_give_the_label_away_are_left_out_and_named(capsys):
    task = load_user_dataset(tickets(), fields="auto").task
    assert (task.text_columns, task.text_fields, task.table_fields) == (
        ("body",),
        ("subject",),
        ("plan", "amount"),
    )
    said = capsys.readouterr().err
    for reason in (
        "ticket_id (an id)",
        "opened (a date)",
        "queue (it gives the label",
        "note (it gives the label",
    ):
        assert reason in said


def test_columns_that_do_not_help_are_left_out():
    draw = random.Random(0)
    noise = [
        {"text": row["body"], "label": row["label"], "size": draw.random(), "title": filler(draw, 3)}
        for row in tickets()
    ]
    assert load_user_dataset(noise, fields="auto").task.fields == ()


def test_a_column_that_the_test_file_lacks_is_left_out():
    test = pd.DataFrame(tickets(10)).drop(columns="plan")
    assert load_user_dataset(tickets(), None, test, fields="auto").task.table_fields == ("amount",)


def test_named_columns_are_taken_as_they_are():
    assert load_user_dataset(tickets(), fields=["queue"]).task.fields == ("queue",)
    assert load_user_dataset(tickets(), fields=[]).task.fields == ()
    assert load_user_dataset(tickets(), fields=[], text=["subject", "body"]).task.is_pair
    with pytest.raises(sloth.SlothError, match="label is the text or the label"):
        load_user_dataset(tickets(), fields=["label"])


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("1,500", 1500),
        ("1,50", 1.5),
        ("$1,200.50", 1200.5),
        ("1.200,50 €", 1200.5),
        ("−3", -3),
        ("12%", 12),
        ("1e999", math.nan),
        ("n/a", math.nan),
        ("1.2.3", math.nan),
    ],
)
def test_numbers_as_people_write_them(text, number):
    assert as_number(text) == pytest.approx(number, nan_ok=True)


def test_every_kind_of_column_counts(run):
    assert "trees" in metrics(run)["baselines"] and accuracy(sloth.load(run), tickets(seed=1)) > 0.95


def test_gaps_new_categories_and_bare_texts_predict(run):
    model, new = sloth.load(run), tickets(seed=1)
    assert accuracy(model, [row | {"plan": "platinum"} for row in new]) > 0.7
    assert accuracy(model, [row | {"amount": None} for row in new]) > 0.7
    assert accuracy(model, [row | {"plan": "", "amount": ""} for row in new]) > 0.7
    bare = model.predict([f"{row['subject']} {row['body']}" for row in new])
    assert sum(one == row["label"] for one, row in zip(bare, new, strict=True)) > 0.7 * len(new)


def test_predict_names_every_column_that_it_read(run, tmp_path, caplog):
    pd.DataFrame(tickets(3)).to_csv(tmp_path / "new.csv", index=False)
    command("predict", run, tmp_path / "new.csv")
    assert "Predicted 3 rows from body, subject, plan and amount." in caplog.text

    (tmp_path / "bare.txt").write_text("fire in the box\nhello on time\n", encoding="utf-8")
    caplog.clear()
    command("predict", run, tmp_path / "bare.txt")
    assert "Predicted 2 rows" in caplog.text and "amount." not in caplog.text


def test_the_report_shows_the_other_columns_of_a_mistake_as_text(tiny_bert, tmp_path):
    markup = '=<img src=x onerror="alert(1)">é'
    train = [row | {"<i>plan": row["plan"]} for row in tickets(200)]
    # Two rows that differ only in their label, so that one of them is a mistake.
    odd = train[0] | {"ticket_id": 1, "subject": markup, "<i>plan": "", "amount": 1234567.5, "label": "calm"}
    dev = [*train[150:], odd, odd | {"ticket_id": 2, "label": "urgent"}]
    keys = {"text": "body", "label": "label", "dataset.fields": ["subject", "<i>plan", "amount"]}
    fit(train[1:150], tmp_path, tiny_bert, dev, **keys)

    (predictions,) = (tmp_path / "predictions").glob("*-dev.csv")
    fields = [json.loads(row["fields"]) for row in rows(predictions)]
    assert {"subject": markup, "<i>plan": None, "amount": 1234567.5} in fields
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f"subject</b> <bdi>{escape(markup)}</bdi>" in page
    assert "&lt;i&gt;plan</b> <bdi>–</bdi>" in page and "amount</b> <bdi>1234567.5</bdi>" in page
    assert "<img src=x" not in page and "<i>plan" not in page


def test_files_python_and_http_agree(run, tmp_path):
    model, new = sloth.load(run), tickets(20, seed=1)
    pd.DataFrame(new).to_csv(tmp_path / "new.csv", index=False)
    command("predict", run, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    expected = model.predict_proba(pd.DataFrame(new)).max(1)
    assert [float(row["confidence"]) for row in rows(tmp_path / "out.csv")] == pytest.approx(
        expected, abs=1e-5
    )
    with TestClient(make_app(Service(loaded_models(model), "tickets"), Limits(), None)) as client:
        served = client.post("/predict", json={"inputs": new}).json()
        assert [row[0]["score"] for row in served] == pytest.approx(expected, abs=1e-5)
        assert client.post("/predict", json={"inputs": new[0]}).json()[0]["label"] == served[0][0]["label"]
        refused = client.post("/predict", json={"inputs": {"plan": "gold"}})
        assert refused.status_code == 422 and "no body" in refused.text


def two_labels():
    labels = [(["bug", "bill", "idea"][row % 3], ["low", "high"][row % 2]) for row in range(240)]
    return [
        {"text": f"{kind}s {level}er {row}", "type": kind, "level.now": level if row % 5 else None}
        for row, (kind, level) in enumerate(labels)
    ]


def test_several_label_columns_share_their_dev_rows():
    settings = SlothDataModule(train=two_labels(), label=["type", "level.now"]).settings
    first, second = load_datasets(settings, {"train": two_labels()})
    assert (first.name, second.name, first.task.fields) == ("type", "level_now", ())
    assert {*first.dev.ids}.isdisjoint(second.train.ids) and {*second.dev.ids}.isdisjoint(first.train.ids)
    assert len(first.train) + len(first.dev) == 240 and len(second.train) + len(second.dev) == 192


def test_several_label_columns_train_a_task_each(tiny_bert, tmp_path):
    fit(two_labels(), tmp_path, tiny_bert, baselines="blend", dataset={"label": ["type", "level.now"]})
    model = sloth.load(tmp_path)
    assert [model.predict(["bills higher"], task) for task in model.tasks] == [["bill"], ["high"]]
    assert model.evaluate(two_labels(), "level_now")["accuracy"] == 1


def test_whole_numbers_that_all_differ_are_ids_unless_they_help():
    draw = random.Random(0)
    table = [
        row | {"amount": int(row["amount"] * 1e6) + at, "order": draw.randrange(10**9)}
        for at, row in enumerate(tickets())
    ]
    assert load_user_dataset(table, fields="auto").task.table_fields == ("plan", "amount")


def test_a_title_makes_a_pair_only_if_its_likeness_to_the_body_counts():
    draw, words = random.Random(0), [f"w{first}{second}" for first in "abcdefghij" for second in "klmnopqrst"]
    table = []
    for row in range(200):
        body, other = draw.sample(words, 12), draw.sample(words, 6)
        table.append(
            {"headline": " ".join(body[:6] if row % 2 else other), "body": " ".join(body), "label": row % 2}
        )
    assert load_user_dataset(table, fields="auto").task.text_columns == ("headline", "body")
    task = load_user_dataset([row | {"label": draw.randrange(2)} for row in table], fields="auto").task
    assert (task.text_columns, task.fields) == (("body",), ("headline",))


def test_a_category_that_is_named_like_a_title_can_give_the_label_away():
    table = [
        row | {"summary": {"urgent": "world news", "calm": "politics"}[row["label"]]} for row in tickets()
    ]
    assert "summary" not in load_user_dataset(table, fields="auto").task.fields


def test_a_semicolon_file_has_decimal_commas(tmp_path):
    (tmp_path / "rows.csv").write_text("text;weight;label\na red box;2,125;0\na blue box;2,12;1\n")
    texts = load_user_dataset(tmp_path / "rows.csv", fields=["weight"]).train.texts
    assert [row.cells["weight"] for row in texts] == [2.125, 2.12]


def test_rows_with_no_text_are_not_copies_of_one_row():
    table = [row | {"text": row["text"] * (at % 4 > 0)} for at, row in enumerate(two_labels())]
    keys = {"text": "text", "label": ["type", "level.now"], "dev_fraction": 0.3}
    first, _ = load_datasets(SlothDataModule(train=table, **keys).settings, {"train": table})
    assert ("",) in first.train.texts and ("",) in first.dev.texts


def test_a_text_that_only_one_class_has_gives_the_label_away(capsys):
    table = [row | {"comment": row["body"][::-1] * (row["label"] == "urgent")} for row in tickets()]
    assert "comment" not in load_user_dataset(table, text=["body"], fields="auto").task.fields
    assert "comment (it gives the label away)" in capsys.readouterr().err
