"""What an earlier release stored must open, and mean the same. Never edit a folder under formats/."""

import json
import shutil
import zlib
from pathlib import Path

import pytest
import safetensors.torch
import torch

import sloth
from sloth.config.composing import compose_settings
from sloth.config.settings import fingerprint, parse_settings
from sloth.reports.html import write_report
from sloth.reports.runs.reading import Run
from sloth.training.run import Job
from sloth.training.worker import launch

STORED = sorted((Path(__file__).parent / "formats").glob("*/*"))
EACH = pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
PAIRS = [("a good film", "a bad film"), ("where is it?", "the train left")]


def made_up(name, shape):
    """The repository holds no weights, so they are a formula of their name and place."""
    places = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return (
        (torch.sin(places**2 + zlib.crc32(name.encode())) / 2 + name.endswith("norm.weight"))
        .float()
        .view(shape)
    )


def with_tensors(value, name=""):
    if isinstance(value, dict) and "shape" in value:
        tensor = made_up(name, value["shape"])
        return tensor.abs() + 1 if name in ("exp_avg_sq", "step") else tensor
    if isinstance(value, dict):
        return {int(key) if key.isdigit() else key: with_tensors(each, key) for key, each in value.items()}
    return list(map(with_tensors, value)) if isinstance(value, list) else value


def restore(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    outline = with_tensors(json.loads((folder / "outline.json").read_text()))
    safetensors.torch.save_file(outline["model"], folder / "model" / "model.safetensors")
    (folder / "checkpoints").mkdir()
    torch.save(outline["checkpoint"], folder / "checkpoints" / "last.ckpt")
    return folder


def answers(folder):
    model = sloth.load(folder)
    return [
        *model.predict_proba([text for text, _ in PAIRS], "sentiment").ravel().tolist(),
        *model.predict_proba(PAIRS, "paraphrase").ravel().tolist(),
        *model.predict(PAIRS, "similarity"),
    ]


@EACH
def test_the_model_gives_the_same_answers(stored, tmp_path):
    expected = json.loads((stored / "expected.json").read_text())["answers"]
    assert answers(restore(stored, tmp_path)) == pytest.approx(expected, abs=1e-5)


@EACH
def test_the_run_is_reported_and_keeps_its_name_in_a_sweep(stored, tmp_path):
    write_report([stored], tmp_path / "report.html")
    assert f"{100 * Run.read(stored).metrics['overall']:.2f}" in (tmp_path / "report.html").read_text(
        encoding="utf-8"
    )
    config = Run.read(stored).config
    del config["provenance"]
    assert (
        fingerprint(parse_settings(config).recipe())
        == json.loads((stored / "expected.json").read_text())["hash"]
    )


@EACH
def test_the_checkpoint_resumes(stored, tmp_path, monkeypatch):
    folder = restore(stored, tmp_path)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(folder / "model", "start")  # which these runs name as init_from
    (folder / "metrics.json").write_text(json.dumps(Run.read(folder).metrics | {"status": "interrupted"}))
    overrides = json.loads((stored / "expected.json").read_text())["overrides"]
    launch(Job(compose_settings([*overrides, "output_dir=run", "resume=true"])))
    run = Run.read(folder)
    assert (run.status, run.metrics["steps"]) == ("finished", 4)
    assert run.history["loss/total"][0] == Run.read(stored).history["loss/total"][0]
