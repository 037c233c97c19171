"""An update starts from the whole earlier model, and keeps what it knew unless the new rows show better."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from helpers import metrics
from made_up import accuracy, filler, fit
from typer.testing import CliRunner

import sloth
from sloth.cli.app import app
from sloth.data.examples import Examples
from sloth.inference.evaluation.differences import compare_answers
from sloth.models.tasks import make_task
from sloth.runtime.labels import LabelSet
from sloth.runtime.task_spec import TaskSpec

FEW_FOLDS = {"dataset.folds": 2}
WORDS = {"food": "soup", "post": "phone", "bank": "card", "pets": "dog"}


def orders(count, seed, limit=100):
    """An order is urgent if two of three signs say so: a word, the plan and the amount."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        word = draw.choice(["fire", "hello"])
        plan = draw.choice(["gold", "free"])
        amount = round(200 * draw.random(), 2)
        signs = [word == "fire", plan == "gold", amount > limit]
        label = "urgent" if sum(signs) > 1 else "calm"
        rows.append({"text": f"{word} {filler(draw, 6)}", "plan": plan, "amount": amount, "label": label})
    return rows


def topics(classes, count, seed, names=None):
    """One word tells the class."""
    draw = random.Random(seed)
    return [
        {"text": f"{filler(draw, 5)} {WORDS[topic]}", "label": (names or {}).get(topic, topic)}
        for topic in (classes * count)[:count]
    ]


def refunds(count, seed):
    return [row | {"text": f"{row['text']} money back", "label": "refund"} for row in orders(count, seed)]


@pytest.fixture(scope="module")
def start(tiny_bert, tmp_path_factory):
    """Train a blend, and return its run folder."""

    def train(rows, **keys):
        folder = tmp_path_factory.mktemp("start")
        fit(rows, folder, tiny_bert, **{"baselines": "blend"} | keys)
        return folder

    return train


@pytest.fixture(scope="module")
def update(tiny_bert, tmp_path_factory):
    """Update a model, and return the new model and its run folder."""

    def train(earlier, rows, **keys):
        folder = tmp_path_factory.mktemp("update")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("sloth.training.results.write_report", lambda *_: None)
            return fit(rows, folder, tiny_bert, init_from=earlier, **keys), folder

    return train


@pytest.fixture(scope="module")
def orders_model(start):
    folder = start(orders(500, seed=0), **{"dataset.dev_fraction": 0.3})
    assert accuracy(sloth.load(folder), orders(200, seed=9)) > 0.93
    return folder


@pytest.fixture(scope="module", params=["n-grams", "encoder", "prototypes"])
def topics_model(start, request):
    """Each way in which a model can know its classes."""
    keys = {}
    if request.param != "n-grams":
        keys = {"baselines": "auto", "trainer.max_steps": 90, "optim.lr": 3e-3, "batch_size": 16}
        keys |= {"trainer.check_val_every_n_epoch": 99, "head.prototypes": request.param == "prototypes"}
    folder = start(topics(["food", "post", "bank"], 240, seed=0), **keys)
    assert accuracy(sloth.load(folder), topics(["food", "post", "bank"], 90, seed=9)) > 0.95
    return folder


def test_a_small_sheet_of_hard_rows_changes_no_answer(orders_model, update):
    earlier = sloth.load(orders_model)
    pool = orders(1000, seed=1)
    sheet = [pool[row] for row in np.argsort(earlier.predict_proba(pool).max(1))[:50]]
    model, run = update(orders_model, sheet, **FEW_FOLDS)

    test = orders(200, seed=9)
    np.testing.assert_allclose(model.predict_proba(test), earlier.predict_proba(test), atol=1e-6)
    comparison = metrics(run)["update"]["file"]
    assert metrics(run)["kept_earlier_model"] and comparison["verdict"] == "within noise"
    assert comparison["rows"] == 50 and comparison["old"] == pytest.approx(accuracy(earlier, sheet))


def test_a_real_gain_from_many_rows_is_taken(orders_model, update):
    test = orders(300, seed=9, limit=20)
    model, run = update(orders_model, orders(600, seed=2, limit=20))
    assert accuracy(sloth.load(orders_model), test) < 0.85 and accuracy(model, test) > 0.93
    assert metrics(run)["update"]["file"]["verdict"] == "better"
    assert "earlier" in metrics(run)["baselines"]


def test_a_file_without_the_models_columns_is_refused_by_name(orders_model, update):
    rows = [{"text": row["text"], "plan": row["plan"], "label": row["label"]} for row in orders(60, seed=1)]
    with pytest.raises(sloth.SlothError, match=r"reads amount.*update=false"):
        update(orders_model, rows)
    _, run = update(orders_model, rows, update=False, baselines="none")
    assert metrics(run)["status"] == "finished"


