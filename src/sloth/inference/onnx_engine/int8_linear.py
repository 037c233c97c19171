"""int8 matrix products inside any backbone."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sloth.inference.onnx_engine.builder import Builder, to_int8
from sloth.models.backbones.backbone import Backbone


class Int8Linear(nn.Module):
    weight: Tensor
    scales: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        for name, array in zip(("weight", "scales"), to_int8(layer.weight.detach().numpy()), strict=True):
            self.register_buffer(name, torch.from_numpy(array))
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        inputs = {"x": x.flatten(0, -2), "weight": self.weight, "scales": self.scales}
        (product,) = _session().run(None, {name: each.contiguous().numpy() for name, each in inputs.items()})
        outputs = torch.from_numpy(product).unflatten(0, x.shape[:-1])
        return outputs if self.bias is None else outputs.add_(self.bias)


def quantize(backbone: Backbone) -> None:
    """Layers that are int8 already are no `linear_layers`, so it can be called again."""
    for name in backbone.linear_layers():
        backbone.set_submodule(name, Int8Linear(backbone.get_submodule(name)))  # type: ignore[arg-type]


@cache
def _session() -> Any:
    """One for all layers, on one thread: it is batches that run side by side."""
    graph = Builder({"x": np.float32, "weight": np.int8, "scales": np.float32})
    return graph.session(graph.int8_product("x", "weight", "scales"), threads=1)
