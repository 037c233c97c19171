"""Uneven classes under macro F1: every route answers at the same thresholds."""

import json
import random
import re

import numpy as np
import pytest
from helpers import command
from made_up import filler, fit

import sloth
import sloth.runtime
from sloth.runtime.calibration import Calibration
from sloth.runtime.task_spec import TaskSpec
from sloth.training.updates.class_adapter import _carried_calibration
from sloth.training.updates.earlier_model import EarlierTask

pytestmark = pytest.mark.filterwarnings("ignore::sloth.errors.SlothWarning")

CUES = {"great": "common", "awful": "fair", "fire": "rare"}


def cued_rows(count, seed):
    draw = random.Random(seed)
    cues = draw.choices(list(CUES), (6, 3, 1), k=count)
    return [{"text": f"{filler(draw, 5)} {cue}", "label": CUES[cue]} for cue in cues]


@pytest.fixture(scope="module")
def run(tiny_bert, tmp_path_factory):
    """A model that is one encoder, with thresholds at which it answers every class."""
    folder = tmp_path_factory.mktemp("uneven") / "run"
    rows = cued_rows(100, 0)
    model = fit(rows, folder, tiny_bert, cued_rows(30, 1), baselines="none", few_shot=False)
    spec = json.loads((folder / "model/model.json").read_text())
    spec["calibration"]["file"]["threshold"] = model.predict_proba(rows).mean(0).tolist()
    (folder / "model/model.json").write_text(json.dumps(spec))
    return folder


def test_every_route_answers_at_the_thresholds(run, tmp_path, monkeypatch, capsys):
    model = sloth.load(run)
    texts = [row["text"] for row in cued_rows(40, 2)]
    answers = model.predict(texts)
    assert "rare" in answers
    assert answers != np.array(model.classes())[model.predict_proba(texts).argmax(1)].tolist()
    assert sloth.load(run, run).predict(texts) == answers

    assert "not always answer the likeliest class" in command("export", run, "-o", tmp_path / "export")
    assert sloth.runtime.load(tmp_path / "export").predict(texts) == answers

    monkeypatch.chdir(tmp_path / "export")
    recipe = re.search(r"```python\n(.*?)```", (tmp_path / "export/README.md").read_text(), re.DOTALL)[1]
    capsys.readouterr()
    exec(re.sub(r"outputs = model\(\[.*\]\)", f"outputs = model({texts!r})", recipe), {})
    assert capsys.readouterr().out.strip() == str(answers)


@pytest.mark.parametrize(
    ("kind", "renamed", "new", "expected"),
    [
        ("multiclass", "abc", "abnc", [0.5, 0.3, pytest.approx(0.3), 0.1]),
        ("multiclass", "abb", "abn", [0.5, 0.3, pytest.approx(0.3)]),
        ("binary", "abb", "ab", 0.5),
    ],
)
def test_an_update_carries_the_thresholds_over_to_changed_classes(kind, renamed, new, expected):
    old_task = TaskSpec("file", "multiclass", ("text",), "label", tuple(renamed))
    new_task = TaskSpec("file", kind, ("text",), "label", tuple(new))
    carried = _carried_calibration(Calibration(threshold=[0.5, 0.3, 0.1]), EarlierTask(old_task, new_task))
    assert carried.threshold == expected
