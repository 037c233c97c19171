"""Whole folders that each release wrote, weights and all. They are in SLOTH_RELEASES_DIR."""

import csv
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import absent, best_weights, command, metrics, rows

import sloth
import sloth.runtime
from sloth.lightning import SbertModule

# Each release's finished runs, and the keys that continue them.
RUNS = {
    ("b8e5937", "cross"): {"head": "mlp"},
    ("b8e5937", "sbert"): {"model": "sbert"},
    ("a02ade5", "few-shot"): {"train": "intents.csv"},
    ("a02ade5", "multilabel"): {"train": "tags.csv"},
    ("a02ade5", "ranking"): {"train": "faq.csv"},
    ("deadc09", "blend"): {"train": "orders.csv"},
    ("deadc09", "ngrams"): {"train": "words.csv"},
    ("deadc09", "windows"): {"train": "long.csv"},
    ("deadc09", "static"): {"train": "long.csv"},
    ("deadc09", "ordinal"): {"train": "ratings.csv", "dataset.kind": "ordinal"},
    ("deadc09", "two-tasks"): {
        "train": "two-labels.csv",
        "dataset.text": "text",
        "dataset.label": ["mood", "size"],
    },
    ("deadc09", "ranking"): {"train": "faq.csv"},
}
EACH_RUN = pytest.mark.parametrize(("release", "run"), list(RUNS))
EACH_RELEASE = pytest.mark.parametrize("release", ["b8e5937", "a02ade5", "deadc09"])
RESUME = {
    "backbone.name": "backbone",
    "wandb.mode": "disabled",
    "optim.lr": 2e-3,
    "model": "sbert",
    "reg": "smart",
}
RESUME |= {
    "trainer.max_epochs": 4,
    "checkpoint.every_n_steps": 10,
    "output_dir": "interrupted",
    "resume": True,
}


@pytest.fixture(autouse=True)
def expected(release, tmp_path, monkeypatch):
    """What the release answered. Each test works in a copy of its folder."""
    stored = Path(os.environ.get("SLOTH_RELEASES_DIR", "")) / release
    if not stored.is_dir():
        absent("SLOTH_RELEASES_DIR does not hold what earlier releases stored")
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "release", copy_function=shutil.copyfile))
    return json.loads(Path("expected.json").read_text())


def assert_answers(run, expected, tolerance=1e-4):
    model = sloth.load(run)
    if "query" in expected:
        hits = model.search(expected["query"], "faq.csv", k=3)
        assert [hit["score"] for hit in hits] == pytest.approx(expected["scores"], abs=tolerance)
        if "doc_ids" in expected:
            assert hits[0]["doc_id"] == expected["doc_ids"][0]  # the next two tie
    elif "probabilities" in expected:
        found = model.predict_proba(expected["inputs"], expected.get("task"))
        np.testing.assert_allclose(found, expected["probabilities"], atol=tolerance, rtol=0)
        if "classes" in expected:
            assert model.classes() == expected["classes"]
            assert model.predict(expected["inputs"]) == expected["predictions"]
    else:
        for task, own in expected.items():
            inputs = own["inputs"]
            found = (
                model.predict(inputs, task)
                if task == "similarity"
                else model.predict_proba(inputs, task)[:, 0]
            )
            assert list(found) == pytest.approx(own["values"], abs=tolerance), task


@EACH_RUN
def test_a_model_answers_as_it_did_and_can_be_continued(release, run, expected):
    assert_answers(run, expected[run])
    keys = {"optim.lr": 1e-12, "optim.head_lr": 1e-12, "trainer.max_steps": 1, "wandb.mode": "disabled"}
    sloth.fit(**RUNS[release, run], init_from=run, output_dir="next", **keys)
    torch.testing.assert_close(best_weights(Path("next")), best_weights(Path(run)))


@pytest.mark.parametrize(("release", "run"), [("deadc09", "blend"), ("deadc09", "ngrams")])
def test_a_blend_survives_an_update_from_a_small_sheet(release, run, expected):
    sheet = [row | {"text": f"{row['text']} indeed"} for row in rows(Path(RUNS[release, run]["train"]))[:40]]
    keys = {"trainer.max_steps": 2, "dataset.folds": 2, "wandb.mode": "disabled"}
    sloth.fit(sheet, init_from=run, output_dir="next", **keys)
    assert_answers("next", expected[run])


