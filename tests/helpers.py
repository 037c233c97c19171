"""What several test files share."""

import csv
import json
import os
import subprocess
import sys
import time

import pytest
import pytorch_lightning as pl
import safetensors.torch
import torch
from typer.testing import CliRunner

from sloth.cli.app import app
from sloth.config.composing import compose_settings
from sloth.data.datasets.from_settings import load_datasets
from sloth.data.datasets.from_tables import load_user_datasets
from sloth.lightning.building import from_plan
from sloth.models.planning.cost import Cost
from sloth.models.planning.plan import Plan, without_data
from sloth.models.store.lineage import inherited_rows

ENVIRONMENT = {"OMP_NUM_THREADS": "1", "COLUMNS": "200"}
TRAIN = [sys.executable, "-m", "sloth.train"]


def absent(reason):
    """CI must run everything, so there a missing resource is a failure."""
    (pytest.fail if os.environ.get("SLOTH_REQUIRE_RESOURCES") else pytest.skip)(reason)


def run(*command, ok=True, env=None, **options):
    result = subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=os.environ | ENVIRONMENT | (env or {}),
        timeout=600,
        **options,
    )
    assert (result.returncode == 0) == ok, result.stdout + result.stderr
    return result


def command(*words):
    """Its standard output, from this process."""
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def start(*command, env=None, **options):
    return subprocess.Popen(
        list(map(str, command)),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | ENVIRONMENT | (env or {}),
        start_new_session=True,
        **options,
    )


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def metrics(folder):
    return json.loads((folder / "metrics.json").read_text())


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def best_weights(folder):
    return safetensors.torch.load_file(folder / "model" / "model.safetensors")


def checkpoint(folder):
    return torch.load(folder / "checkpoints" / "last.ckpt", weights_only=True)


def identical(ours, theirs):
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def planned(overrides):
    """Settings, with the choices that need no data."""
    return without_data(compose_settings(overrides))


def assemble(*overrides):
    """The settings, data sets and encoder of a run, without training."""
    settings = planned(overrides)
    module, data = from_plan(
        Plan(
            settings,
            load_datasets(settings.dataset),
            [],
            False,
            0,
            Cost(0, 0, 0, 1),
            inherited_rows(settings),
        )
    )
    return settings, data.datasets, module.encoder


def stock_trainer(**arguments):
    """Lightning's defaults, but silent and writing nothing unasked."""
    saves = any(isinstance(each, pl.callbacks.Checkpoint) for each in arguments.get("callbacks", []))
    silent = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return pl.Trainer(**silent | {"accelerator": "cpu", "enable_checkpointing": saves} | arguments)


def batch_of(encoder, datasets, task, examples=range(8)):
    dataset = next(each for each in datasets if each.name == task)
    split = dataset.train.take(examples)
    targets = None if split.labels is None else encoder.tasks[task].targets(split.labels)
    tokens = encoder.tokenize(task, split.texts)
    return encoder.pack(task, tokens, targets=targets, dataset=task, examples=list(examples), seed=5)


def load_user_dataset(*splits, **keys):
    (dataset,) = load_user_datasets(*splits, **keys)
    return dataset
