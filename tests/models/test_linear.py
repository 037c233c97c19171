"""The oneDNN linear layer against torch's own."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from sloth.models import devices
from sloth.models.backbones import linear

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(devices, "onednn_is_faster", lambda: True)


def twins(bias=True):
    torch.manual_seed(0)
    plain = nn.Linear(128, 160, bias)
    fast = linear.Linear(128, 160, bias)
    fast.load_state_dict(plain.state_dict())
    return plain, fast


@pytest.mark.parametrize("shape", [(1, 128), (32, 128), (37, 128), (3, 5, 128)])
@pytest.mark.parametrize("bias", [True, False])
def test_outputs_and_two_orders_of_gradients_match(shape, bias):
    results = []
    for layer in twins(bias):
        torch.manual_seed(1)
        x = torch.randn(shape, requires_grad=True)
        inputs = [x, *layer.parameters()]
        outputs = layer(x)
        first = torch.autograd.grad(outputs.tanh().sum(), inputs, create_graph=True)
        second = torch.autograd.grad(sum(gradient.square().mean() for gradient in first), inputs)
        results.append([outputs, *first, *second])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_onednn_sees_few_shapes_because_it_keeps_a_kernel_for_each(monkeypatch):
    row_counts = set()

    def product(x, weight, bias):
        row_counts.add(len(x))
        return x @ weight.T

    monkeypatch.setattr(linear._OneDnnProduct, "apply", product)
    _, layer = twins()
    for count in range(513, 1025, 7):
        assert len(layer(torch.zeros(count, 128))) == count
    assert sorted(row_counts) == list(range(576, 1025, 64))


def test_a_frozen_layer_passes_on_a_broadcast_gradient():
    gradients = []
    for layer in twins():
        x = torch.ones(4, 256, requires_grad=True)
        layer.requires_grad_(False)(x[:, ::2]).sum().backward()
        gradients.append(x.grad)
    torch.testing.assert_close(*gradients)


def test_autocast_and_exported_graphs_use_the_standard_operation():
    _, layer = twins()
    x = torch.randn(4, 128)
    with torch.autocast("cpu", torch.bfloat16):
        assert layer(x).dtype == torch.bfloat16
    assert "mkldnn" not in str(torch.export.export(layer, (x,)).graph)


@pytest.mark.parametrize("activation", [F.gelu, F.relu])
def test_prediction_in_bf16_matches_torchs_own(activation):
    plain, fast = (layer.bfloat16() for layer in twins())
    x = torch.randn(3, 10, 256)[:, :, ::2]
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(fast(x), plain(x), atol=0.02, rtol=0.02)
        outputs = linear.activated(activation, fast, x)
        torch.testing.assert_close(outputs, activation(plain(x)), atol=0.02, rtol=0.02)
