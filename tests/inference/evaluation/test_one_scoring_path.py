"""Every route gives the same scores, and none of them changes the model."""

import json
import random

import numpy as np
import pytest
from helpers import command, metrics, rows
from search_data import FAQ, save
from sklearn.metrics import f1_score, matthews_corrcoef

import sloth
from sloth.data.scores import figures
from sloth.inference.model import loaded_models
from sloth.reports.runs.reading import Run


def reviews(count, seed, noise=0.15):
    generator = random.Random(seed)
    table = []
    for row in range(count):
        is_good = generator.random() < 0.3
        words = [("bad", "good")[is_good], *generator.choices(["the", "a", "very", "was", "film"], k=4)]
        label = ("no", "yes")[is_good != (generator.random() < noise)]
        table.append((" ".join([*words, f"{seed}x{row}"]), label))
    return table


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reviews")
    return {
        name: save(folder / f"{name}.csv", ["text", "label"], reviews(120, seed))
        for seed, name in enumerate(["train", "dev", "test"])
    }


@pytest.fixture(scope="module")
def keys(files):
    splits = [f"dataset.{name}={path}" for name, path in files.items()]
    learning = ["dataset.limit=null", "trainer.max_steps=75", "trainer.max_epochs=5", "optim.lr=3e-3"]
    return ["dataset=file", *splits, *learning, "baselines=none"]


@pytest.fixture(scope="module")
def run(train, keys):
    return train(*keys, "metric=matthews")


def test_matthews_can_be_the_main_metric(run):
    dev = metrics(run)["dev"]["file"]
    answers = rows(run / "predictions" / "file-dev.csv")
    expected = matthews_corrcoef([row["label"] for row in answers], [row["prediction"] for row in answers])
    assert dev["metric"] == "matthews"
    assert dev["matthews"] == pytest.approx(expected)
    low, high = dev["intervals"]["matthews"]
    assert 0 == dev["constant_score"] < low < expected < high


def test_f1_at_a_half_is_reported_with_its_interval(run, files):
    table = rows(files["test"])
    is_yes = sloth.load(run).predict_proba([row["text"] for row in table])[:, 1] > 0.5
    test = metrics(run)["test"]["file"]
    assert test["threshold"] != 0.5
    assert test["f1_at_0.5"] == pytest.approx(f1_score([row["label"] == "yes" for row in table], is_yes))
    low, high = test["intervals"]["f1_at_0.5"]
    assert low < test["f1_at_0.5"] < high


def test_validation_scores_the_best_step_as_the_end_of_the_run_does(run):
    stored = metrics(run)
    (best,) = [
        row
        for row in rows(run / "history.csv")
        if row["dev/overall"] and int(row["step"]) == stored["best_step"]
    ]
    for name in ("matthews", "f1", "f1_at_0.5", "accuracy"):
        assert float(best[f"dev/file/{name}"]) == pytest.approx(stored["dev"]["file"][name], abs=1e-5)


def test_the_dev_loss_is_that_of_the_whole_split(run, files):
    model = sloth.load(run)
    table = rows(files["dev"])
    probabilities = model.predict_proba([row["text"] for row in table])
    temperature = loaded_models(model).only.calibration("file").temperature
    logits = temperature * np.log(probabilities[:, 1] / probabilities[:, 0])
    signs = np.where([row["label"] == "yes" for row in table], 1, -1)

    losses = {row["step"]: row["dev/file/loss"] for row in rows(run / "history.csv") if row["dev/overall"]}
    logged = float(losses[str(metrics(run)["best_step"])])
    assert logged == pytest.approx(np.logaddexp(0, -signs * logits).mean(), abs=1e-4)


def test_evaluate_gives_the_runs_test_scores(run, files):
    scores = json.loads(command("evaluate", run, files["test"], "--json"))
    assert scores.pop("task") == "file"
    assert figures(scores) == pytest.approx(figures(metrics(run)["test"]["file"]))


def test_evaluating_leaves_the_model_as_it_was(run, files, tmp_path):
    model = sloth.load(run)
    texts = [text for text, _ in reviews(50, seed=7)]

    def state():
        stored = {file.name: file.read_bytes() for file in (run / "model").iterdir()}
        spec = loaded_models(model).only.spec.model_dump()
        return stored, spec, model.predict(texts), model.predict_proba(texts).tolist()

    before = state()
    unlike_dev = save(tmp_path / "noisy.csv", ["text", "label"], reviews(80, seed=8, noise=0.6))
    model.evaluate(unlike_dev, robustness=True, min_confidence=0.6, against=run)
    model.evaluate(files["dev"])
    model.evaluate(
        [(text, {"no": "con", "yes": "yes"}[label]) for text, label in reviews(9, 9)], rename={"no": "con"}
    )
    assert state() == before


def test_two_classes_of_a_multiclass_task_get_the_intervals_of_macro_means(train, keys):
    run = train(*keys, "dataset.kind=multiclass", "metric=f1")
    dev = metrics(run)["dev"]["file"]
    assert dev["f1"] == dev["macro_f1"] != dev["per_class"]["yes"]["f1"]
    assert dev["intervals"]["f1"] == dev["intervals"]["macro_f1"]

    score = Run.read(run).predictions("file").scorer("f1")  # as `sloth compare` resamples it
    assert score(np.ones((1, dev["rows"]))) == pytest.approx([dev["f1"]])


def test_a_ranker_that_has_learnt_nothing_has_gained_nothing(train, tmp_path):
    # Validation ranks these long documents in a cheaper way than the saved model's search does.
    preamble = "9 " * 40
    pairs = [(query, f"{preamble}{query} {answer}") for query, answer in FAQ]
    faq = save(tmp_path / "faq.csv", ["question", "answer"], pairs)
    data = ["dataset=file", f"dataset.train={faq}", f"dataset.dev={faq}", "dataset.limit=null"]
    standing_still = ["optim.lr=1e-30", "optim.head_lr=1e-30"]
    run = train(*data, *standing_still, "metric=mrr", "max_length=24", "long_texts=windows")

    stored = metrics(run)
    in_validation = float(rows(run / "history.csv")[0]["dev/file/mrr"])
    assert in_validation != pytest.approx(stored["dev"]["file"]["mrr"], abs=1e-4)
    assert stored["untouched"]["file"]["mrr"] == pytest.approx(stored["dev"]["file"]["mrr"])
    assert stored["dev"]["file"]["gain"]["mean"] == pytest.approx(0)

    ranker = sloth.load(run)
    before = loaded_models(ranker).only.spec.model_dump()
    ranker.evaluate(save(tmp_path / "other.csv", ["question", "answer"], FAQ))
    assert loaded_models(ranker).only.spec.model_dump() == before
