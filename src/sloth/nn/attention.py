"""Self-attention over packed tokens."""

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sloth.data.batch import AttentionPlan
from sloth.nn.dropout import dropout

# Not cuDNN's, which is planned anew for each shape, and nearly every random batch has a new one.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend(qkv: Tensor, plan: AttentionPlan, heads: int, rate: float) -> Tensor:
    """[tokens, 3 * hidden] to [tokens, hidden]. Each token sees its own sequence only."""
    sizes = [mask.numel() for mask in plan.masks]
    contexts = []
    for group, mask in zip(qkv.index_select(0, plan.pad).split(sizes), plan.masks, strict=True):
        sequences, length = mask.shape[0], mask.shape[-1]
        # Each of q, k and v is [sequences, heads, length, head size].
        q, k, v = (part.transpose(1, 2) for part in group.view(sequences, length, 3, heads, -1).unbind(2))
        context = _softmax_attention(q, k, v, mask.to(q.dtype), rate)
        contexts.append(context.transpose(1, 2).reshape(sequences * length, -1))
    padded = torch.cat(contexts) if len(contexts) > 1 else contexts[0]
    return padded.index_select(0, plan.unpad)


def _softmax_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, rate: float) -> Tensor:
    if rate == 0 or q.device.type != "cpu":
        with sdpa_kernel(KERNELS):
            return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=rate)
    # The CPU has no fused kernel with dropout; spelling it out lets us use the cheap masks.
    scores = torch.add(mask, q @ k.transpose(-1, -2), alpha=q.shape[-1] ** -0.5)
    return dropout(scores.softmax(-1), rate, training=True) @ v
