"""Self-attention over packed tokens."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sloth.data.batch import AttentionPlan
from sloth.nn.dropout import dropout

# Not cuDNN's, which is planned anew for each shape, and nearly every random batch has a new one.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def attend(qkv: Tensor, plan: AttentionPlan, heads: int, rate: float) -> Tensor:
    """[tokens, 3 * hidden] to [tokens, hidden]. Each token sees its own sequence only."""
    contexts = []
    for group, mask in _padded_groups(qkv, plan):
        # Each of q, k and v is [sequences, heads, length, head size].
        q, k, v = (part.transpose(1, 2) for part in group.unflatten(-1, (3, heads, -1)).unbind(2))
        context = _softmax_attention(q, k, v, mask.to(q.dtype), rate)
        contexts.append(context.transpose(1, 2).reshape(mask.numel(), -1))
    return _joined(contexts).index_select(0, plan.unpad)


def attend_from_first(x: Tensor, qkv: nn.Linear, plan: AttentionPlan, heads: int, rate: float) -> Tensor:
    """`attend(qkv(x), ...)` for each sequence's first token alone, [sequences, hidden].

    With one query, no token needs a key or a value: q·(Wx) is (Wᵀq)·x, and a mean of Wx is W of the mean.
    The key's bias moves all of a query's scores alike, so it drops out.
    """
    w_q, w_k, w_v = qkv.weight.unflatten(0, (3, heads, -1))  # [heads, head size, hidden]
    b_q, _, b_v = qkv.bias.view(3, heads, -1)
    groups = _padded_groups(x, plan)
    q = torch.einsum("sx,hdx->shd", _joined([group[:, 0] for group, _ in groups]), w_q) + b_q
    probes = torch.einsum("shd,hdx->shx", q * q.shape[-1] ** -0.5, w_k)
    means, totals = [], []
    for (group, mask), probe in zip(groups, probes.split([len(mask) for mask in plan.masks]), strict=True):
        weights = dropout((probe @ group.mT + mask[:, 0]).softmax(-1), rate, training=True)
        means.append(weights @ group)  # [sequences, heads, hidden]
        totals.append(weights.sum(-1, keepdim=True))  # 1, but for dropout
    context = torch.einsum("shx,hdx->shd", _joined(means), w_v) + _joined(totals) * b_v
    return context.flatten(1).index_select(0, plan.ungroup)


def _padded_groups(x: Tensor, plan: AttentionPlan) -> list[tuple[Tensor, Tensor]]:
    """Each group as [sequences, length, width], with its mask."""
    groups = x.index_select(0, plan.pad).split([mask.numel() for mask in plan.masks])
    return [
        (group.unflatten(0, (len(mask), -1)), mask) for group, mask in zip(groups, plan.masks, strict=True)
    ]


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts) if len(parts) > 1 else parts[0]


def _softmax_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, rate: float) -> Tensor:
    if rate == 0 or q.device.type != "cpu":
        with sdpa_kernel(KERNELS):
            return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=rate)
    # The CPU has no fused kernel with dropout; spelling it out lets us use the cheap masks.
    scores = torch.add(mask, q @ k.transpose(-1, -2), alpha=q.shape[-1] ** -0.5)
    return dropout(scores.softmax(-1), rate, training=True) @ v
