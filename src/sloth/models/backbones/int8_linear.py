"""Int8 linear layers for the backbones that predict in torch."""

from functools import cache

import numpy as np
import torch
from torch import Tensor, nn

from sloth.models.backbones.backbone import Backbone
from sloth.runtime.engine.graph import Graph, Session
from sloth.runtime.engine.weights import LINEAR_TOP, quantize_rows


class Int8Linear(nn.Module):
    """A linear layer that multiplies in int8 on ONNX Runtime, with a scale for each token and each output.

    Args:
        layer: The float layer to round.
    """

    weight: Tensor  # [inputs, outputs]
    scales: Tensor

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight, scales = quantize_rows(layer.weight.detach().numpy(), LINEAR_TOP)
        self.register_buffer("weight", torch.from_numpy(weight).T.contiguous())
        self.register_buffer("scales", torch.from_numpy(scales))
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        inputs = {
            "x": x.flatten(0, -2).contiguous().numpy(),
            "weight": self.weight.numpy(),
            "scales": self.scales.numpy(),
        }
        (product,) = _session().run(None, inputs)
        outputs = torch.from_numpy(product).unflatten(0, x.shape[:-1])
        if self.bias is not None:
            outputs += self.bias
        return outputs


def quantize(backbone: Backbone) -> None:
    """Replace a backbone's linear layers with `Int8Linear` in place. Calling it again changes nothing."""
    for name in backbone.linear_layers():
        backbone.set_submodule(name, Int8Linear(backbone.get_submodule(name)))  # type: ignore[arg-type]


@cache
def _session() -> Session:
    """Open the one session that all layers share. It has one thread, since whole batches run side by side."""
    graph = Graph({"x": np.float32, "weight": np.int8, "scales": np.float32})
    return graph.session(graph.int8_matmul("x", "weight", "scales"), threads=1)
