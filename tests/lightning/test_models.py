"""What each model computes, and how a module reads its arguments."""

import numpy as np
import pytest
import torch
from helpers import planned, stock_trainer
from torch.nn import functional as F

import sloth
from sloth.errors import SlothError
from sloth.lightning import CrossEncoderModule, SbertModule, build

PAIRS = [("a good film", "a fine film"), ("the food was bad", "soup")]
SCORES = {"text_columns": ["a", "b"]}
CLASSES = SCORES | {"classes": ["x", "y", "z"]}


def test_sbert_scores_a_pair_by_the_cosine_of_its_encoded_texts(tiny_bert):
    module = SbertModule(SCORES, backbone=tiny_bert).eval()
    u, v = (module.encode(texts) for texts in zip(*PAIRS, strict=True))
    torch.testing.assert_close(module(module.collate(PAIRS))[:, 0], 5 * F.cosine_similarity(u, v))


def test_sbert_classifies_a_pair_from_both_vectors_and_their_difference(tiny_bert):
    module = SbertModule(CLASSES, backbone=tiny_bert).eval()
    u, v = (module.encode(texts) for texts in zip(*PAIRS, strict=True))
    expected = module.encoder.head("task").output(torch.cat([u, v, (u - v).abs()], dim=1))
    torch.testing.assert_close(module(module.collate(PAIRS)), expected)


def test_encode_gives_the_saved_models_vectors_and_leaves_the_mode_alone(tiny_bert, tmp_path):
    module = SbertModule(SCORES, backbone=tiny_bert, head="mlp")
    module.save(tmp_path)
    model = sloth.load(tmp_path)
    for options in ({}, {"normalize": True, "prompt": "food: "}):
        expected = model.encode(PAIRS[0], **options)
        np.testing.assert_allclose(module.encode(PAIRS[0], **options), expected, atol=1e-5)
    assert all(part.training for part in module.modules())
    assert module.encode("soup").shape == expected.shape[1:]
    assert len(module.encode([])) == 0
    with pytest.raises(SlothError, match="strings"):
        module.encode(PAIRS)
    with pytest.raises(SlothError, match="no task tsak"):
        module.encode("soup", "tsak")


class CountsPasses(CrossEncoderModule):
    passes = 0

    def forward_pass(self, batch, embeddings=None):
        self.passes += 1
        return super().forward_pass(batch, embeddings)


def test_the_clean_pass_and_smarts_perturbed_ones_go_through_the_module(small):
    module, data = build(**small, reg="siar", module={"_target_": CountsPasses})
    module.passes = 0
    stock_trainer(max_steps=1, limit_val_batches=0).fit(module, datamodule=data)
    assert module.passes == 3  # clean, to find the perturbation, and perturbed


class DropsCallbacks(CrossEncoderModule):
    def configure_callbacks(self):
        return []


def test_a_module_that_drops_its_callbacks_is_refused(small):
    module, data = build(**small, module={"_target_": DropsCallbacks})
    with pytest.raises(SlothError, match=r"super\(\)\.configure_callbacks"):
        stock_trainer(max_steps=1).fit(module, datamodule=data)


@pytest.mark.parametrize(
    ("arguments", "overrides"),
    [
        ({}, []),
        ({"reg": "smart_paper", "head": "mlp", "aux": "mnrl"}, ["reg=smart_paper", "head=mlp", "aux=mnrl"]),
        ({"reg": "smart_fast", "reg.siar.weight": np.int64(2)}, ["reg=smart_fast", "reg.siar.weight=2"]),
        ({"reg": ["noise", "l2"], "optim": {"lr": 1e-4}}, ["reg=[noise,l2]", "optim.lr=1e-4"]),
        ({"optimizer": {"_target_": torch.optim.SGD}}, ["+optimizer._target_=torch.optim.sgd.SGD"]),
    ],
)
def test_arguments_mean_what_they_do_on_the_command_line(tiny_bert, arguments, overrides):
    settings = SbertModule(SCORES, backbone=tiny_bert, **arguments).settings.model_dump()
    expected = planned(["model=sbert", f"backbone.name={tiny_bert}", *overrides])
    assert settings == expected.model_dump(include=set(settings))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"reg": "smrt"}, "Did you mean smart"),
        ({"optim": {"learning_rate": 1}}, r"Did you mean optim\.lr"),
        ({"reg.siar.epsilon": 1}, "Add reg=s"),
    ],
)
def test_a_wrong_preset_or_key_is_named(tiny_bert, arguments, cause):
    with pytest.raises(SlothError, match=cause):
        SbertModule(SCORES, backbone=tiny_bert, **arguments)
