"""The layers that a checkpoint has between its pooling and its answer. All tasks share them."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from sloth.nn.pipeline import NeckLayer

PLAIN_LAYERS: dict[str, type[nn.Module]] = {
    "tanh": nn.Tanh,
    "gelu": nn.GELU,
    "relu": nn.ReLU,
    "sigmoid": nn.Sigmoid,
}


class Normalize(nn.Module):
    def forward(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1)


def make_neck(width: int, layers: Sequence[NeckLayer]) -> tuple[nn.Sequential, int]:
    """With the width of what it gives."""
    neck = nn.Sequential()
    for layer in layers:
        if layer.kind == "linear":
            neck.append(nn.Linear(width, width := layer.size or width, layer.bias))
        elif layer.kind == "layernorm":
            neck.append(nn.LayerNorm(width, layer.eps, bias=layer.bias))
        else:
            neck.append((PLAIN_LAYERS | {"normalize": Normalize})[layer.kind]())
    return neck, width
