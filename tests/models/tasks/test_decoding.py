"""Decoding in NumPy, and its copy in torch that an ONNX export traces."""

import sys

import numpy as np
import pytest
import torch
from helpers import run

from sloth.inference.export.heads import traceable_predict_proba
from sloth.models.tasks import make_task
from sloth.runtime.calibration import Calibration, OutOfDistributionCalibration
from sloth.runtime.decoding import make_decoder
from sloth.runtime.task_spec import TaskSpec


def spec_of(kind, **keys):
    return TaskSpec("task", kind, ("first", "second"), "label", **keys)


@pytest.mark.parametrize(
    "spec",
    [
        spec_of("binary", classes=("no", "yes")),
        spec_of("multiclass", classes=("a", "b", "c")),
        spec_of("ordinal", classes=(1, 2, 3, 4)),
        spec_of("multilabel", classes=("a", "b", "c")),
        spec_of("regression", low=-10, high=30),
        spec_of("regression", low=1, high=2, activation="sigmoid"),
        spec_of("regression", activation="identity"),
        spec_of("ranking", low=1, high=3),
    ],
    ids=lambda spec: f"{spec.kind}-{spec.activation}",
)
@pytest.mark.parametrize("familiarity", [None, OutOfDistributionCalibration(half_at=1, width=2)])
@pytest.mark.filterwarnings("error")
def test_the_exported_graph_computes_what_the_decoder_does(spec, familiarity):
    task = make_task(spec)
    calibration = Calibration(temperature=1.7, familiarity=familiarity)
    outputs = 4 * torch.randn(20, task.size, generator=torch.Generator().manual_seed(0))
    outputs[:2, 0] = torch.tensor([5000, -5000])  # which must not overflow

    estimates = make_decoder(spec).predict_proba(outputs.numpy(), calibration)

    np.testing.assert_allclose(estimates, traceable_predict_proba(task, outputs, calibration), atol=1e-12)


def test_a_threshold_changes_the_label_and_its_confidence():
    decoder = make_decoder(spec_of("binary", classes=("no", "yes")))
    estimates = decoder.predict_proba(np.log([[3 / 2], [4]]))
    y_pred = decoder.predict_indices(estimates, threshold=0.7)
    assert decoder.to_labels(y_pred) == ["no", "yes"]
    assert decoder.confidence(estimates, y_pred) == pytest.approx([0.4, 0.8])


def test_each_of_several_labels_has_its_own_threshold():
    decoder = make_decoder(spec_of("multilabel", classes=("a", "b")))
    estimates = np.array([[0.3, 0.6]])
    y_pred = decoder.predict_indices(estimates, threshold=[0.2, 0.7])
    assert decoder.to_labels(y_pred) == [("a",)]
    assert decoder.confidence(estimates, y_pred) == pytest.approx([0.3 * 0.4])


def test_decoding_planning_and_reports_do_not_import_torch():
    modules = "runtime.decoding", "models.planning.plan", "reports.model_card", "reports.comparison"
    program = f"import sys, {', '.join(f'sloth.{name}' for name in modules)}; print('torch' in sys.modules)"
    assert run(sys.executable, "-c", program).stdout.split() == ["False"]
