"""A row gets one answer by every route and in every spelling, and what cannot be read is refused by name."""

import copy
import csv
import json
import random
import shutil
import zlib
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from helpers import command, load_user_dataset, rows
from made_up import filler

import sloth
import sloth.runtime
from sloth.data.datasets.in_memory import as_rows
from sloth.errors import SlothError, SlothWarning
from sloth.inference.model import loaded_models
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.service import Service
from sloth.runtime.inputs import read_rows
from sloth.runtime.legibility import Lexicon
from sloth.runtime.rows import cells_of
from sloth.sklearn import SlothClassifier

FULL_WIDTH = str.maketrans("AB.0123456789", "ＡＢ．０１２３４５６７８９")
ROW = {"text": "my order came", "code": "3", "amount": 11025.0}


def orders(count, seed):
    """An order is escalated if either its amount is large or its code is 3 or A1, but not both."""
    draw = random.Random(seed)
    table = []
    for _ in range(count):
        code = draw.choices(["1", "2", "3", "A1", "B2"], [6, 6, 6, 2, 1.5])[0]
        amount = round(draw.choice([-1, 1, 1, 1]) * 10 ** draw.uniform(1, 6), draw.choice([0, 2, 3]))
        is_escalated = (amount > 1000) != (code in ("3", "A1"))
        label = "escalate" if is_escalated else "routine"
        table.append({"text": filler(draw, 8), "code": code, "amount": amount, "label": label})
    return table


@pytest.fixture(scope="module")
def classifier(tiny_bert):
    frame = pd.DataFrame(orders(600, seed=0))
    config = {"trainer.max_steps": 4, "baselines": "blend", "dataset.fields": ["code", "amount"]}
    config["dataset.dev_fraction"] = 0.2
    return SlothClassifier(str(tiny_bert), config=config).fit(frame.drop(columns="label"), frame["label"])


@pytest.fixture(scope="module")
def folder(classifier, tmp_path_factory):
    folder = tmp_path_factory.mktemp("orders") / "model"
    classifier.model_.save(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return sloth.load(folder)


@pytest.fixture
def client(model):
    with TestClient(make_app(Service(loaded_models(model), "orders"), Limits(), None)) as client:
        yield client


def write_csv(path, table, separator=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(table[0]), delimiter=separator)
        writer.writeheader()
        writer.writerows(table)
    return path


def confidences(folder, file, *options):
    output = file.with_name("out.csv")
    command("predict", folder, file, "-o", output, *options)
    return [float(row["confidence"]) for row in rows(output)]


def spell_amount(amount, decimal, draw):
    grouping = draw.choice(["", ",", " ", "\u202f", "'"])
    digits = f"{abs(amount):,}".removesuffix(draw.choice([".0", ""])).replace(",", grouping)
    if decimal == "comma":
        digits = digits.translate(str.maketrans(".,", ",."))
    written = draw.choice(["{}", " {} ", "{} EUR", "R$ {}", "${}", "{}\xa0€"]).format(digits)
    if amount < 0:
        return draw.choice(["-{}", "−{}", "({})"]).format(written.strip())
    return written


def respell(row, decimal, draw):
    codes = [row["code"], row["code"].lower(), f" {row['code']}", f"{row['code']}."]
    codes.append(row["code"].translate(FULL_WIDTH))
    if row["code"].isdecimal():
        codes += [int(row["code"]), float(row["code"])]
    if row["amount"] is None:
        amount = draw.choice(["", None, "NA"])
    else:
        amount = spell_amount(row["amount"], decimal, draw)
    cells = [("text", row["text"]), ("code", draw.choice(codes)), ("amount", amount), ("note", "unread")]
    return dict(draw.sample(cells, len(cells)))


@pytest.mark.parametrize(("seed", "decimal"), [(1, "point"), (2, "comma")])
def test_a_row_gets_one_answer_by_every_route_and_spelling(
    classifier, folder, model, client, tmp_path, monkeypatch, seed, decimal
):
    draw = random.Random(seed)
    table = orders(60, seed)
    for row in draw.sample(table, 6):
        row["amount"] = None
    expected = model.predict_proba(table).max(1)
    assert len(set(expected.round(3))) > 5
    spelled = [respell(row, decimal, draw) for row in table]
    frame = pd.DataFrame(spelled)
    monkeypatch.setattr(classifier, "config", {"dataset.decimal": decimal})

    def in_python(given, model=model):
        return model.predict_proba(given, decimal=decimal).max(1)

    def served(inputs):
        return client.post("/predict", json={"inputs": inputs, "decimal": decimal}).json()

    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, spelled)))
    pd.DataFrame(table).to_parquet(tmp_path / "typed.parquet")
    answers = {
        "dicts": in_python(spelled),
        "columns": in_python(frame.to_dict("list")),
        "DataFrame": in_python(frame),
        "a dict at a time": np.concatenate([in_python(row) for row in spelled]),
        "a Series at a time": np.concatenate([in_python(row) for _, row in frame.iterrows()]),
        "ensemble": in_python(spelled, sloth.load(folder, shutil.copytree(folder, tmp_path / "copy"))),
        "scikit-learn": classifier.predict_proba(frame).max(1),
        "HTTP": [max(each["score"] for each in row) for row in served(spelled)],
        "HTTP, alone": [max(each["score"] for each in served(row)) for row in spelled],
    }
    for route, answer in answers.items():
        assert list(answer) == pytest.approx(expected, abs=1e-5), route

    labels = model.predict(table)
    chosen = [model.classes().index(label) for label in labels]
    confidence = model.predict_proba(table)[range(len(table)), chosen]
    files = [write_csv(tmp_path / f"{index}.csv", spelled, mark) for index, mark in enumerate(",;\t")]
    for file in [*files, tmp_path / "rows.jsonl", tmp_path / "typed.parquet"]:
        assert confidences(folder, file, "--decimal", decimal) == pytest.approx(confidence, abs=1e-5), file

    labelled = [row | {"label": plain["label"]} for row, plain in zip(spelled, table, strict=True)]
    assert model.evaluate(labelled, decimal=decimal)["auroc"] == model.evaluate(table)["auroc"]
    assert model.suggest(spelled, 5, decimal=decimal) == model.suggest(table, 5)
    weights = [
        [reason["weight"] for row in reasons for reason in row]
        for reasons in (model.explain(spelled[:3], decimal=decimal), model.explain(table[:3]))
    ]
    assert weights[0] == pytest.approx(weights[1], abs=1e-4)


