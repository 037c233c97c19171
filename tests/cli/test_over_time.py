"""From no labels to a model that stays good: suggest, explain, update, compare, drift, groups and matches."""

import json
import random

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import command, metrics, rows
from search_data import save
from typer.testing import CliRunner

import sloth
from sloth.cli.app import app
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.inference.labelling import covering, uncertain
from sloth.inference.model import loaded_models
from sloth.inference.serving.schemas import PredictRequest
from sloth.inference.serving.service import Service
from sloth.runtime.drift import WordCounts

WORDS = {"food": "soup", "post": "order", "bank": "card", "pets": "dog"}
FILLERS = ["my", "the", "was", "is", "and", "very", "not", "this", "for", "with", "you", "that"]
LEARN = ["dataset=file", "dataset.limit=null", "trainer.max_steps=120", "optim.lr=3e-3", "baselines=none"]
LEARN += ["trainer.check_val_every_n_epoch=99"]  # or an early epoch would be kept


def made_up(classes, count=120, seed=0, names=None):
    draw = random.Random(seed)
    texts = [
        (" ".join(draw.sample([*draw.sample(FILLERS, 5), WORDS[each]], 6)), each) for each in classes * count
    ]
    return [(text, (names or {}).get(label, label)) for text, label in texts[:count]]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    save(folder / "old.csv", ["text", "label"], made_up(["food", "post", "bank"]))
    for name, seed in (("new", 1), ("test", 2)):
        save(
            folder / f"{name}.csv",
            ["text", "label"],
            made_up(["food", "post", "pets"], seed=seed, names={"post": "mail & co."}),
        )
    save(
        folder / "pool.csv",
        ["sku", "text"],
        [(f"s{at}", text) for at, (text, _) in enumerate(made_up([*WORDS], seed=3))],
    )
    return folder


@pytest.fixture(scope="module")
def old(train, folder):
    return train(*LEARN, f"dataset.train={folder}/old.csv")


@pytest.fixture(scope="module")
def new(train, folder, old):
    return train(
        *LEARN, f"dataset.train={folder}/new.csv", f"init_from={old}", "dataset.rename.post=mail & co."
    )


def test_a_sheet_filled_in_part_is_a_training_file(train, tiny_bert, folder, old, tmp_path):
    command("suggest", tiny_bert, folder / "pool.csv", "-n", 40, "-o", sheet := tmp_path / "first.csv")
    first = rows(sheet)
    assert list(first[0]) == ["sku", "text", "guess", "label"] and len({row["sku"] for row in first}) == 40
    assert not any(row["guess"] or row["label"] for row in first)
    filled = [(row["sku"], row["text"], "wrong", "a" if "soup" in row["text"] else "b") for row in first[:30]]
    save(sheet, list(first[0]), filled + [row.values() for row in first[30:]])
    record = metrics(train("dataset=file", f"dataset.train={sheet}", "dataset.limit=null"))
    assert (
        record["train_rows"] + record["dev"]["file"]["rows"] == 30
        and not record["tasks"]["file"]["table_fields"]
    )

    command(
        "suggest", old, folder / "pool.csv", "-n", 500, "--labelled", sheet, "-o", tmp_path / "second.csv"
    )
    second = rows(tmp_path / "second.csv")
    assert {row["sku"] for row in second} == {f"s{at}" for at in range(120)} - {row[0] for row in filled}
    assert all(row["guess"] == "food" for row in second if "soup" in row["text"])
    with pytest.raises(SlothError, match="would be lost"):
        command("suggest", old, folder / "pool.csv", "-o", sheet)


def test_a_trained_model_asks_about_what_it_does_not_know(old, folder):
    texts = [row["text"] for row in rows(folder / "pool.csv")]
    assert sum("dog" in texts[place] for place in sloth.load(old).suggest(texts, 5)) >= 4


def test_picks_are_spread_over_the_clusters():
    vectors = torch.eye(4).repeat(25, 1) + 0.01 * torch.randn(
        100, 4, generator=torch.Generator().manual_seed(0)
    )
    assert {row % 4 for row in covering(vectors, 99, 3)} == {0, 1, 2}  # the last row is labelled
    assert {row % 4 for row in uncertain(vectors, torch.full((100, 2), 0.5), 4)} == {0, 1, 2, 3}


def test_the_word_that_decides_comes_first(old, folder, tmp_path):
    command("predict", old, folder / "old.csv", "--explain", "--top", 2, "-o", tmp_path / "out.csv")
    for row in rows(tmp_path / "out.csv"):
        # This model takes a text with none of its words for post, so no word speaks for that.
        assert row["because"].split("|")[0] == WORDS[row["label"]] or row["label"] == "post"
        assert (row["class1"], row["probability1"]) == (row["prediction"], row["confidence"]) and row[
            "class2"
        ] != row["class1"]
    long = " ".join([*(f"{number}" for number in range(50)), "soup soup soup soup"])
    assert sloth.load(old).explain([long, ""])[0][0]["word"] == "soup"


