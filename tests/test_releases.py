"""Whole folders that each release wrote, weights and all. They are in SLOTH_RELEASES_DIR."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from helpers import absent, best_weights, command, metrics, rows

import sloth

RELEASES = ["b8e5937"]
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


@pytest.fixture(params=RELEASES, autouse=True)
def in_a_copy(request, tmp_path, monkeypatch):
    stored = Path(os.environ.get("SLOTH_RELEASES_DIR", "")) / request.param
    if not stored.is_dir():
        absent("SLOTH_RELEASES_DIR does not hold what earlier releases stored")
    monkeypatch.chdir(shutil.copytree(stored, tmp_path / "release", copy_function=shutil.copyfile))


def assert_answers_as_expected(run, tolerance):
    model = sloth.load(run)
    for task, expected in json.loads(Path("expected.json").read_text())[run].items():
        inputs = expected["inputs"]
        found = (
            model.predict(inputs, task) if task == "similarity" else model.predict_proba(inputs, task)[:, 0]
        )
        assert list(found) == pytest.approx(expected["values"], abs=tolerance), task


@pytest.mark.parametrize("run", ["cross", "sbert"])
def test_a_model_answers_as_it_did_and_can_be_continued(run):
    assert_answers_as_expected(run, 1e-4)
    keys = {"optim.lr": 1e-12, "trainer.max_steps": 1, "wandb.mode": "disabled", "output_dir": "next"}
    sloth.fit(model=run, head={"cross": "mlp", "sbert": "linear"}[run], init_from=run, **keys)
    torch.testing.assert_close(best_weights(Path("next")), best_weights(Path(run)))


@pytest.mark.slow
@pytest.mark.parametrize("run", ["cross", "sbert"])
def test_a_model_exports(run):
    command("export", run, "--task", "sentiment", "-o", "exported")  # which checks it against the original
    assert list(Path("exported").glob("*.onnx"))


def test_runs_are_compared_and_reported():
    assert all(name in command("compare", "cross", "sbert") for name in ("cross", "sbert"))
    command("report", "cross", "-o", "page.html")
    assert f"{100 * metrics(Path('cross'))['overall']:.2f}" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("lost", [None, "last.ckpt"])
def test_an_interrupted_run_ends_with_the_model_that_it_would_have_had(lost):
    folder = Path("interrupted")
    first_row = {name: cell for name, cell in rows(folder / "history.csv")[0].items() if cell}
    if lost:
        (folder / "checkpoints" / lost).unlink()
    sloth.fit(**RESUME)
    assert_answers_as_expected("interrupted", 1e-2)
    history = rows(folder / "history.csv")
    assert {name: history[0][name] for name in first_row} == first_row
    assert [float(row["epoch"]) for row in history if row["dev/overall"]] == [1, 2, 3, 4]
