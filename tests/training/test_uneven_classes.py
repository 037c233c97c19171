"""Tables with uneven classes and many categories: the trees, and the thresholds for macro F1."""

import json
import random
import re

import numpy as np
import pytest
from helpers import command, load_user_dataset, metrics
from made_up import filler, fit

import sloth
import sloth.runtime
from sloth.models.tasks import make_task
from sloth.runtime.calibration import Calibration
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines import trees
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


def listings(count, seed, breed_count=100):
    """Only the breed tells the label. Every fifth breed may be rare, but is still likelier to be common."""
    draw = random.Random(seed)
    rows = []
    for _ in range(count):
        breed = draw.randrange(breed_count)
        shares = (0.75, 0, 0.25) if breed % 5 == 0 else (breed % 2 + 0.25, 1.25 - breed % 2, 0)
        (label,) = draw.choices(["common", "fair", "rare"], shares)
        rows.append({"text": filler(draw, 6), "breed": f"b {breed}", "code": 7 * breed % 100, "label": label})
    return rows


def test_a_run_reads_a_category_with_many_values_and_answers_its_rare_class(tiny_bert, tmp_path):
    rows = [{name: row[name] for name in ("text", "breed", "label")} for row in listings(2000, 0)]
    model = fit(rows[:1500], tmp_path / "run", tiny_bert, rows[1500:], **{"dataset.text": ["text"]})
    scores = metrics(tmp_path / "run")["dev"]["file"]
    assert scores["macro_f1"] > max(scores["f1_at_0.5"], 0.55)
    assert scores["per_class"]["rare"]["threshold"] < scores["per_class"]["common"]["threshold"]

    new_rows = [*listings(200, 1), {"text": "a", "breed": "unheard of"}, {"text": "a", "breed": None}]
    assert 3 < sloth.load(tmp_path / "run").predict(new_rows).count("rare") < 30
    assert np.isfinite(model.predict_proba(new_rows)).all()


@pytest.mark.parametrize(
    ("name", "noise", "is_input"), [("race", 0.7, True), ("race", 0.05, False), ("breed_id", 0.7, True)]
)
def test_many_values_are_an_input_unless_they_all_but_settle_the_label_as_customers_do(name, noise, is_input):
    draw = random.Random(0)
    rows = []
    for value in draw.choices(range(150), [1 / rank for rank in range(1, 151)], k=1200):
        label = draw.choice("abc") if draw.random() < noise else "abc"[value % 3]
        rows.append({"text": filler(draw, 8), name: f"v{value}", "label": label})
    task = load_user_dataset(rows, text=["text"], fields="auto").task
    assert (task.table_fields == (name,)) == is_input


def test_sampled_rows_keep_the_odds_of_a_rare_class_among_numeric_codes(monkeypatch):
    monkeypatch.setattr(trees, "MAX_FITTED_CELLS", 3000)
    dataset = load_user_dataset(listings(3000, 0), text=["text"], fields=["code"])
    fitted = trees.TreeLearner().fit(make_task(dataset.task), dataset.train.texts, dataset.train.labels)
    new_rows = [dataset.task.schema.read({"text": "", "code": 7 * breed % 100}) for breed in range(100)]
    rare_shares = 1 / (1 + np.exp(-fitted.outputs(new_rows)[:, 2]))
    assert rare_shares[::5].mean() > 5 * rare_shares[1::5].mean()
    assert rare_shares.mean() == pytest.approx(0.05, abs=0.02)
