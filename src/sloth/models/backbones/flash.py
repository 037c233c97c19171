"""Flash attention on packed tokens, with no padding and no mask, for a GPU in half precision."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.data.batch import AttentionPlan, Batch, pack
from sloth.runtime.tokenizer import Joined

# Takes the arguments of `sloth.models.backbones.attention.attend`.
AttentionKernel = Callable[[Tensor, AttentionPlan, int, float, int | None], Tensor]

MAX_RELATIVE_ERROR = 0.03  # between two kernels in half precision


def flash_attend(
    qkv: Tensor, plan: AttentionPlan, heads: int, dropout_rate: float, window: int | None
) -> Tensor:
    """Compute self-attention with torch's flash kernel for sequences of varying length."""
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).unbind(1)  # each [tokens, heads, head size]
    longest = int(plan.lengths.max())
    is_causal = False
    return_debug_mask = False
    # This is the operator under the public `varlen_attn`, which does not offer dropout.
    context, *_ = torch.ops.aten._flash_attention_forward(
        q,
        k,
        v,
        plan.offsets,
        plan.offsets,
        longest,
        longest,
        dropout_rate,
        is_causal,
        return_debug_mask,
        window_size_left=window,
        window_size_right=window,
    )
    return context.flatten(1)


def is_flash_allowed(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether flash attention may be tried on this device and in this precision."""
    if device.type != "cuda" or dtype not in (torch.float16, torch.bfloat16):
        return False
    return not torch.are_deterministic_algorithms_enabled()  # its backward pass adds in no fixed order


@cache
def matches_reference(
    device: torch.device,
    dtype: torch.dtype,
    qkv_size: int,
    heads: int,
    window: int | None,
    reference: AttentionKernel,
) -> bool:
    """Check once, on a small random batch, that flash attention gives the right output and gradient.

    Older GPUs lack the kernel, and the operator is private to torch, so it may change.
    """
    lengths = [3, 2 * (window or 8) + 5, 1]
    # These hooks keep a checkpointed layer from counting the test's saved tensors among its own.
    separate_saved_tensors = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), lambda x: x)
    with torch.inference_mode(False), torch.enable_grad(), separate_saved_tensors:
        tokens = pack([Joined(np.zeros(length), length) for length in lengths], slack=0)
        plan = Batch("", [], tokens).to(device).tokens.plan
        generator = torch.Generator().manual_seed(0)
        qkv = torch.randn(sum(lengths), qkv_size, generator=generator).to(device, dtype).requires_grad_()

        def output_and_gradient(kernel: AttentionKernel) -> Tensor:
            context = kernel(qkv, plan, heads, 0.0, window).float()
            (gradient,) = torch.autograd.grad(context.sin().sum(), qkv)
            return torch.cat([context, gradient], dim=1)

        try:
            actual = output_and_gradient(flash_attend)
            expected = output_and_gradient(reference)
            if (actual - expected).norm() < MAX_RELATIVE_ERROR * expected.norm():
                return True
            reason = "its numbers differ"
        except (RuntimeError, TypeError, AttributeError) as error:
            reason = str(error).partition("\n")[0][:200]
    log.info(f"Flash attention is not used here ({reason}). Attention is padded instead.")
    return False