def test_new_classes_are_learnt_one_update_after_another(orders_model, update):
    model, run = update(orders_model, orders(35, seed=1) + refunds(15, seed=2), **FEW_FOLDS)
    assert accuracy(model, orders(200, seed=9)) > 0.92 and accuracy(model, refunds(50, seed=8)) > 0.9

    praise = [row | {"text": f"{row['text']} lovely thanks", "label": "praise"} for row in orders(65, seed=3)]
    model, _ = update(run, orders(35, seed=4) + praise[:15], **FEW_FOLDS)
    assert model.classes() == ["calm", "urgent", "refund", "praise"]
    assert accuracy(model, orders(200, seed=9)) > 0.92
    assert accuracy(model, refunds(50, seed=8)) > 0.9 and accuracy(model, praise[15:]) > 0.9


def test_a_class_that_the_sheet_lacks_is_kept_beside_a_new_one(topics_model, update):
    model, _ = update(topics_model, topics(["food", "post", "pets"], 45, seed=1), **FEW_FOLDS)
    assert accuracy(model, topics(["food", "post", "bank"], 90, seed=9)) > 0.9
    assert accuracy(model, topics(["pets"], 30, seed=9)) > 0.6


def test_merged_classes_keep_the_rows_of_both(topics_model, update):
    sheet = topics(["food", "post", "bank"], 30, seed=1)
    model, _ = update(topics_model, sheet, **{"dataset.rename.bank": "post"}, **FEW_FOLDS)
    test = topics(["food", "post", "bank"], 90, seed=9, names={"bank": "post"})
    assert sorted(model.classes()) == ["food", "post"] and accuracy(model, test) > 0.95
    assert model.evaluate(test, against=topics_model, rename={"bank": "post"})["against"]["old"] > 0.95


@pytest.mark.parametrize("keys", [FEW_FOLDS, {"baselines": "none"}])
def test_a_rename_reaches_the_rows_of_the_new_files(orders_model, update, keys):
    def half_renamed(rows):
        names = [{"urgent": "hot"}, {}]
        return [row | {"label": names[at % 2].get(row["label"], row["label"])} for at, row in enumerate(rows)]

    keys = keys | {"dataset.rename.urgent": "hot", "test": half_renamed(orders(200, seed=9))}
    model, run = update(orders_model, half_renamed(orders(40, seed=1)), **keys)
    assert sorted(model.classes()) == ["calm", "hot"]
    assert metrics(run)["test"]["file"]["rows"] == 200
    if "baselines" not in keys:
        assert metrics(run)["test"]["file"]["accuracy"] > 0.93


def test_several_labels_are_kept_where_a_sheet_has_one_to_a_row(start, update):
    def tagged(classes, count, seed, size):
        draw = random.Random(seed)
        sets = [sorted(draw.sample(classes, size)) for _ in range(count)]
        return [{"text": " ".join([filler(draw, 4), *map(WORDS.get, tags)]), "label": tags} for tags in sets]

    earlier = start(tagged(["food", "post", "bank"], 200, seed=0, size=2))
    sheet = [row | {"label": row["label"][0]} for row in tagged(["food", "bank", "pets"], 45, seed=1, size=1)]
    model, _ = update(earlier, sheet, **FEW_FOLDS)
    test = tagged(["food", "post", "bank"], 60, seed=9, size=2) + tagged(["pets"], 20, seed=9, size=1)
    answers = [set(labels) for labels in model.predict(test)]
    assert [labels - {"pets"} for labels in answers] == list(map(set, sloth.load(earlier).predict(test)))
    assert ["pets" in labels for labels in answers] == [False] * 60 + [True] * 20


def test_scores_keep_their_scale_and_their_columns(start, update):
    def priced(count, seed):
        rows = orders(count, seed)
        return [row | {"label": round(row["amount"] / 40 + 5 * ("fire" in row["text"]), 1)} for row in rows]

    earlier = start(priced(300, seed=0), **{"dataset.fields": ["amount"]})
    model, _ = update(earlier, [row for row in priced(60, seed=1) if 2 < row["label"] < 6], **FEW_FOLDS)
    test = priced(100, seed=9)
    assert model.predict(test) == pytest.approx(sloth.load(earlier).predict(test), abs=1e-5)


