"""The cache of frozen layers saves their work, and changes nothing that a run learns."""

from collections import Counter

import pytest
import pytorch_lightning as pl
import torch
from families import write_checkpoint
from helpers import best_weights, checkpoint, identical, metrics, planned, stock_trainer
from made_up import fit, keyword_rows

from sloth.config.composing import compose_settings
from sloth.lightning import build
from sloth.models.backbones.bert import Embeddings
from sloth.models.encoders import Encoder
from sloth.models.planning.plan import read_and_plan

EPOCHS = ["trainer.max_steps=-1", "trainer.max_epochs=2", "optim.lr=1e-5"]
TOP_LAYER = "backbone.top_layers=1"


def moments(run):
    """Adam's running mean of the gradients. Its steps would blow rounding errors up to the learning rate."""
    return [state["exp_avg"] for state in checkpoint(run)["optimizer_states"][0]["state"].values()]


@pytest.fixture
def readings(monkeypatch):
    """Counts how often torch has embedded each sequence."""
    counts = Counter()
    forward = Embeddings.forward

    def counted(self, tokens):
        counts.update(tuple(ids.tolist()) for ids in tokens.ids.split(tokens.plan.lengths.tolist()))
        return forward(self, tokens)

    monkeypatch.setattr(Embeddings, "forward", counted)
    return counts


@pytest.mark.parametrize(
    "keys",
    [
        "backbone.freeze=true head.pooling=pooler",
        "backbone.freeze=true model=sbert head=mlp",
        f"{TOP_LAYER} pairs.swap=true pairs.both_orders=true head.pooling=cls",
        f"{TOP_LAYER} model=sbert aux=mnrl long_texts=windows max_length=12",
    ],
)
def test_each_sequence_is_read_once_and_teaches_the_same(train, monkeypatch, readings, keys):
    cached = train(*EPOCHS, *keys.split())
    assert set(readings.values()) == {1}

    monkeypatch.setattr(Encoder, "make_frozen_cache", lambda *_: None)
    readings.clear()
    uncached = train(*EPOCHS, *keys.split())
    assert max(readings.values()) > 1
    torch.testing.assert_close(moments(cached), moments(uncached))


def test_folds_and_baselines_read_the_same_cache(tiny_bert, tmp_path, readings):
    keys = {"few_shot": True, "dataset.folds": 2, "backbone.top_layers": 1, "trainer.max_steps": 8}
    fit(keyword_rows(), tmp_path, tiny_bert, **keys)
    assert metrics(tmp_path)["baselines"]["frozen"]
    assert len(readings) > 100 and set(readings.values()) == {1}


class Interrupt(pl.Callback):
    is_armed = False

    def on_train_batch_start(self, trainer, *_):
        if self.is_armed and trainer.global_step == 11:
            raise RuntimeError("planted failure")


def test_a_run_that_outgrows_the_cache_resumes_exactly(train, monkeypatch, readings, tmp_path):
    monkeypatch.setattr("sloth.models.frozen_cache.MAX_CACHE_BYTES", 60_000)
    keys = [
        *EPOCHS,
        TOP_LAYER,
        "trainer.precision=bf16-mixed",
        f"+callbacks.stop._target_={__name__}.Interrupt",
    ]
    whole = train(*keys)
    assert {1, 4} <= set(readings.values())  # the rest is read in both epochs, and in both evaluations

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="planted"):
        patch.setattr(Interrupt, "is_armed", True)
        train(*keys, f"output_dir={tmp_path}")
    train(*keys, f"output_dir={tmp_path}", "resume=true")
    assert identical(checkpoint(tmp_path)["state_dict"], checkpoint(whole)["state_dict"])
    assert identical(best_weights(tmp_path), best_weights(whole))


@pytest.mark.parametrize("keys", ["reg=noise", "backbone.frozen_dropout=true", "objective=mlm"])
def test_nothing_is_cached_where_the_frozen_layers_give_other_outputs_each_time(train, monkeypatch, keys):
    monkeypatch.delattr("sloth.models.frozen_cache.FrozenCache.add")
    train(*EPOCHS, TOP_LAYER, keys, "trainer.max_epochs=1")


@pytest.mark.parametrize("family", ["bert", "modernbert", "mpnet", "deberta-v2", "electra"])
def test_a_cache_follows_its_backbone(family, small, tiny_bert, tmp_path):
    backbone = write_checkpoint(tmp_path, tiny_bert, family)
    module, data = build(**small | {"backbone": backbone, "backbone.top_layers": 1})
    encoder = module.encoder.eval()
    rows = encoder.tokenize("similarity", data.datasets[-1].train.texts)
    batch = encoder.pack("similarity", rows)
    expected = encoder(batch)

    cache = encoder.make_frozen_cache(1, torch.float32)
    if family == "electra":  # which projects its embeddings before the first layer that it runs
        assert cache is None
        return
    encoder.frozen_cache = cache
    cache.add([encoder.tokenizer.join(row) for row in rows[::2]])
    assert cache.is_usable()
    torch.testing.assert_close(encoder(batch), expected)

    with torch.autocast("cpu"):
        assert not cache.is_usable()
    words = encoder.backbone.words.weight
    words.requires_grad_(True)
    assert not cache.is_usable()
    words.requires_grad_(False)
    encoder.load_state_dict(encoder.state_dict())
    assert cache.is_usable()
    words.mul_(2)
    assert not cache.is_usable()


def test_a_stock_trainer_fills_the_cache_only_for_a_whole_epoch(small, readings):
    module, data = build(**small | {"backbone.top_layers": 1})
    stock_trainer(max_steps=1, limit_val_batches=0).fit(module, datamodule=data)
    assert readings.total() == 8

    readings.clear()
    stock_trainer(max_epochs=2).fit(module, datamodule=data)
    assert set(readings.values()) == {1}
    assert module.encoder.frozen_cache is None


def test_a_run_of_an_earlier_release_keeps_the_dropout_of_its_frozen_layers(quick):
    earlier = planned([*quick, TOP_LAYER]).as_dict()
    assert earlier["backbone"].pop("frozen_dropout") is False
    resumed = read_and_plan(compose_settings([*quick, TOP_LAYER]), {}, earlier=earlier)
    assert not resumed.settings.caches_frozen_layers