@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("1,23,456", 123456),
        ("1.234.567", 1234567),
        ("1 234,5", 1234.5),
        ("50-", -50),
        ("1,5E+03", 1500),
        ("８０．５", 80.5),
    ],
)
def test_a_number_that_has_one_reading_needs_no_option(model, written, value):
    assert (
        loaded_models(model).ensemble().spec.schema.read(ROW | {"amount": written}).cells["amount"] == value
    )


@pytest.mark.parametrize("cell", ["eighty", "80k", "12.03.2024", "1,2,3", "A1", "13%", float("inf"), True])
def test_a_filled_cell_that_is_no_number_is_refused_by_row_and_column(model, cell):
    with pytest.raises(SlothError, match=r"Row 2 .* column amount"):
        model.predict([ROW, ROW | {"amount": cell}])


def test_training_and_inspect_refuse_a_stray_word_among_amounts(tmp_path):
    table = orders(300, seed=0)
    table[6]["amount"] = "see note"
    with pytest.raises(SlothError, match=r"Row 7 .*see note.* column amount"):
        load_user_dataset(table, fields=["amount"])
    with pytest.raises(SlothError, match=r"Row 7 .*see note.* column amount"):
        command("inspect", write_csv(tmp_path / "orders.csv", table))


@pytest.mark.parametrize("written", ["11.025", "11,025"])
def test_an_ambiguous_number_in_a_file_asks_unless_the_file_shows_its_mark(folder, tmp_path, written):
    table = [ROW | {"amount": written}, ROW | {"amount": "80"}]
    with pytest.raises(SlothError, match=r"Row 1 .*amount.*--decimal comma"):
        confidences(folder, write_csv(tmp_path / "rows.csv", table, ";"))

    table[1]["amount"] = "80,5" if "." in written else "80.5"
    expected = confidences(folder, write_csv(tmp_path / "plain.csv", [ROW]))
    assert confidences(folder, write_csv(tmp_path / "rows.csv", table, ";"))[:1] == pytest.approx(expected)


@pytest.fixture(scope="module")
def exported(folder, tmp_path_factory):
    export = tmp_path_factory.mktemp("export") / "onnx"
    command("export", folder, "--format", "onnx", "-o", export)
    return sloth.runtime.load(export)


