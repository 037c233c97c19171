"""What a GPU needs of a step, as far as a CPU can show it."""

import pytest
import pytorch_lightning as pl
import torch
from families import write_checkpoint
from helpers import batch_of, best_weights, identical, metrics, stock_trainer
from search_data import FAQ
from torch._subclasses import FakeTensorMode
from torch.distributed.utils import _recursive_to
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

import sloth
from sloth.errors import Interrupted
from sloth.lightning import CrossEncoderModule, build
from sloth.lightning.preparation import prepare_fit
from sloth.models.backbones import attention, bert, flash

aten = torch.ops.aten


def storages(*values):
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor) and not each.is_sparse)
    return [each.untyped_storage() for each in tensors]


class Reads(pl.Callback):
    """Takes the weights, the batch and all that comes of them to be on a device, and notes each read."""

    def __init__(self):
        self.by_step, self.device, reads = {}, {}, self

        class Operators(TorchDispatchMode):
            def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
                result = operator(*args, **kwargs or {})
                if reads.holds(args):
                    reads.mark(result)
                    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(
                        operator.tags
                    )
                    by_numbers = operator is aten.index.Tensor and all(
                        i is None or i.dtype != torch.bool for i in args[1]
                    )
                    if waits and not by_numbers and "output_size" not in (kwargs or {}):
                        reads.found.append(str(operator))
                return result

        class Methods(TorchFunctionMode):
            def __torch_function__(self, function, types, args=(), kwargs=None):
                if function.__name__ in ("tolist", "numpy", "cpu", "__array__") and reads.holds(args):
                    reads.found.append(function.__name__)
                return function(*args, **kwargs or {})

        self.modes = Operators(), Methods()

    def mark(self, *values):
        self.device |= {each._cdata: each for each in storages(*values)}

    def holds(self, values):
        return any(each._cdata in self.device for each in storages(values))

    def on_train_batch_start(self, trainer, module, batch, number):
        module.encoder.backbone.words.sparse = False  # as on a GPU
        self.mark(list(module.parameters()), batch)
        self.found = self.by_step[trainer.global_step + 1] = []
        if not number:
            for mode in self.modes:
                mode.__enter__()

    def on_train_epoch_end(self, *_):
        for mode in reversed(self.modes):
            mode.__exit__(None, None, None)


@pytest.mark.parametrize(
    "keys",
    [
        {"head.pooling": "cls", "reg": "smart", "aux": "mnrl"},
        {"model": "sbert", "reg": ["noise", "l2", "rdrop"], "aux": "mnrl"},
        {"train": FAQ, "dataset.limit": None, "aux": "matryoshka", "ranking.chunk_size": 4},
        {"train": FAQ, "dataset.limit": None, "model": "cross"},
        {"family": "mpnet"},
    ],
    ids=["smart", "sbert", "ranker", "reranker", "adapter"],
)
def test_only_a_logging_step_reads_from_the_device(small, keys, tmp_path):
    keys = small | keys
    if family := keys.pop("family", None):
        keys["backbone"] = write_checkpoint(tmp_path, keys["backbone"], family)
    module, data = build(**keys)
    logger, reads = pl.loggers.CSVLogger(tmp_path), Reads()
    trainer = stock_trainer(
        max_steps=5, log_every_n_steps=5, limit_val_batches=0, logger=logger, callbacks=[reads]
    )
    trainer.fit(module, datamodule=data)
    assert reads.by_step.pop(5) and reads.by_step == {step: [] for step in (1, 2, 3, 4)}


def test_a_gpu_in_bf16_gets_flash_attention_on_packed_tokens(small, monkeypatch):
    module, data = build(**small)
    batch, called = batch_of(module.encoder, data.datasets, "similarity"), []
    monkeypatch.setattr(flash, "matches_reference", lambda *_: True)
    monkeypatch.setattr(attention, "attend_padded", lambda *_: called.append("padded"))
    with FakeTensorMode(allow_non_fake_inputs=True):
        qkv = torch.empty(len(batch.tokens.ids), 96, device="cuda", dtype=torch.bfloat16)
        plan = batch.tokens.plan._replace(offsets=torch.empty(9, device="cuda", dtype=torch.int32))
        context = attention.attend(qkv, plan, 2, 0.1)
        assert (context.shape, context.is_cuda, called) == ((len(qkv), 32), True, [])
        attention.attend(qkv.float(), plan, 2, 0.1)
    assert called == ["padded"]


