"""Pairs of records: finding their columns, comparing them, and giving one answer by every route."""

import random

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import command, load_user_dataset, metrics, rows

import sloth
import sloth.runtime
from sloth.errors import SlothError
from sloth.inference.model import loaded_models
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.service import Service
from sloth.runtime.record_similarity import compare_records
from sloth.runtime.rows import cells_of

THINGS = ["phone", "train set", "book light", "dog bed", "film camera", "garden chair"]
KEYS = {"trainer.max_steps": 2, "trainer.accelerator": "cpu", "wandb.mode": "disabled"}


def catalogue(count=160, seed=0, left="left_{}", right="right_{}"):
    """Pairs that match if the left model number is in the right name, and the prices are close."""
    draw = random.Random(seed)
    table = []
    for row in range(count):
        name = f"{draw.choice(['red', 'blue', 'small'])} {draw.choice(THINGS)}"
        number = draw.randrange(1000, 9000)
        price = draw.randrange(10, 300)
        fault = draw.choice([None, None, "number", "price"])
        first = {"id": row, "name": name, "model": f"KX-{number}", "price": price}
        second = {"id": row, "name": f"{name} kx{number}", "model": None, "price": price + 0.5}
        if fault == "number":
            second["name"] = f"{name} kx{number + 7}"
        if fault == "price":
            second["price"] = 4.0 * price
        if row % 3 == 0:
            second["model"] = second["name"].split()[-1]
        cells = {left.format(key): cell for key, cell in first.items()}
        cells |= {right.format(key): cell for key, cell in second.items()}
        table.append(cells | {"match": int(fault is None)})
    return pd.DataFrame(table)


def task_of(table, **keys):
    return load_user_dataset(table, **{"fields": "auto"} | keys).task


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("left_{}", "right_{}"),
        ("{}_left", "{}_right"),
        ("{}_a", "{}_b"),
        ("{}1", "{}2"),
        ("ltable.{}", "rtable.{}"),
        ("Product 1 {}", "Product 2 {}"),
        ("{}", "{}_right"),
        ("acme_{}", "globex_{}"),
    ],
)
def test_the_sides_are_found_by_their_names(left, right, capsys):
    task = task_of(catalogue(40, left=left, right=right))
    stems = ["name", "price", "model"]
    assert task.record_columns == [tuple(map(left.format, stems)), tuple(map(right.format, stems))]
    assert task.label_column == "match"
    assert f"Leaving out {left.format('id')}, {right.format('id')}." in capsys.readouterr().err


@pytest.mark.parametrize(
    "columns",
    [
        ["sentence1", "sentence2", "source1", "source2"],
        ["question1", "question2", "qid1", "qid2"],
        ["left_name", "right_name", "left_id", "right_id"],
        ["body", "billing_city", "shipping_city", "billing_street", "shipping_street"],
    ],
)
def test_other_tables_are_no_records(columns):
    def cell(row, position):
        if position < 2 and "city" not in columns[position]:
            return f"the {THINGS[row % 6]} number {row + position} is late"
        return THINGS[(row + position) % 6]

    table = [
        {name: cell(row, at) for at, name in enumerate(columns)} | {"label": row // 20} for row in range(40)
    ]
    assert not task_of(table).reads_records


def test_named_sides_are_paired_by_position_and_named_texts_stay_a_plain_pair():
    table = catalogue(40).rename(columns={"right_name": "title", "right_price": "cost"})
    dataset = load_user_dataset(
        table, left=["left_price", "left_name", "left_model"], right=["cost", "title"]
    )
    assert dataset.task.record_columns == [("left_name", "left_price", "left_model"), ("title", "cost")]
    first = table.iloc[0]
    row = dataset.train.texts[0]
    assert dataset.task.full_texts(row) == (
        f"{first.left_name} | {first.left_price} | {first.left_model}",
        f"{first.title} | {first.cost:g}",
    )
    assert cells_of(dataset.task.swapped(row))["cost"] == first.left_price
    assert not task_of(catalogue(40), text=["left_name", "right_name"], label="match").fields


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"left": ["left_name"]}, "has two sides"),
        ({"left": ["left_name"], "right": ["right_nmae"]}, "no column 'right_nmae'"),
        ({"left": ["left_name"], "right": ["left_name"]}, "left_name twice"),
        ({"left": ["left_price"], "right": ["right_price"]}, "holds text"),
        ({"left": ["left_name", "match"], "right": ["right_name"], "label": "match"}, "match is the label"),
        ({"left": ["left_name"], "right": ["right_name"], "text": ["left_name"]}, "Leave dataset.text out"),
        ({"left": ["left_name"], "right": ["right_name"], "kind": "ranking"}, "read as a ranking"),
    ],
)
def test_wrong_sides_are_refused(keys, message):
    with pytest.raises(SlothError, match=message):
        task_of(catalogue(40), **keys)


