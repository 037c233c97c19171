"""Flash attention on packed tokens, with no padding and no mask. For a GPU in half precision."""

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.data.batch import AttentionPlan, Batch, pack
from sloth.runtime.tokenizer import Joined

Attend = Callable[[Tensor, AttentionPlan, int, float, int | None], Tensor]


def flash_attend(qkv: Tensor, plan: AttentionPlan, heads: int, rate: float, reach: int | None) -> Tensor:
    """The operator under `varlen_attn`, which itself has no dropout."""
    q, k, v = qkv.unflatten(-1, (3, heads, -1)).unbind(1)  # each [tokens, heads, head size]
    longest = int(plan.lengths.max())
    ends = plan.offsets, plan.offsets, longest, longest
    window = {"window_size_left": reach, "window_size_right": reach}
    return torch.ops.aten._flash_attention_forward(q, k, v, *ends, rate, False, False, **window)[0].flatten(1)


def can_flash(qkv: Tensor, heads: int, reach: int | None, reference: Attend) -> bool:
    """Its backward pass adds in no fixed order, so a deterministic run does without."""
    return (
        qkv.is_cuda
        and qkv.dtype in (torch.float16, torch.bfloat16)
        and not torch.are_deterministic_algorithms_enabled()
        and agrees(qkv.device, qkv.dtype, qkv.shape[1], heads, reach, reference)
    )


@cache
def agrees(
    device: torch.device, dtype: torch.dtype, size: int, heads: int, reach: int | None, reference: Attend
) -> bool:
    """Older GPUs lack the kernel, and it is private to torch. So it must first match, gradient included."""
    lengths = [3, 2 * (reach or 8) + 5, 1]
    # With hooks of its own, so that a checkpointed layer does not count these tensors among its own.
    own_tensors = torch.autograd.graph.saved_tensors_hooks(lambda x: x.detach(), lambda x: x)
    with torch.inference_mode(False), torch.enable_grad(), own_tensors:
        tokens = pack([Joined(np.zeros(length), length) for length in lengths], slack=0)
        plan = Batch("", [], tokens).to(device).tokens.plan
        qkv = torch.randn(sum(lengths), size, generator=torch.Generator().manual_seed(0)).to(device, dtype)

        def with_gradient(attend: Attend) -> Tensor:
            context = attend(qkv.requires_grad_(), plan, heads, 0.0, reach).float()
            return torch.cat([context, *torch.autograd.grad(context.sin().sum(), qkv)], dim=1)

        try:
            ours, expected = with_gradient(flash_attend), with_gradient(reference)
            fault = None if (ours - expected).norm() < 0.03 * expected.norm() else "its numbers differ"
        except (RuntimeError, TypeError, AttributeError) as error:
            fault = str(error).partition("\n")[0][:200]
    if fault:
        log.info(f"Flash attention is not used here ({fault}). Attention is padded instead.")
    return fault is None
