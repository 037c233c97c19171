"""A linear layer that uses the fastest matrix product that the processor has.

Torch multiplies fp32 matrices with MKL, which leaves the AVX-512 units of an AMD processor idle. Torch
also ships oneDNN, which uses them and is then about twice as fast. For prediction in bf16, calling oneDNN
directly saves the separate passes that add the bias and apply GELU.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sloth.models import devices


class Linear(nn.Linear):
    """A replacement for `nn.Linear`, with the same parameters and results, that is faster on some CPUs."""

    def forward(self, x: Tensor) -> Tensor:
        """Compute x Wᵀ + b over the last dimension of x."""
        if _predicts_in_bf16(self):
            return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), self.weight, self.bias, "none", [], "")
        if not _should_use_onednn(x, self.weight):
            return super().forward(x)
        rows = x.reshape(-1, self.in_features)

        # sloth's own backbones have rounded their token count already, once for all layers.
        padding = devices.rows_to_add(len(rows))
        if padding:
            padded_rows = torch.cat([rows, rows.new_zeros(padding, self.in_features)])
            outputs = _OneDnnProduct.apply(padded_rows, self.weight, self.bias)[: len(rows)]
        else:
            outputs = _OneDnnProduct.apply(rows, self.weight, self.bias)
        return outputs.view(*x.shape[:-1], self.out_features)


def activated(activation: Callable[[Tensor], Tensor], layer: nn.Module, x: Tensor) -> Tensor:
    """Compute `activation(layer(x))`, in one operation where oneDNN has it."""
    if activation is F.gelu and type(layer) is Linear and _predicts_in_bf16(layer):
        return torch.ops.mkldnn._linear_pointwise(x.bfloat16(), layer.weight, layer.bias, "gelu", [], "none")
    return activation(layer(x))


def use_fast_linear(model: nn.Module) -> None:
    """Turn every `nn.Linear` in a model into a `Linear`, keeping its parameters and hooks."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


def _predicts_in_bf16(layer: Linear) -> bool:
    if layer.weight.dtype != torch.bfloat16 or not layer.weight.is_cpu or torch.is_grad_enabled():
        return False
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def _should_use_onednn(x: Tensor, weight: Tensor) -> bool:
    if x.dtype != torch.float32 or weight.dtype != torch.float32 or x.numel() == 0:
        return False
    return devices.should_use_onednn_for_fp32(x.device, width=min(weight.shape))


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