def test_several_tasks_are_kept_together_or_one_at_a_time(start, update):
    def with_two_labels(count, seed):
        rows = topics(["food", "post", "bank"], count, seed)
        moods = random.Random(seed).choices(["great", "awful"], k=count)
        pairs = zip(rows, moods, strict=True)
        return [{"text": f"{mood} {row['text']}", "topic": row["label"], "mood": mood} for row, mood in pairs]

    both = {"dataset.label": ["topic", "mood"]}
    earlier = start(with_two_labels(200, seed=0), **both)
    test = with_two_labels(60, seed=9)
    model, _ = update(earlier, with_two_labels(30, seed=1), **both)
    for task in ("topic", "mood"):
        assert model.predict(test, task) == [row[task] for row in test]

    sheet = [{"text": row["text"], "label": row["topic"]} for row in with_two_labels(30, seed=1)]
    model, _ = update(earlier, sheet, **FEW_FOLDS)
    assert model.predict(test, "topic") == [row["topic"] for row in test]


def test_another_task_borrows_only_the_encoder(orders_model, update):
    model, run = update(orders_model, topics(["food", "post", "bank"], 90, seed=0), baselines="blend")
    assert model.classes() == ["bank", "food", "post"] and "update" not in metrics(run)
    assert accuracy(model, topics(["food", "post", "bank"], 30, seed=9)) == 1


def test_an_interrupted_update_resumes(orders_model, tiny_bert, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    keys = {"init_from": orders_model, **FEW_FOLDS}
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("sloth.training.cross_validation.cross_validate", interrupt)
        fit(orders(40, seed=1), tmp_path, tiny_bert, **keys)
    with pytest.raises(sloth.SlothError, match="resume=true"):
        sloth.load(tmp_path)
    assert (
        accuracy(fit(orders(40, seed=1), tmp_path, tiny_bert, resume=True, **keys), orders(200, seed=9))
        > 0.93
    )


def test_a_teacher_reads_its_own_columns(orders_model, tiny_bert, tmp_path, monkeypatch):
    from sloth.inference.ensemble import Ensemble

    asked = []
    estimate = Ensemble.estimate

    def record(ensemble, texts):
        answers = estimate(ensemble, texts)
        if ensemble.members[0].folder.parent == orders_model:
            asked.append((texts, ensemble.decode(answers.estimates)))
        return answers

    monkeypatch.setattr(Ensemble, "estimate", record)
    rows, unlabelled = orders(60, seed=1), orders(80, seed=2)
    keys = {
        "aux": "distill",
        "aux.distill.teacher": orders_model,
        "dataset.fields": None,
        "baselines": "none",
    }
    fit(rows, tmp_path / "student", tiny_bert, unlabelled=unlabelled, **keys)
    expected = sloth.load(orders_model).predict(rows + unlabelled)
    expected = {row["text"]: answer for row, answer in zip(rows + unlabelled, expected, strict=True)}
    assert len(asked) == 3  # the train rows, the unlabelled ones, and both just now
    for texts, answers in asked:
        assert answers == [expected[text] for (text,) in texts]

    with pytest.raises(sloth.SlothError, match="teacher reads plan, amount"):
        fit(rows, tmp_path / "other", tiny_bert, unlabelled=[row["text"] for row in unlabelled], **keys)


def test_a_new_class_does_not_hide_a_loss_on_the_old_ones(start, tmp_path):
    old = start(topics(["food", "post", "bank"], 150, seed=0))
    spoilt = topics(["bank"], 48, seed=2, names={"bank": "post"}) + topics(
        ["food"], 4, seed=3, names={"food": "bank"}
    )
    new = start(topics(["food", "post", "pets"], 150, seed=1) + spoilt)
    test = topics(["food", "post"], 80, seed=9) + topics(["bank"], 15, seed=9) + topics(["pets"], 60, seed=9)
    pd.DataFrame(test).to_csv(tmp_path / "test.csv", index=False)

    result = CliRunner().invoke(
        app, ["evaluate", str(new), f"{tmp_path}/test.csv", "--against", str(old), "--json"]
    )
    against = json.loads(result.stdout)["against"]
    assert result.exit_code == 1 and against["verdict"] == "worse" and against["difference"] > 0
    assert against["shared"]["rows"] == 95 and against["shared"]["old"] == 1


def test_a_new_label_does_not_hide_a_loss_on_the_old_ones():
    task = make_task(TaskSpec("file", "multilabel", ("text",), "label", ("a", "b", "c")))
    truth = [LabelSet("abc")] * 60
    rows = Examples(list(map(str, range(60))), [("",)] * 60, truth)
    new = [LabelSet("bc")] * 20 + truth[20:]
    comparison = compare_answers(task, rows, new, [LabelSet("ab")] * 60, old_classes=("a", "b"))
    assert (comparison["verdict_on_all"], comparison["verdict"]) == ("better", "worse")
    assert comparison["shared"]["new"] == pytest.approx(0.9)
