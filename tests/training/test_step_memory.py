"""A step holds the activations of a bounded number of tokens, and learns what it would have learnt."""

import pytest
import torch
from helpers import stock_trainer

from sloth.lightning import build
from sloth.lightning.preparation import prepare_fit

LONG = [(f"film {row} " + "the food was good " * 40, ["bad", "good"][row % 2]) for row in range(64)]


@pytest.fixture
def little_room(monkeypatch):
    def shrink(tokens):
        monkeypatch.setattr("sloth.lightning.chunking.DEFAULT_BYTES", 0)
        monkeypatch.setattr("sloth.lightning.chunking.FEWEST_TOKENS", tokens)

    return shrink


def first_step(*rows, **keys):
    """The bytes that it keeps for the backward pass, and its gradients."""
    module, data = build(*rows, **keys)
    prepare_fit(stock_trainer(), module, data)
    kept = {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        loss = module.losses(next(iter(data.train_dataloader())))["total"]
    loss.backward()
    return sum(kept.values()), [each.grad for each in module.parameters() if each.grad is not None]


def test_memory_does_not_grow_with_the_batch(tiny_bert, little_room):
    little_room(1024)
    small, large = (first_step(LONG, LONG, backbone=tiny_bert, batch_size=size)[0] for size in (8, 64))
    assert large < 1.2 * small


@pytest.mark.parametrize(
    "keys",
    [{}, {"objective": "mlm"}, {"model": "sbert", "reg": "smart", "aux": "mnrl"}, {"head.pooling": "cls"}],
    ids=["plain", "mlm", "smart", "cls"],
)
def test_the_gradient_is_that_of_the_whole_batch(small, little_room, keys):
    keys = small | keys | {"backbone.dropout": 0, "head.dropout": 0}
    held, whole = first_step(**keys)
    little_room(40)
    held_in_chunks, in_chunks = first_step(**keys)
    assert held_in_chunks < held
    torch.testing.assert_close(in_chunks, whole, atol=1e-5, rtol=1e-3)
