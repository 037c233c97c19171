"""Training and prediction on a simulated GPU. `test_second_device.py` runs these in their own process."""

import numpy as np
import pytest
import pytorch_lightning as pl
import simulated_gpu
import torch
from helpers import stock_trainer
from pytorch_lightning.callbacks import Timer
from test_every_module import MODULES, keys_of

import sloth
from sloth.inference.search.neighbours import nearest
from sloth.lightning import build
from sloth.lightning.chunking import chunking_for
from sloth.lightning.preparation import prepare_fit
from sloth.training.clock import OnTime


class WaitRecorder(pl.Callback):
    """Collects the waits for the device from the start of one training step to that of the next."""

    def __init__(self):
        self.steps = 0
        self.waits = set()

    def on_train_batch_start(self, trainer, module, batch, index):
        if index > 1:  # the first step sets up the optimiser, and an epoch ends with an evaluation
            self.steps += 1
            self.waits.update(simulated_gpu.waits)
        simulated_gpu.waits.clear()


@pytest.fixture(autouse=True)
def with_the_kernels_of_cuda(monkeypatch):
    monkeypatch.setattr("sloth.models.pooling.SEGMENT_DEVICES", ("cpu", "gpu"))


def fit(keys, *callbacks):
    module, data = build(**keys | {"batch_size": 2})
    arguments = simulated_gpu.trainer_arguments()
    trainer = stock_trainer(max_steps=3, callbacks=list(callbacks), gradient_clip_val=1.0, **arguments)
    trainer.fit(module, datamodule=data)
    scores = trainer.validate(module, datamodule=data, verbose=False)[0]
    assert np.isfinite(scores["dev/overall"])
    return module, data


def test_the_device_refuses_what_cuda_refuses():
    values = torch.ones(3, device=simulated_gpu.GPU)
    with pytest.raises(RuntimeError, match="same device"):
        values + torch.ones(3)
    with pytest.raises(TypeError, match="NumPy"):
        values.numpy()

    simulated_gpu.waits.clear()
    assert values.sum().item() == 3
    assert len(simulated_gpu.waits) == 1


@pytest.mark.parametrize("name", MODULES)
def test_a_module_trains_without_waiting_and_then_predicts(name, small, train, tmp_path_factory, tmp_path):
    keys = keys_of(name, small, train, tmp_path_factory)
    recorder = WaitRecorder()
    module, data = fit(keys, recorder)
    assert recorder.steps and not recorder.waits, sorted(recorder.waits)

    if keys.get("objective") != "mlm":  # which predicts nothing
        module.save(tmp_path / "model")
        on_cpu = sloth.load(tmp_path / "model", device="cpu")
        on_gpu = sloth.load(tmp_path / "model", device="gpu")
        for dataset in data.datasets:
            texts = [row if len(row) > 1 else row[0] for row in dataset.dev.texts]
            expected = on_cpu.predict(texts, dataset.task.name)
            if not dataset.task.classes:
                expected = pytest.approx(expected, abs=1e-4)
            assert on_gpu.predict(texts, dataset.task.name) == expected


def test_smart_needs_no_kernel_that_apple_lacks(small, monkeypatch):
    monkeypatch.setattr("sloth.models.pooling.SEGMENT_DEVICES", ("cpu",))
    monkeypatch.delattr(torch, "segment_reduce")
    fit(small | {"reg": "smart"})


@pytest.mark.parametrize("keys", [{"backbone.freeze": True}, {"backbone.top_layers": 1, "aux": "mnrl"}])
def test_cached_layers_do_not_wait_for_the_device(small, keys):
    recorder = WaitRecorder()
    module, data = build(**small | keys | {"dataset.limit": 4, "batch_size": 2})
    trainer = stock_trainer(max_epochs=1, callbacks=[recorder], **simulated_gpu.trainer_arguments())
    prepare_fit(trainer, module, data)
    assert len(module.encoder.frozen_cache) > 0
    trainer.fit(module, datamodule=data)
    assert recorder.steps and not recorder.waits, sorted(recorder.waits)


def test_a_time_limit_does_not_wait_for_the_device(small):
    recorder = WaitRecorder()
    fit(small, OnTime(), Timer("00:01:00:00"), recorder)
    assert recorder.steps and not recorder.waits, sorted(recorder.waits)


def test_pairs_are_mined_for_distillation(small, train):
    keys = {"model": "sbert", "aux": "distill", "aux.distill.teacher": train(), "aux.distill.mined_pairs": 20}
    module, _ = fit(small | keys)
    (distill,) = module.terms.values()
    assert len(distill.estimates["similarity_mined"]) == 20


def test_a_batch_of_queries_is_not_cut_up_while_it_fits_in_memory(small, train, tmp_path_factory):
    keys = keys_of("ranker-distill", small, train, tmp_path_factory)
    module, data = build(**keys | {"dataset.limit": None, "batch_size": 50})
    rows = module.encoder.tokenize(data.datasets[0].name, data.datasets[0].train.texts)

    def share_of_a_chunk():
        return chunking_for(module.encoder, module.settings, data.datasets[0].name, rows, queries=256).share

    assert share_of_a_chunk() == 1 / 8
    module.to(simulated_gpu.GPU)
    assert share_of_a_chunk() == 1


def test_vectors_and_search_match_those_on_a_cpu(train):
    run = train("model=sbert")
    texts = ["a man is singing", "the kitchen closes at ten", "someone sings", "it shuts at ten"]
    on_cpu, on_gpu = (sloth.load(run, device=device) for device in ("cpu", "gpu"))
    np.testing.assert_allclose(on_gpu.encode(texts), on_cpu.encode(texts), atol=1e-4)

    vectors = torch.from_numpy(on_cpu.encode(texts))
    _, neighbours = nearest(vectors.to(simulated_gpu.GPU), 2)
    assert neighbours.tolist() == nearest(vectors, 2)[1].tolist()
