"""Runs of two versions of a user's class are never taken for the same."""

import importlib
import json
import sys

import pytest
from helpers import TRAIN, command, metrics, run

import sloth
from sloth.errors import SlothError
from sloth.reports.runs.reading import find_runs

PARTS = """
from torch import nn
import their_helpers
from sloth.losses import Term

SCALE = 1.0
SEED = 0

class Head(nn.Linear):
    def forward(self, x):
        return SCALE * super().forward(x)  # a comment

class Penalty(Term):
    def forward(self, step):
        return their_helpers.size(step.vectors)
"""
HELPERS = "def size(x):\n    return x.abs().mean()\n"
KEYS = ["head._target_=their_parts.Head", "+reg.own._target_=their_parts.Penalty", "+reg.own.weight=0.1"]


@pytest.fixture
def edit(tmp_path, monkeypatch):
    def forget():
        for name in ("their_parts", "their_helpers"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write(old="", new=""):
        (tmp_path / "their_parts.py").write_text(PARTS.replace(old, new))
        (tmp_path / "their_helpers.py").write_text(HELPERS.replace(old, new))
        forget()

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write()
    yield write
    forget()


@pytest.mark.parametrize(
    ("old", "new", "settings"),
    [
        ("SCALE * ", "SCALE + 1 * ", 2),
        ("SCALE = 1.0", "SCALE = 10.0", 2),
        ("x.abs()", "x.square()", 2),
        ("a comment", "another remark", 1),
        ("SEED = 0", "SEED = 11", 1),
    ],
)
def test_compare_averages_only_runs_of_the_same_code(train, edit, old, new, settings):
    first = train(*KEYS)
    edit(old, new)
    table = json.loads(command("compare", first, train(*KEYS, "seed=1"), "--json"))["tables"][0]
    assert len(table["settings"]) == settings


def test_a_run_does_not_resume_with_other_code(train, edit, tmp_path):
    keys = [*KEYS, f"output_dir={tmp_path}/run", "resume=true"]
    before = metrics(train(*keys))
    assert metrics(train(*keys)) == before
    edit("x.abs()", "x.square()")
    with pytest.raises(SlothError, match=r"reg\.own\.code: was"):
        train(*keys)


def test_a_run_is_not_reused_once_its_starting_point_was_replaced(train, tmp_path):
    train(f"output_dir={tmp_path}/start")
    keys = [f"init_from={tmp_path}/start", f"output_dir={tmp_path}/run", "resume=true"]
    train(*keys)
    train(f"output_dir={tmp_path}/start", "overwrite=true", "seed=1")
    with pytest.raises(SlothError, match="start: was"):
        train(*keys)


@pytest.mark.slow
def test_a_sweep_trains_again_after_an_edit(quick, edit, tmp_path):
    def sweep():
        env = {"PYTHONDONTWRITEBYTECODE": "1"}
        run(*TRAIN, "-m", *quick, *KEYS, "hydra.sweep.dir=sweep", cwd=tmp_path, env=env)
        return len(find_runs([tmp_path / "sweep"]))

    assert (sweep(), sweep()) == (1, 1)
    edit("SCALE = 1.0", "SCALE = 10.0")
    assert sweep() == 2


@pytest.mark.filterwarnings("error::sloth.SlothWarning")
def test_loading_says_when_the_head_has_changed(train, edit):
    sloth.load(run := train(*KEYS))
    edit("SCALE = 1.0", "SCALE = -1.0")
    with pytest.warns(sloth.SlothWarning, match=r"their_parts\.Head has changed"):
        sloth.load(run, trust_code=True)