@pytest.fixture
def routes(classifier, folder, model, client, exported, tmp_path):
    """For each route, a function from a list of dicts to the probability of each row's likelier class."""

    def served(table):
        response = client.post("/predict", json={"inputs": table})
        if response.status_code == 422:
            raise SlothError(response.json()["error"])
        return [max(each["score"] for each in row) for row in response.json()]

    def from_file(table):
        (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, table)))
        return [max(value, 1 - value) for value in confidences(folder, tmp_path / "rows.jsonl")]

    return {
        "Python": lambda table: list(model.predict_proba(table).max(1)),
        "scikit-learn": lambda table: list(classifier.predict_proba(table).max(1)),
        "export": lambda table: list(exported.predict_proba(table).max(1)),
        "HTTP": served,
        "file": from_file,
    }


def with_amounts(*amounts):
    return [ROW | {"amount": amount} for amount in amounts]


@pytest.mark.parametrize(
    ("written", "values"),
    [
        (["11.025", "80,50"], [11025, 80.5]),
        (["11,025", "80.5"], [11025, 80.5]),
        (["11.025", "80.5"], [11.025, 80.5]),
        (["11.025"], [11.025]),  # the column was trained with three decimals
    ],
)
def test_every_route_reads_an_ambiguous_number_by_the_evidence(model, routes, written, values):
    expected = model.predict_proba(with_amounts(*values)).max(1)
    for route, predict in routes.items():
        assert predict(with_amounts(*written)) == pytest.approx(expected, abs=1e-4), route


@pytest.mark.parametrize(
    "written", [["11,025"], ["8.000 €"], ["11.025", "80"], ["11.025", "80,5", "80.5"], ["11,025", 80.5]]
)
def test_every_route_asks_about_an_ambiguous_number_without_evidence(routes, written):
    options = {
        "Python": 'decimal="comma"',
        "scikit-learn": r"config=.*dataset\.decimal",
        "export": 'decimal="comma"',
        "HTTP": '"decimal": "comma"',
        "file": "--decimal comma",
    }
    for route, predict in routes.items():
        with pytest.raises(SlothError, match=f"Row 1.*amount.*{options[route]}"):
            predict(with_amounts(*written))


def trained_task(amounts):
    table = [row | {"amount": amounts[index % len(amounts)]} for index, row in enumerate(orders(60, seed=0))]
    return load_user_dataset(table, fields=["amount"]).task


@pytest.mark.parametrize(
    ("trained", "written", "value"),
    [
        ([80.25, 10796.07], "8.000", None),
        (["80.25", "12.5"], "8.000", None),
        (["80,25", "8.000"], "8.000", None),
        (["1,125", "0,5"], "1.250", None),
        ([80.25, 10796.07], "0.125", 0.125),
        ([80.25, 10796.07], 1.125, 1.125),
        ([80.25, 10796.07], Decimal("1.250"), 1.25),
        ([0.125, 3.5], "1.250", 1.25),
        (["1.250", "3.500"], "1.250", 1.25),
        (["1,125", "0,5"], "1,250", 1.25),
        (["1.859 €", "0.999 €"], "1.759 €", 1.759),
    ],
)
def test_a_lone_ambiguous_number_follows_the_training_column(trained, written, value):
    task = trained_task(trained)
    if value is None:
        with pytest.raises(SlothError, match="decimal mark"):
            as_rows(with_amounts(written), task)
    else:
        assert as_rows(with_amounts(written), task)[0].cells["amount"] == value


def test_training_asks_about_points_between_whole_amounts():
    with pytest.raises(SlothError, match=r"8\.000.*decimal mark"):
        trained_task(["80", "199", "8.000"])


def test_every_route_refuses_a_misspelt_or_absent_key(model, routes, tmp_path):
    without_amount = {"text": ROW["text"], "code": "3"}
    without_text = {"agent": "Bob Smith wrote this", "code": "3", "amount": 8000}
    for predict in routes.values():
        with pytest.raises(SlothError, match=r"Row 2 .*no amount.*amout"):
            predict([ROW, without_amount | {"amout": 5}])
        with pytest.raises(SlothError, match=r"Row 2 .*no amount"):
            predict([ROW, without_amount])
        with pytest.raises(SlothError, match=r"no text|text from text"):
            predict([without_text])
    with pytest.raises(SlothError, match=r"Row 2 .*no amount"):
        model.evaluate([row | {"label": "routine"} for row in (ROW, without_amount)])
    with pytest.raises(SlothError, match="text="):
        model.predict(without_text)
    expected = model.predict_proba(ROW | {"text": without_text["agent"], "amount": 8000})
    assert model.predict_proba(without_text, text="agent") == pytest.approx(expected)


