"""A kind of task that is only its classes and their lines in the registries works through every command."""

import json
import sys

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from helpers import command, metrics, rows, run
from sklearn.metrics import cohen_kappa_score
from torch.nn import functional as F

import sloth
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.data.labels.kinds import KINDS
from sloth.data.labels.kinds.classification import MulticlassLabels
from sloth.errors import SlothError
from sloth.inference.model import loaded_models
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.service import Service
from sloth.models.tasks import TASKS
from sloth.models.tasks.calibration import fit_calibration
from sloth.models.tasks.classification import Classification
from sloth.runtime.decoding import DECODERS, MulticlassDecoder, log_softmax
from sloth.runtime.task_spec import TaskSpec

TRAIN, DEV = (SAMPLE_DIR / f"sentiment-{split}.csv" for split in ("train", "dev"))
FILES = ("dataset=file", f"dataset.train={TRAIN}", f"dataset.dev={TRAIN}")  # so that it scores above 0


class PivotedLabels(MulticlassLabels):
    """Unlike any built-in kind, this one has fewer outputs than classes, and a metric of its own."""

    metric_names = ("kappa", "accuracy")
    own_metrics = {"kappa": cohen_kappa_score}  # noqa: RUF012


class PivotedDecoder(MulticlassDecoder):
    has_standard_head = False

    @property
    def size(self):
        return len(self.spec.classes) - 1

    def log_probabilities(self, outputs):
        return log_softmax(np.pad(outputs, ((0, 0), (1, 0))))


class Pivoted(Classification):
    def log_probabilities(self, outputs):
        return F.pad(outputs, (1, 0)).log_softmax(-1)


@pytest.fixture(scope="module", autouse=True)
def registered():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(KINDS, "pivoted", PivotedLabels)
        patch.setitem(DECODERS, "pivoted", PivotedDecoder)
        patch.setitem(TASKS, "pivoted", Pivoted)
        patch.setattr("sloth.reports.intervals.RESAMPLES", 20)
        yield


def test_every_kind_has_a_task():
    assert KINDS.keys() == TASKS.keys()


@pytest.fixture(scope="module")
def runs(train):
    keys = (*FILES, "dataset.kind=pivoted", "optim.lr=5e-3", "trainer.max_steps=24")
    return [train(*keys, f"reg={reg}", "trainer.check_val_every_n_epoch=8") for reg in ("none", "rdrop")]


def test_a_run_is_scored_by_its_metric(runs):
    scores, dev = metrics(runs[0])["dev"]["file"], rows(runs[0] / "predictions" / "file-dev.csv")
    expected = cohen_kappa_score([row["label"] for row in dev], [row["prediction"] for row in dev])
    assert (scores["metric"], scores["kappa"]) == ("kappa", pytest.approx(expected))
    assert "kappa" in scores["intervals"]


def test_it_is_inspected_evaluated_compared_and_reported(runs, tmp_path):
    assert json.loads(command("inspect", TRAIN, "--kind", "pivoted", "--json"))["kind"] == "pivoted"
    assert "typos" in json.loads(command("evaluate", runs[0], DEV, "--robustness", "--json"))["robustness"]
    (table,) = json.loads(command("compare", *runs, "--json"))["tables"]
    assert table["metric"] == "kappa" and all(each["verdict"] != "not tested" for each in table["settings"])
    command("report", *runs, "-o", tmp_path / "page.html")
    assert "kappa" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_it_predicts_serves_and_exports_its_encoder(runs, tmp_path):
    model = sloth.load(runs[0])
    command("predict", runs[0], DEV, "-o", tmp_path / "out.csv")
    first = rows(tmp_path / "out.csv")[0]
    with TestClient(
        make_app(Service(loaded_models(model), "tiny", None), Limits(), None), "http://127.0.0.1"
    ) as client:
        served = client.post("/predict", json={"inputs": first["text"]}).json()
    assert served[0]["label"] == first["prediction"] == model.predict([first["text"]])[0]
    command("export", runs[0], "--format", "transformers", "-o", tmp_path / "export")
    assert "pivoted" in (tmp_path / "export" / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("dataset.kind=pivoted head.prototypes=true", "no logit for each class"),
        ("dataset.kind=pivot", "no kind of task. Choose from: binary"),
        ("dataset.kind=mlm", "no kind of task"),
    ],
)
def test_what_cannot_work_is_refused(train, keys, message):
    with pytest.raises(SlothError, match=message):
        train(*FILES, *keys.split())


class Stepwise(Pivoted):
    """Output k is the logit of passing class k, having reached it."""

    def log_probabilities(self, outputs):
        return F.pad(F.logsigmoid(outputs).cumsum(-1), (1, 0)) + F.pad(F.logsigmoid(-outputs), (0, 1))


class StepwiseDecoder(PivotedDecoder):
    def log_probabilities(self, outputs):
        return Stepwise(self.spec).log_probabilities(torch.from_numpy(outputs)).numpy()


def test_calibration_keeps_the_likeliest_class(monkeypatch):
    monkeypatch.setitem(DECODERS, "pivoted", StepwiseDecoder)
    task = Stepwise(TaskSpec("stars", "pivoted", ("text",), "label", (1, 2, 3, 4, 5)))
    outputs = torch.randn(200, 4, generator=torch.Generator().manual_seed(0)) + 1
    calibration = fit_calibration(task, outputs, [row % 5 + 1 for row in range(200)])
    assert calibration.temperature > 2
    assert np.array_equal(
        task.predict_proba(outputs, calibration).argmax(1), task.predict_proba(outputs).argmax(1)
    )


def test_a_kind_without_class_logits_gets_no_prototypes_unasked(train):
    start = train(*FILES, "few_shot=true")
    run = train(*FILES, "dataset.kind=pivoted", f"init_from={start}")
    assert metrics(run)["dev"]["file"]["metric"] == "kappa"


def test_reading_and_splitting_labels_does_not_import_torch():
    program = f"""import sys
from sloth.data.splits.dev_set import with_dev
from sloth.data.datasets.from_tables import load_user_datasets
print(len(with_dev(*load_user_datasets({str(TRAIN)!r})).dev) > 0, "torch" in sys.modules)"""
    assert run(sys.executable, "-c", program).stdout.split() == ["True", "False"]
