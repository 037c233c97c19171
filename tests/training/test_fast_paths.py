"""What makes training faster must not change what it learns."""

import random

import pytest
import torch
from helpers import checkpoint, rows
from sklearn.linear_model import LogisticRegression

import sloth
from sloth.lightning.module import SlothModule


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