def test_a_key_may_be_absent_as_often_as_it_was_empty_in_training():
    task = trained_task([None, 5.5, 20.0, 300.0])
    without_amount = {"text": ROW["text"]}
    for read in (as_rows, lambda table, task: read_rows(table, task.schema)):
        sparse = read([ROW, ROW, ROW, without_amount] * 25, task)
        assert [cells_of(row) for row in sparse[2:4]] == [{"amount": 11025}, {}]
        with pytest.raises(SlothError, match="no amount"):
            read([ROW] + [without_amount] * 99, task)
        with pytest.raises(SlothError, match="amout"):
            read([ROW] * 99 + [without_amount | {"amout": 5}], task)


def test_every_route_takes_keys_in_another_case(model, routes):
    shouted = {key.upper(): cell for key, cell in ROW.items()}
    for route, predict in routes.items():
        assert predict([shouted]) == pytest.approx(model.predict_proba(ROW).max(1), abs=1e-4), route


def test_a_percentage_is_the_share_that_a_spreadsheet_stores():
    table = [row | {"amount": f"{index}%"} for index, row in enumerate(orders(60, seed=0))]
    schema = load_user_dataset(table, fields=["amount"]).task.schema
    assert [schema.read(ROW | {"amount": cell}).cells["amount"] for cell in ("13%", 0.13)] == [0.13, 0.13]
    with pytest.raises(SlothError, match="percent sign"):
        schema.read(ROW | {"amount": 13})


def test_a_missing_column_is_refused_by_name(classifier, folder, model, client, tmp_path):
    misspelt = {"text": "my order came", "code": "3", "amuont": 11025.0}
    for given in (misspelt, [misspelt], [ROW, misspelt], pd.DataFrame([misspelt])):
        with pytest.raises(SlothError, match="amount"):
            model.predict(given)
    with pytest.raises(SlothError, match="amount"):
        classifier.predict([ROW, misspelt])
    with pytest.raises(SlothError, match="amount"):
        confidences(folder, write_csv(tmp_path / "rows.csv", [misspelt]))
    response = client.post("/predict", json={"inputs": [ROW, misspelt]})
    assert response.status_code == 422 and "amount" in response.json()["error"]


def test_empty_cells_and_bare_texts_get_the_same_answer(classifier, folder, model, client, tmp_path):
    texts = ["my order came with a box", "the paper came on time"]
    expected = model.predict_proba([{"text": text, "code": None, "amount": ""} for text in texts])
    assert model.predict_proba(texts) == pytest.approx(expected)
    assert model.predict_proba(pd.Series(texts, index=["a", "b"])) == pytest.approx(expected)
    assert classifier.predict_proba(texts) == pytest.approx(expected, abs=1e-5)
    assert client.post("/predict", json={"inputs": texts[0]}).status_code == 200
    (tmp_path / "lines.txt").write_text("\n".join(texts))
    assert len(confidences(folder, tmp_path / "lines.txt")) == 2


def test_what_a_copied_table_brings_along_changes_no_answer(folder, tmp_path, caplog):
    table = [ROW | {"text": f"my order came {index}", "amount": 10 + index} for index in range(8)]
    expected = confidences(folder, write_csv(tmp_path / "rows.csv", table))
    copied = (tmp_path / "rows.csv").read_text().replace("my order", "my\xa0order")
    (tmp_path / "copied.csv").write_text(f"```csv\n{copied}Total,,108\n```\n", encoding="utf-8")
    assert confidences(folder, tmp_path / "copied.csv")[:-1] == pytest.approx(expected, abs=0.01)
    assert "last row looks like a total" in caplog.text


def test_trees_of_format_3_still_know_their_categories(model):
    trees = copy.deepcopy(loaded_models(model).only.baselines["file"]["trees"])
    table = [loaded_models(model).ensemble().spec.schema.read(ROW | {"code": code}) for code in ("3", "A1.")]
    expected = trees.outputs(table)
    categories = trees.arrays["categories"]
    for now, then in ((b"3", b"3.0"), (b"a1", b"a1.")):
        categories[categories == zlib.crc32(now)] = zlib.crc32(then)
    assert trees.outputs(table) == pytest.approx(expected)


def test_letter_codes_among_digit_codes_are_categories(model):
    table = [ROW | {"code": code, "amount": 20} for code in ("A1", "B2")]
    assert model.predict_proba(table).argmax(1).tolist() == [0, 1]  # escalate, routine


def test_a_category_does_not_depend_on_a_blank_in_another_row():
    table = [row | {"code": ["3", "x", "y"][index % 3]} for index, row in enumerate(orders(60, seed=0))]
    schema = load_user_dataset(table, fields=["code"]).task.schema
    assert {schema.read(ROW | {"code": code}).cells["code"] for code in (3, 3.0, "3", "3.0")} == {"3"}
    assert schema.read(ROW | {"code": "1.10"}).cells["code"] == "1.10"


