"""Replaying layers from fixed buffers, with a stand-in for CUDA graphs. `make gpu-check` uses real ones."""

import copy

import numpy as np
import pytest
import torch
from helpers import batch_of
from hypothesis import given, settings
from hypothesis import strategies as st

from sloth.data.batch import pack
from sloth.lightning import build
from sloth.models.backbones import attention, cuda_graphs, flash, replaying
from sloth.models.randomness import seeded
from sloth.runtime.tokenizer import Joined


class Rerunner:
    """Replays a step by running it again, which reads and writes the same buffers as a graph."""

    recordings = 0

    def __init__(self, device):
        pass

    def record(self, *steps):
        Rerunner.recordings += 1
        return [torch.enable_grad()(step) for step in steps]


def attend_by_offsets(qkv, plan, heads, rate, window):
    """As flash attention, reads only the offsets, and no more of a sequence than the longest length."""
    lengths = plan.offsets.diff().tolist()
    assert max(lengths) <= plan.lengths.max() and sum(lengths) == len(qkv)
    tokens = pack([Joined(np.zeros(length), length) for length in lengths if length], slack=0)
    return attention.attend_padded(qkv, tokens.plan, heads, rate, window)


@pytest.fixture
def replays(monkeypatch):
    Rerunner.recordings = 0
    monkeypatch.setattr(cuda_graphs, "Recorder", Rerunner)
    monkeypatch.setattr(replaying, "is_small_gpu_batch", lambda x: True)
    monkeypatch.setattr(flash, "is_flash_allowed", lambda *_: True)
    monkeypatch.setattr(flash, "matches_reference", lambda *_: True)
    monkeypatch.setattr(flash, "flash_attend", attend_by_offsets)


def encoder_and_batches(keys):
    module, data = build(**keys)
    batches = [batch_of(module.encoder, data.datasets, "similarity", range(size)) for size in (16, 2, 15)]
    return module.encoder.train(), batches


def gradients(encoder, loss):
    weights = [weight for weight in encoder.parameters() if weight.requires_grad]
    return torch.cat([part.flatten() for part in torch.autograd.grad(loss, weights, materialize_grads=True)])


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(1, 600), min_size=1, max_size=80))
def test_every_token_of_a_padded_batch_is_in_a_sequence(lengths):
    shape = cuda_graphs.Shape.around(np.array(lengths))
    offsets = shape.offsets_for(np.array(lengths))
    assert np.diff(offsets)[: len(lengths)].tolist() == lengths
    assert (len(offsets), offsets[-1]) == (shape.sequences + 1, shape.tokens)
    assert np.diff(offsets).max() <= shape.longest
    assert shape.tokens <= max(1.25 * sum(lengths), sum(lengths) + cuda_graphs.TOKEN_MULTIPLE)


@pytest.mark.parametrize("keys", [{}, {"head.pooling": "cls"}, {"backbone.top_layers": 1}])
def test_passes_that_overlap_get_their_own_gradients(small, keys, request):
    encoder, batches = encoder_and_batches(small | keys | {"backbone.dropout": 0, "head.dropout": 0})
    expected = gradients(encoder, sum(encoder(batch).sin().sum() for batch in batches))

    request.getfixturevalue("replays")
    found = gradients(encoder, sum(encoder(batch).sin().sum() for batch in batches))
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)
    assert Rerunner.recordings == 2


def test_a_repeated_forward_pass_has_the_same_dropout(small, replays):
    encoder, (batch, *_) = encoder_and_batches(small | {"backbone.dropout": 0.3})
    losses = []
    for seed in (1, 2, 1):
        with seeded(seed):
            losses.append(encoder(batch).sin().sum())
    state = torch.get_rng_state()
    fresh, other, repeated = (gradients(encoder, loss) for loss in reversed(losses))
    assert torch.equal(fresh, repeated) and not torch.allclose(fresh, other)
    assert torch.equal(state, torch.get_rng_state()) and Rerunner.recordings == 1


def test_layers_with_a_hook_or_an_adapter_run_as_usual(small, replays):
    encoder, (batch, *_) = encoder_and_batches(small)
    calls = []
    with encoder.backbone.layers[0].up.register_forward_hook(lambda *_: calls.append("hook")):
        encoder(batch)
    encoder.backbone.add_lora(rank=2, alpha=2)
    encoder(batch)
    assert calls == ["hook"] and Rerunner.recordings == 0


def test_layers_are_recorded_again_after_a_change_but_not_for_ever(small, replays):
    encoder, (batch, *_) = encoder_and_batches(small)
    weight = encoder.backbone.layers[0].up.weight
    encoder(batch)
    weight.requires_grad_(False)
    encoder(batch).sum().backward()
    assert weight.grad is None and Rerunner.recordings == 2

    copy.deepcopy(encoder)(batch)
    assert Rerunner.recordings == 3

    earlier_values = []  # kept, so that no address is used twice
    for _ in range(3 * replaying.MAX_CHANGES):
        earlier_values.append(weight.data)
        weight.data = weight.data.clone()
        encoder(batch)
    assert Rerunner.recordings == replaying.MAX_CHANGES + 2


def test_a_gpu_that_cannot_record_trains_without(small, replays, monkeypatch, capsys):
    def refuse(*_):
        raise RuntimeError("operation not permitted")

    monkeypatch.setattr(Rerunner, "record", refuse)
    encoder, batches = encoder_and_batches(small)
    assert all(encoder(batch).requires_grad for batch in batches)
    assert capsys.readouterr().err.count("CUDA graphs are not used here") == 1