def test_a_pairs_reasons_name_their_side(train):
    model = sloth.load(train())
    (reasons,) = model.explain([("the cat", "a dog")], "similarity")
    assert {(each["column"], each["word"]) for each in reasons} == {
        ("text1", "the"),
        ("text1", "cat"),
        ("text2", "a"),
        ("text2", "dog"),
    }
    before, after = model.predict([("the cat", "a dog"), ("the", "a dog")], "similarity")
    assert next(each["weight"] for each in reasons if each["word"] == "cat") == pytest.approx(
        before - after, abs=1e-5
    )


def test_the_report_explains_the_worst_errors(old, tmp_path):
    save(
        tmp_path / "wrong.csv",
        ["text", "label"],
        [(f"{text} my", "bank") for text, _ in made_up(["food"], 8)],
    )
    command("evaluate", old, tmp_path / "wrong.csv", "-o", tmp_path / "run")
    command("report", tmp_path / "run", "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "Because of: soup" in page and "Likeliest: food" in page


@pytest.mark.parametrize("head", ["head.prototypes=false", "head.prototypes=true"])
@pytest.mark.parametrize("classes", [["food", "post"], ["food", "post", "bank"]])
def test_an_update_keeps_what_the_head_knew(train, folder, tmp_path, capsys, head, classes):
    save(tmp_path / "old.csv", ["text", "label"], made_up(classes))
    before = train(*LEARN, head, f"dataset.train={tmp_path}/old.csv")
    keys = [f"init_from={before}", "dataset.rename.post=mail & co.", "optim.lr=1e-12", "trainer.max_steps=1"]
    after = train(*LEARN, head, f"dataset.train={folder}/new.csv", *keys, "baselines=report")
    said = capsys.readouterr().err
    assert "new classes: pets" in said and ("no longer answer bank" in said) == ("bank" in classes)
    assert said.count("no longer answer") == ("bank" in classes)
    texts, odds = [text for text, _ in made_up(["food", "post"], 20, 5)], []
    for model, name in ((sloth.load(before), "post"), (sloth.load(after), "mail & co.")):
        found = dict(zip(model.classes(), model.predict_proba(texts).T, strict=True))
        odds.append((found[name] > found["food"]).tolist())
    assert odds[0] == odds[1] == [False, True] * 10


def test_an_update_reports_each_class_before_and_after(new):
    by_class = metrics(new)["update"]["file"]["per_class"]
    assert (
        by_class["pets"]["old"] == 0 and by_class["pets"]["new"] == 1 and by_class["mail & co."]["old"] > 0.6
    )


def test_renames_are_checked(train, folder, old):
    for keys, said in (
        ("dataset.rename.psot=food", "Did you mean post"),
        ("dataset.rename.post=x", "has no class x"),
    ):
        with pytest.raises(SlothError, match=said):
            train(*LEARN, f"dataset.train={folder}/new.csv", f"init_from={old}", keys)


def test_rows_of_unknown_classes_are_to_be_declined(old, folder):
    model, rename = sloth.load(old), {"post": "mail & co."}
    scores = model.evaluate(folder / "test.csv", rename=rename)
    assert (scores["rows"], scores["accuracy"], scores["unknown"]["classes"]) == (80, 1, {"pets": 40})
    assert scores["unknown"]["accuracy_of_all"] == pytest.approx(2 / 3) and scores["unknown"]["auroc"] > 0.6
    assert scores["coverage"]["curve"][0]["coverage"] == 1 and scores["coverage"]["curve"][0][
        "accuracy"
    ] == pytest.approx(2 / 3)
    pets = pd.read_csv(folder / "test.csv").query("label == 'pets'")["text"]
    declined = model.predict(pets, min_confidence=0.999).count(None) / 40
    scores = model.evaluate(folder / "test.csv", rename=rename, min_confidence=0.999)
    assert scores["unknown"]["declined"] == declined > 0


def test_a_worse_model_fails_the_command(old, new, folder):
    rename = ["--rename", "post=mail & co."]
    found = json.loads(command("evaluate", new, folder / "test.csv", "--against", old, *rename, "--json"))[
        "against"
    ]
    assert (found["verdict"], found["fixed"], found["broke"]) == ("better", 40, [])
    assert found["difference"] == pytest.approx(1 / 3) and found["interval"][0] < 1 / 3 < found["interval"][1]
    assert "within noise" in command("evaluate", new, folder / "test.csv", "--against", new)
    result = CliRunner().invoke(app, ["evaluate", str(new), f"{folder}/old.csv", "--against", str(old)])
    assert result.exit_code == 1 and "80 rows broke" in result.stdout and "worse" in str(result.exception)


def test_scores_are_compared_too(train):
    file = SAMPLE_DIR / "similarity-dev.csv"
    first, second = (sloth.load(train(f"seed={seed}")) for seed in (0, 1))
    found = first.evaluate(file, "similarity", against=second)
    assert found["against"]["new"] == pytest.approx(found["pearson"])
    assert found["against"]["old"] == pytest.approx(second.evaluate(file, "similarity")["pearson"])


def test_predict_and_the_server_tell_of_other_data(old, folder, capsys):
    model, other = sloth.load(old), [row["text"] for row in rows(SAMPLE_DIR / "sentiment-dev.csv")]
    model.predict([text for text, _ in made_up(["food", "post", "bank"], seed=9)])
    assert "unlike" not in capsys.readouterr().err
    said = CliRunner().invoke(app, ["predict", str(old), f"{SAMPLE_DIR}/sentiment-dev.csv"]).stderr
    service = Service(loaded_models(model), "any")
    assert np.isnan(service.drift())
    job = service.predict(PredictRequest(inputs=[[text] for text in other]))
    job.finish({loaded_models(model).only: torch.zeros(len(other), 32).numpy()})
    assert f"a drift of {service.drift():.2f}" in said


def test_drift_on_real_files(real_data):
    def texts(name):
        return [(row["text"],) for row in rows(real_data / name)]

    names = [
        "banking77",
        *(f"everyday/{name}" for name in ("en-irony", "en-subjectivity", "es-tweets", "zh-hotels")),
    ]
    tests = {name: texts(f"{name}/test.csv") for name in names}
    for name in names:
        summary = WordCounts.of(texts(f"{name}/train.csv"))
        assert [other for other in names if not summary.drift(tests[other]).is_large] == [name]


def test_groups_and_matches_keep_the_files_ids(tiny_bert, tmp_path):
    table, shop = (
        f"static:{tiny_bert}",
        ["the soup was cold", "my parcel is late", "", "cold was the soup", "My parcel is late"],
    )
    save(
        ours := tmp_path / "ours.csv", ["code", "name"], [(f"our {at}", text) for at, text in enumerate(shop)]
    )
    save(
        theirs := tmp_path / "theirs.csv", ["code", "name"], [("x y", "a dog"), ("y z", "late is my parcel")]
    )

    def column(name, *more):
        command("duplicates", table, ours, "--id", "code", *more, "-o", tmp_path / "out.csv")
        return [row[name] for row in rows(tmp_path / "out.csv")]

    assert column("group", "--groups") == ["1", "2", "3", "1", "2"]
    assert column("match_id", "--groups", "--against", theirs, "--min-score", 0.95) == [
        "",
        "y z",
        "",
        "",
        "y z",
    ]
    assert column("match_id", "--one-to-one", "--against", theirs, "--min-score", 0.95) == [
        "",
        "y z",
        "",
        "",
        "",
    ]
    assert column("id1", "--top", 1) == ["our 1"]
    assert "y z" in command("search", table, theirs, "--id", "code", "--query", "parcel")
    with pytest.raises(SlothError, match="no column sku"):
        command("predict", table, ours, "--id", "sku")


def test_other_numbers_are_other_things(tiny_bert, tmp_path):
    names = [f"the black cordless phone with a large screen, model {end}" for end in (41, 52, "41.", "")]
    save(ours := tmp_path / "ours.csv", ["code", "name"], [(f"c{at}", x) for at, x in enumerate(names)])
    save(theirs := tmp_path / "theirs.csv", ["ref", "name"], [("other", names[1])])
    words = [
        "duplicates",
        f"static:{tiny_bert}",
        ours,
        "--groups",
        "--id",
        "code",
        "-o",
        tmp_path / "out.csv",
    ]
    command(*words, "--min-score", 0.81)
    first, second, third, _ = (row["group"] for row in rows(tmp_path / "out.csv"))
    assert first == third != second
    command(*words, "--min-score", 0.81, "--against", theirs, "--against-id", "ref")
    assert [row["match_id"] for row in rows(tmp_path / "out.csv")] == ["", "other", "", "other"]
    with pytest.raises(SlothError, match="is a cosine"):
        command(*words, "--min-score", 90)


def test_messages_say_when_they_are_about_the_old_model(old, new, folder, caplog):
    model = sloth.load(new)
    model.evaluate(folder / "test.csv", against=old)
    assert "The old model lacks" in caplog.text and "to decline" not in caplog.text
    with pytest.raises(SlothError, match=r"^With the old model"):
        model.evaluate(folder / "test.csv", against=old, rename={"pets": "post"})
    with pytest.raises(SlothError, match="one table with the labels"):
        model.evaluate(["a dog"], ["pets"])