@pytest.mark.parametrize(
    ("kernel", "is_used"),
    [
        (flash.flash_attend, False),
        (lambda *a: 2 * attention.attend_padded(*a), False),
        (attention.attend_padded, True),
    ],
    ids=["absent", "wrong", "right"],
)
def test_flash_attention_must_prove_itself(kernel, is_used, monkeypatch, capsys):
    monkeypatch.setattr(flash, "flash_attend", kernel)
    with torch.inference_mode():
        found = flash.matches_reference.__wrapped__(
            torch.device("cpu"), torch.float32, 48, 2, 4, attention.attend_padded
        )
    assert found == is_used != ("padded instead" in capsys.readouterr().err)


@pytest.mark.parametrize("backend", ["aot_eager", "broken"])
def test_compiling_keeps_the_gradients_or_gives_way(small, backend, monkeypatch, capsys):
    def broken(*_):
        raise OSError("no compiler")

    monkeypatch.setattr("sloth.models.devices.gains_from_compiling", lambda _: True)
    real = torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda f, **_: real(f, dynamic=True, backend=broken if backend == "broken" else backend),
    )
    bert.Compiled.cache_clear()
    gradients = []
    for compiles in (False, True):
        module, data = build(**small, compile=compiles, **{"backbone.dropout": 0})
        module.losses(batch_of(module.encoder, data.datasets, "similarity"))["total"].backward()
        gradients.append(module.encoder.backbone.layers[0].up.weight.grad)
    bert.Compiled.cache_clear()
    torch.testing.assert_close(*gradients)
    assert ("goes on without it" in capsys.readouterr().err) == (backend == "broken")


def test_a_cpu_does_not_compile_because_that_is_slower(train, monkeypatch, capsys):
    monkeypatch.setattr(bert, "Compiled", None)
    train("compile=true")
    assert "compile=true is left out on a CPU" in capsys.readouterr().err


def test_auto_takes_bf16_where_it_is_fast_and_a_resumed_run_keeps_it(train, monkeypatch, tmp_path):
    def stop(self, trainer, *_):
        if trainer.global_step == 2:
            trainer.checkpoints._note_signal(15)

    keys = ["trainer.precision=auto", f"output_dir={tmp_path}"]
    monkeypatch.setattr("sloth.training.hardware.NARROWEST_FOR_BF16", 32)
    monkeypatch.setattr("sloth.training.hardware.has_fast_bf16", lambda _: True)
    whole = train(keys[0])
    with monkeypatch.context() as patch, pytest.raises(Interrupted):
        patch.setattr("sloth.training.progress.EpochLogger.on_train_batch_end", stop)
        train(*keys)
    monkeypatch.setattr("sloth.training.hardware.has_fast_bf16", lambda _: False)
    train(*keys, "resume=true")
    found = [metrics(run)["hardware"]["precision"] for run in (whole, tmp_path, train(keys[0]))]
    assert found == ["bf16-mixed", "bf16-mixed", "32-true"] and identical(
        best_weights(whole), best_weights(tmp_path)
    )


def test_bf16_prediction_is_close_or_declined(train, monkeypatch, capsys):
    run = train("head.pooling=cls")
    exact = sloth.load(run, device="cpu").predict(FAQ, "similarity")
    for has_bf16 in (True, False):
        monkeypatch.setattr("sloth.models.devices.has_fast_bf16", lambda _, has=has_bf16: has)
        found = sloth.load(run, device="cpu", bf16=True).predict(FAQ, "similarity")
        assert found == pytest.approx(exact, abs=0.02) and (found != exact) == has_bf16
    assert "Predicting in fp32" in capsys.readouterr().err


def test_smart_fast_is_smart_on_one_batch_in_three(small):
    losses = {}
    for reg in ("smart", "smart_fast"):
        module, data = build(**small, reg=reg)
        prepare_fit(stock_trainer(), module, data)
        batch = batch_of(module.encoder, data.datasets, "similarity")
        found = [module.losses(batch._replace(seed=seed)) for seed in range(150, 1000, 300)]
        losses[reg] = torch.tensor([[each[name].item() for name in ("siar", "bregman")] for each in found])
    torch.testing.assert_close(
        losses["smart_fast"], losses["smart"] * torch.tensor([1 / 0.33, 0, 0])[:, None]
    )


def test_several_labels_survive_ddps_move_to_a_gpu(tiny_bert):
    module = CrossEncoderModule({"classes": ["a", "b"], "kind": "multilabel"}, backbone=tiny_bert)
    batch = module.collate([("one", ["a", "b"]), ("two", []), ("three", ["b"])])
    (moved,) = _recursive_to(batch, torch.device("cpu"), False)  # which makes each kind of tuple a plain one
    stock_trainer().validate(module, DataLoader([0], collate_fn=lambda _: moved), verbose=False)
    assert module.encoder.tasks["task"].targets(moved.labels).tolist() == batch.targets.tolist()
    assert module.scores["dev"]["task"]["rows"] == 3