@pytest.mark.parametrize(("release", "run"), [("deadc09", "blend")])
def test_a_blend_on_amounts_asks_about_an_ambiguous_number(release, run):
    model = sloth.load(run)
    row = rows(Path(RUNS[release, run]["train"]))[0]
    with pytest.raises(sloth.SlothError, match="decimal mark"):
        model.predict(row | {"amount": "8.000"})
    written = model.predict_proba(row | {"amount": "8.000"}, decimal="comma")
    assert written == pytest.approx(model.predict_proba(row | {"amount": 8000}))


@pytest.mark.slow
@EACH_RUN
def test_a_model_exports(run):
    task = next(iter(metrics(Path(run))["dev"]))
    command("export", run, "--task", task, "-o", "exported")  # which checks it against the original
    assert Path("exported/model.onnx").exists() == (run not in ("blend", "ngrams", "windows"))
    exported = sloth.runtime.load("exported")
    texts = [["a lovely film"] * len(exported.predictor.task_spec(task).text_columns)]
    if exported.classes():
        np.testing.assert_allclose(
            exported.predict_proba(texts), sloth.load(run).predict_proba(texts, task), atol=1e-4
        )
    else:
        assert exported.predict(texts) == pytest.approx(sloth.load(run).predict(texts, task), abs=1e-4)


@EACH_RUN
def test_a_run_is_compared_and_reported(run):
    score = f"{100 * metrics(Path(run))['overall']:.2f}"
    command("report", run, "-o", "page.html")
    assert score in command("compare", run) and score in Path("page.html").read_text(encoding="utf-8")


@EACH_RELEASE
@pytest.mark.parametrize("lost", [None, "last.ckpt"])
def test_an_interrupted_run_ends_with_the_model_that_it_would_have_had(lost, expected):
    folder = Path("interrupted")
    first_row = {name: cell for name, cell in rows(folder / "history.csv")[0].items() if cell}
    if lost:
        (folder / "checkpoints" / lost).unlink()
    sloth.fit(**RESUME)
    assert_answers("interrupted", expected["interrupted"], 1e-2)
    assert not (folder / "model" / "trained_on.npy").exists()
    history = rows(folder / "history.csv")
    assert {name: history[0][name] for name in first_row} == first_row
    assert [float(row["epoch"]) for row in history if row["dev/overall"]] == [1, 2, 3, 4]


@pytest.mark.parametrize(("release", "options"), [("a02ade5", []), ("deadc09", ["--text", "positive"])])
def test_an_index_serves_without_being_rebuilt(options, expected):
    stored = {file: file.stat().st_mtime_ns for file in Path("index").glob("*.npy")}
    query = expected["ranking"]["query"]
    found = command("search", "ranking", "faq.csv", *options, "--index", "index", "--query", query)
    scores = [float(hit["score"]) for hit in csv.DictReader(found.splitlines())]
    assert scores[:3] == pytest.approx(expected["ranking"]["scores"], abs=1e-4)
    assert stored and stored == {file: file.stat().st_mtime_ns for file in stored}


@pytest.mark.parametrize("release", ["a02ade5"])
def test_a_stock_trainers_checkpoint_loads(expected):
    SbertModule.load_from_checkpoint("stock.ckpt").save("saved")
    assert_answers("saved", expected["stock.ckpt"])


@pytest.mark.parametrize("release", ["a02ade5"])
def test_a_start_whose_train_file_is_gone_is_warned_of_once():
    Path("intents.csv").rename("moved.csv")
    keys = {"trainer.max_steps": 1, "dataset.folds": 2, "wandb.mode": "disabled"}
    with pytest.warns(sloth.SlothWarning, match="no record of the rows") as said:
        sloth.fit("moved.csv", init_from="few-shot", output_dir="next", **keys)
    assert [each.category for each in said].count(sloth.SlothWarning) == 1