def test_a_pair_of_columns_that_is_the_label_gets_a_warning(capsys):
    table = catalogue(40).assign(left_cluster=lambda table: table.left_id % 9)
    task_of(table.assign(right_cluster=table.left_cluster + 1 - table.match))
    assert "whether left_cluster and right_cluster are equal" in capsys.readouterr().err


def test_symmetric_features_ignore_the_order():
    first = ["Acme phone", "KX-1032", 20.0]
    second = ["acme cordless phone kx1032", "", 25.0]
    forward = compare_records(first, second, len, is_symmetric=True)
    np.testing.assert_array_equal(forward, compare_records(second, first, len, is_symmetric=True))


@pytest.fixture(scope="module")
def model(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("records") / "run"
    return sloth.fit(catalogue(300), dev=catalogue(80, seed=1), backbone=tiny_bert, output_dir=folder, **KEYS)


def test_the_similarities_decide_new_pairs(model):
    new = catalogue(100, seed=2)
    assert np.mean(model.predict(new) == new.match) > 0.97
    assert "similarities" in metrics(model.folder.parent)["blend"]["file"]["shares"]


def test_every_route_reads_the_same_records(model, tmp_path):
    new = catalogue(12, seed=3).drop(columns="match")
    expected = model.predict_proba(new)
    records = new.astype(object).where(new.notna(), None).to_dict("records")

    new.assign(left_price=[f"${price}.00" for price in new.left_price]).to_csv(
        tmp_path / "new.csv", index=False
    )
    command("predict", model.folder, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    written = rows(tmp_path / "out.csv")
    confidences = [expected[index, int(row["prediction"])] for index, row in enumerate(written)]
    assert [float(row["confidence"]) for row in written] == pytest.approx(confidences, abs=1e-4)

    with TestClient(make_app(Service(loaded_models(model), "products"), Limits(), None)) as client:
        answers = client.post("/predict", json={"inputs": records}).json()
        refusal = client.post("/predict", json={"inputs": [{"left_name": "a", "right_name": "b"}]})
    scores = [{part["label"]: part["score"] for part in answer} for answer in answers]
    np.testing.assert_allclose([list(map(row.get, sorted(row))) for row in scores], expected, atol=1e-4)
    assert refusal.status_code >= 400 and "left_price" in refusal.text

    model.export(tmp_path / "onnx", format="onnx")
    exported = sloth.runtime.load(tmp_path / "onnx")
    np.testing.assert_allclose(exported.predict_proba(records), expected, atol=1e-4)

    for route in (model, exported):
        with pytest.raises(SlothError, match="right_price"):
            route.predict(new.drop(columns="right_price"))


def test_an_update_keeps_the_records_in_the_models_order(model, tmp_path):
    more = catalogue(60, seed=4)
    more = more[more.columns[::-1]]
    keys = {"init_from": model.folder, "output_dir": tmp_path / "run", **KEYS}
    updated = sloth.fit(more, dev=catalogue(80, seed=1), **keys)
    new = catalogue(100, seed=2)
    assert np.mean(updated.predict(new) == new.match) > 0.97


def test_a_model_of_records_rescores_two_catalogues_by_their_columns(model, tiny_bert, tmp_path):
    pairs = catalogue(8, seed=5)
    for side in ("left", "right"):
        columns = pairs.filter(like=side).rename(columns=lambda name: name.split("_")[1])
        columns.to_csv(tmp_path / f"{side}.csv", index=False)
    words = ["duplicates", f"static:{tiny_bert}", tmp_path / "left.csv", "--against", tmp_path / "right.csv"]
    command(*words, "--rescore", model.folder, "-o", tmp_path / "out.csv")
    scores = {
        int(row["id1"]): float(row["score"]) for row in rows(tmp_path / "out.csv") if row["id1"] == row["id2"]
    }
    np.testing.assert_allclose([scores[row] for row in range(8)], model.predict_proba(pairs)[:, 1], atol=1e-4)

    columns.drop(columns="price").to_csv(tmp_path / "right.csv", index=False)
    with pytest.raises(SlothError, match="reads right_price, and the second file"):
        command(*words, "--rescore", model.folder)
