"""A linear layer that uses the fastest fp32 matrix product that the processor has.

Torch multiplies fp32 matrices with MKL, which leaves the AVX-512 units of an AMD processor idle. Torch
also ships oneDNN, which uses them and is then about twice as fast.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

SMALLEST_WEIGHT = 128 * 128  # for a smaller matrix, calling oneDNN costs more than it saves


class Linear(nn.Linear):
    """A replacement for `nn.Linear`, with the same parameters and results, that is faster on AMD CPUs."""

    def forward(self, x: Tensor) -> Tensor:
        """Compute x Wᵀ + b over the last dimension of x."""
        if not _should_use_onednn(x, self.weight):
            return super().forward(x)
        rows = x.reshape(-1, self.in_features)
        outputs = _OneDnnProduct.apply(rows, self.weight, self.bias)
        return outputs.view(*x.shape[:-1], self.out_features)


def use_fast_linear(model: nn.Module) -> None:
    """Turn every `nn.Linear` in a model into a `Linear`, keeping its parameters and hooks."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


@cache
def onednn_is_faster() -> bool:
    """Return whether oneDNN multiplies fp32 matrices faster than MKL on this processor."""
    if not torch.backends.mkldnn.is_available():
        return False
    features = torch.cpu.get_capabilities()
    return "AMD" in features.get("cpu_name", "") and bool(features.get("avx512_f"))


def _should_use_onednn(x: Tensor, weight: Tensor) -> bool:
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False  # a graph must hold the standard operation
    if x.device.type != "cpu" or torch.is_autocast_enabled("cpu"):
        return False
    if x.dtype != torch.float32 or weight.dtype != torch.float32:
        return False
    return x.numel() > 0 and weight.numel() >= SMALLEST_WEIGHT and onednn_is_faster()


class _OneDnnProduct(torch.autograd.Function):
    """Compute x Wᵀ + b for matrices. oneDNN's operation has no gradient, so this supplies it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Each input is needed only for the other's gradient. A frozen layer then keeps no activations.
        needs_x_gradient, needs_weight_gradient, _ = ctx.needs_input_grad
        ctx.save_for_backward(x if needs_weight_gradient else None, weight if needs_x_gradient else None)

        # oneDNN reads a matrix or its transpose in place, but no other strides.
        if not weight.T.is_contiguous():
            weight = weight.contiguous()
        return torch.ops.mkldnn._linear_pointwise(x.contiguous(), weight, bias, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        gradients: list[Tensor | None] = [None, None, None]
        # Going through `apply` again keeps these differentiable, for second-order methods.
        if weight is not None:
            gradients[0] = _OneDnnProduct.apply(gradient, weight.T, None)
        if x is not None:
            gradients[1] = _OneDnnProduct.apply(gradient.T, x.T, None)
        if ctx.needs_input_grad[2]:
            gradients[2] = gradient.sum(0)
        return tuple(gradients)
