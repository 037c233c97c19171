"""Loss curves that no refactoring may move: each model, task kind and loss term, through `sloth.fit`.

After a change that is meant to move one, run this file with SLOTH_RENEW_GOLDEN=1 and read the diff.
"""

import json
import os
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import rows
from search_data import FAQ

import sloth

GOLDEN = Path(__file__).with_name("golden.json")
SAMPLE = Path(sloth.__file__).parent / "data" / "sample"
COMMON = {
    "batch_size": 8,
    "optim.lr": 1e-3,
    "trainer.max_steps": 6,
    "trainer.log_every_n_steps": 1,
    "trainer.accelerator": "cpu",
    "trainer.precision": "32-true",
    "wandb.mode": "disabled",
}
KINDS = ["multiclass", "binary", "regression", "multilabel", "ranking"]
REGS = ["smart", "smart_paper", "smart_fast", "siar", "bregman", "rdrop", "noise", "l2"]
CASES = {
    f"{model}-{name}": {"model": model} | keys
    for model in ("cross", "sbert")
    for name, keys in {
        **{kind: {"rows": kind} for kind in KINDS},
        **{reg: {"rows": "binary", "reg": reg} for reg in REGS},
        "mnrl": {"rows": "binary", "aux": "mnrl"},
        "distill": {"rows": "regression", "aux": "distill"},
        "mlm": {"rows": "multiclass", "objective": "mlm"},
        "three-tasks": {"dataset.limit": 16, "head": "mlp", "reg": "smart"},
    }.items()
}
CASES |= {
    "few-shot": {"rows": "multiclass", "few_shot": True},
    "sbert-matryoshka": {"rows": "ranking", "aux": "matryoshka"},
}


def sample(name, row_of):
    return [list(map(row_of, rows(SAMPLE / f"{name}-{split}.csv")[:24])) for split in ("train", "dev")]


def splits_of(kind):
    if kind == "ranking":
        pairs = [{"query": query, "positive": answer} for query, answer in FAQ]
        return pairs[:24], pairs[24:]
    if kind == "multilabel":
        tags = ("the", "a", "is")
        return sample("sentiment", lambda row: (row["text"], [tag for tag in tags if tag in row["text"]]))
    if kind == "multiclass":
        return sample("sentiment", lambda row: (row["text"], row["label"]))
    name = {"binary": "paraphrase", "regression": "similarity"}[kind]
    return sample(name, lambda row: (row["text1"], row["text2"], float(row["label"])))


@pytest.fixture(scope="module")
def backbone(tiny_bert, tmp_path_factory):
    """The tiny BERT, with weights that do not depend on how Transformers draws its own."""
    folder = shutil.copytree(tiny_bert, tmp_path_factory.mktemp("golden") / "bert")
    weights = {
        name: np.random.RandomState(zlib.crc32(name.encode()))
        .normal(name.endswith("LayerNorm.weight"), 0.1, each.shape)
        .astype(np.float32)
        for name, each in safetensors.numpy.load_file(folder / "model.safetensors").items()
    }
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    return folder


def curves_of(keys, backbone, folder):
    keys = COMMON | keys | {"backbone": backbone}
    splits = splits_of(keys.pop("rows")) if "rows" in keys else ()
    if keys.get("aux") == "distill":
        keys["aux.distill.teacher"] = folder / "teacher"
        sloth.fit(*splits, **COMMON, backbone=backbone, seed=1, output_dir=folder / "teacher")
    sloth.fit(*splits, **keys, output_dir=folder / "run")
    history = rows(folder / "run" / "history.csv")
    return {
        name: [float(row[name]) for row in history if row[name]]
        for name in history[0]
        if name.startswith("loss/")
    }


@pytest.mark.parametrize("name", CASES)
def test_a_loss_curve_stays(name, backbone, tmp_path, monkeypatch):
    monkeypatch.setattr("sloth.training.results.write_report", lambda *_: None)
    found, golden = curves_of(CASES[name], backbone, tmp_path), json.loads(GOLDEN.read_text())
    if os.environ.get("SLOTH_RENEW_GOLDEN"):
        golden[name] = found
        lines = (f"{json.dumps(case)}: {json.dumps(curves)}" for case, curves in golden.items())
        GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    assert len(found["loss/total"]) == 6
    assert found == {term: pytest.approx(curve, rel=1e-3, abs=1e-6) for term, curve in golden[name].items()}
