"""What makes training faster must not change what it learns."""

import random

import pytest
import torch
from helpers import checkpoint, rows
from sklearn.linear_model import LogisticRegression

import sloth
from sloth.lightning.frozen_features import FrozenFeatures
from sloth.lightning.module import SlothModule
from sloth.models.backbones.bert import MinBert

FROZEN = ["backbone.freeze=true", "trainer.max_steps=-1", "trainer.max_epochs=3"]


def moments(run):
    """Adam's running mean of the gradients. Its steps would blow rounding errors up to the learning rate."""
    return [each["exp_avg"] for each in checkpoint(run)["optimizer_states"][0]["state"].values()]


@pytest.mark.parametrize(
    "keys", ["trainer.accumulate_grad_batches=2", "objective=mlm", "aux=mnrl reg=smart head.pooling=cls"]
)
def test_a_kept_embedding_gradient_equals_a_new_one(train, monkeypatch, keys):
    overrides = [*keys.split(), "optim.lr=1e-7", "trainer.val_check_interval=2"]
    kept = train(*overrides)
    monkeypatch.setattr(SlothModule, "on_train_start", lambda _: None)
    torch.testing.assert_close(moments(kept), moments(train(*overrides)))


@pytest.fixture
def training_passes(monkeypatch):
    """Counts the backbone's passes that a training step makes."""
    passes, forward = [], MinBert.forward

    def counted(self, *arguments):
        passes.extend([self] * torch.is_grad_enabled())
        return forward(self, *arguments)

    monkeypatch.setattr(MinBert, "forward", counted)
    return passes


@pytest.mark.parametrize("keys", ["model=cross head.pooling=pooler", "model=sbert head=mlp"])
def test_frozen_features_stand_in_for_the_backbone(train, monkeypatch, training_passes, keys):
    once = train(*FROZEN, *keys.split(), "optim.lr=1e-5")
    assert not training_passes
    monkeypatch.setattr(FrozenFeatures, "should_use", lambda *_: False)
    every_step = train(*FROZEN, *keys.split(), "optim.lr=1e-5")
    assert len(training_passes) == 27
    torch.testing.assert_close(moments(once), moments(every_step))


@pytest.mark.parametrize("key", ["pairs.swap=true", "reg=noise", "trainer.max_epochs=1"])
def test_frozen_features_are_not_used_where_inputs_vary_or_are_read_once(train, training_passes, key):
    train(*FROZEN, key)
    assert training_passes


@pytest.mark.slow
def test_a_frozen_backbones_head_comes_near_logistic_regression(real_data, hub, tmp_path):
    backbone = hub("google/bert_uncased_L-2_H-128_A-2")
    table = random.Random(0).sample(
        [tuple(row.values()) for row in rows(real_data / "banking77/train.csv")], 2500
    )
    (texts, labels), (dev_texts, dev_labels) = (
        zip(*table[:1500], strict=True),
        zip(*table[1500:], strict=True),
    )
    keys = {"backbone.name": backbone, "backbone.freeze": True, "wandb.mode": "disabled"}
    ours = sloth.fit(table[:1500], table[1500:], **keys, output_dir=tmp_path).evaluate(table[1500:])[
        "accuracy"
    ]
    encode = sloth.load(backbone).encode
    theirs = LogisticRegression(max_iter=1000).fit(encode(texts), labels).score(encode(dev_texts), dev_labels)
    assert ours > theirs - 0.03