def test_one_row_gets_one_prediction(classifier, model):
    frame = pd.DataFrame([ROW])
    assert model.predict(frame.iloc[0]) == model.predict(ROW) == model.predict(frame) == ["routine"]
    assert classifier.predict(frame.iloc[0]).tolist() == ["routine"]


def test_a_placeholder_text_leaves_the_answer_to_the_other_columns(folder):
    model = sloth.load(folder)
    # The tiny vocabulary gets no lexicon of its own. To this one, every word that is spelled out is new.
    loaded_models(model).only.spec.lexicon = Lexicon(hashes=b"", limit=0.6)
    texts = ["", "-", "INV-20931", "สวัสดีครับ"]
    *placeholders, foreign = model.predict_proba([ROW | {"text": text} for text in texts]).max(1)
    assert placeholders == pytest.approx([placeholders[0]] * 3, abs=0.02) and placeholders[0] > 0.9
    assert foreign < 0.52 and model.predict_proba(["-"]).max() < 0.52


@pytest.mark.parametrize(
    ("column", "change"),
    [
        ("amount", lambda amount: amount * 100),
        ("amount", lambda amount: None),
        ("code", lambda code: f"plan {code}"),
    ],
)
def test_drift_sees_the_columns(folder, model, client, tmp_path, caplog, column, change):
    def served_drift(table):
        client.post("/predict", json={"inputs": table})
        lines = client.get("/metrics").text.splitlines()
        return next(float(line.split()[1]) for line in lines if line.startswith("sloth_drift"))

    usual = orders(500, seed=3)
    changed = [row | {column: change(row[column])} for row in usual]
    model.predict(usual)
    assert "drift" not in caplog.text
    model.predict(changed)
    assert f"column {column} has a drift" in caplog.text
    caplog.clear()
    confidences(folder, write_csv(tmp_path / "rows.csv", changed))
    assert f"column {column} has a drift" in caplog.text
    assert served_drift(usual) < 0.08 < served_drift(changed)


@pytest.mark.parametrize("options", [{"min_confidense": 0.9}, {"parameters": {"min_confidense": 0.9}}])
def test_the_server_refuses_an_unknown_option(client, options):
    response = client.post("/predict", json={"inputs": ROW} | options)
    assert response.status_code == 422 and "Did you mean min_confidence" in response.json()["error"]


def test_the_server_declines_the_rows_that_python_does(model, client):
    table = orders(30, seed=4)
    limit = float(np.median(model.predict_proba(table).max(1))) - 1e-4
    expected = model.predict(table, min_confidence=limit)
    served = client.post("/predict", json={"inputs": table, "min_confidence": limit}).json()
    chosen = [next((each["label"] for each in row if each["chosen"]), None) for row in served]
    assert chosen == expected and None in expected and any(expected)
    assert [row[0].get("declined", False) for row in served] == [label is None for label in expected]


def test_scikit_learn_names_each_column_that_it_does_not_read(tiny_bert):
    frame = pd.DataFrame(orders(200, seed=0)).rename(columns={"amount": "target_amount"})
    labels = frame["target_amount"] > 1000
    frame = frame[["text", "target_amount"]].assign(order_id=range(200))
    frame["target_amount"] *= np.random.default_rng(0).lognormal(0, 2, 200)
    classifier = SlothClassifier(str(tiny_bert), config={"trainer.max_steps": 2, "dataset.dev_fraction": 0.3})
    with pytest.warns(SlothWarning, match="does not read order_id"):
        classifier.fit(frame, labels)
    assert loaded_models(classifier.model_).ensemble().spec.fields == ("target_amount",)


def test_a_model_of_format_3_gets_its_schema_from_its_trees(folder, model, tmp_path):
    earlier = shutil.copytree(folder, tmp_path / "earlier")
    stored = json.loads((earlier / "model.json").read_text())
    types = [
        (column["name"], column["type"], column["percent"])
        for column in stored["tasks"][0].pop("typed_fields")
    ]
    assert types == [("code", "category", "refused"), ("amount", "number", "refused")]
    (earlier / "model.json").write_text(json.dumps(stored | {"format": 3}))
    table = orders(20, seed=5)
    assert sloth.load(earlier).predict_proba(table) == pytest.approx(model.predict_proba(table))
    assert sloth.load(earlier, folder).predict_proba(table) == pytest.approx(model.predict_proba(table))
