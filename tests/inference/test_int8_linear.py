"""The int8 product, which every backbone shares."""

import torch
from torch import nn

from sloth.models.backbones.int8_linear import Int8Linear


@torch.no_grad()
def test_each_row_has_its_own_scale_even_if_it_is_all_zeros():
    torch.manual_seed(0)
    layer = nn.Linear(64, 8)
    rows = torch.randn(3, 64) * torch.tensor([[1.0], [0.0], [1000.0]])
    found = Int8Linear(layer)(rows)
    assert torch.allclose(found[0], layer(rows[0]), atol=0.05)
    assert torch.equal(found[1], layer.bias)
    assert torch.allclose(found[2], layer(rows[2]), atol=50)
