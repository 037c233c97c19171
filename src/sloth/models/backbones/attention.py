"""Self-attention over packed tokens."""

from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sloth.data.batch import AttentionPlan
from sloth.models.backbones.flash import can_flash, flash_attend
from sloth.models.devices import for_small_products
from sloth.models.randomness import dropout

# Not cuDNN's, which is planned anew for each shape, and nearly every random batch has a new one.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
FAR = -3e4  # as good as minus infinity before a softmax, and finite even in fp16
# While it holds a list, each call of `attend` adds its sequences' maps to that.
attention_maps: ContextVar[list[list[Tensor]] | None] = ContextVar("attention_maps", default=None)


def attend(qkv: Tensor, plan: AttentionPlan, heads: int, rate: float, reach: int | None = None) -> Tensor:
    """[tokens, 3 * hidden] to [tokens, hidden]. A token sees its own sequence, as far as `reach` each way."""
    if (maps := attention_maps.get()) is not None:
        maps.append(
            [_map(own, heads, reach) for own in qkv[: plan.lengths.sum()].split(plan.lengths.tolist())]
        )
    kernel = flash_attend if can_flash(qkv, heads, reach, attend_padded) else attend_padded
    return kernel(qkv, plan, heads, rate, reach)


def _map(qkv: Tensor, heads: int, reach: int | None) -> Tensor:
    """One sequence's [heads, queries, keys]. The fast kernels never hold it."""
    q, k, _ = qkv.float().unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
    places = torch.arange(len(qkv), device=qkv.device)
    is_far = (places[:, None] - places).abs() > (len(qkv) if reach is None else reach)
    return (q @ k.mT * q.shape[-1] ** -0.5).masked_fill(is_far, -torch.inf).softmax(-1)


def attend_padded(qkv: Tensor, plan: AttentionPlan, heads: int, rate: float, reach: int | None) -> Tensor:
    contexts = []
    for group, mask in _padded_groups(qkv, plan):
        # Each of q, k and v is [sequences, heads, length, head size].
        q, k, v = (part.transpose(1, 2) for part in group.unflatten(-1, (3, heads, -1)).unbind(2))
        if reach is None or q.shape[2] <= reach + 1:
            context = _softmax_attention(q, k, v, mask.to(q.dtype), rate)
        else:
            context = _local_attention(q, k, v, mask.to(q.dtype), rate, reach)
        contexts.append(context.transpose(1, 2).reshape(mask.numel(), -1))
    return _joined(contexts).index_select(0, plan.unpad)


def attend_from_first(x: Tensor, qkv: nn.Linear, plan: AttentionPlan, heads: int, rate: float) -> Tensor:
    """`attend(qkv(x), ...)` for each sequence's first token alone, [sequences, hidden].

    With one query, no token needs a key or a value: q·(Wx) is (Wᵀq)·x, and a mean of Wx is W of the mean.
    The key's bias moves all of a query's scores alike, so it drops out.
    """
    with for_small_products(x, qkv.weight, qkv.bias) as (x, weight, bias):
        return _from_first(x, weight, bias, plan, heads, rate)


def _from_first(
    x: Tensor, weight: Tensor, bias: Tensor, plan: AttentionPlan, heads: int, rate: float
) -> Tensor:
    w_q, w_k, w_v = weight.unflatten(0, (3, heads, -1))  # [heads, head size, hidden]
    b_q, _, b_v = bias.view(3, heads, -1)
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


def _joined(parts: list[Tensor], dim: int = 0) -> Tensor:
    return torch.cat(parts, dim) if len(parts) > 1 else parts[0]


def _local_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, rate: float, reach: int) -> Tensor:
    """A stretch of queries at a time, against only the keys near it, so that the cost is linear in length."""
    places, contexts = torch.arange(q.shape[2], device=q.device), []
    mask = mask.clamp(min=FAR)  # a padded query may have no real key in reach
    size = 2 * reach if q.shape[2] > 4 * reach else q.shape[2]
    queries, keys, values = (each.split(size, dim=2) for each in (q, k, v))
    for block, own in enumerate(queries):
        start = block * size
        near = slice(max(start - reach, 0), start + size + reach)
        is_far = (places[start : start + size, None] - places[near]).abs() > reach
        own_keys, own_values = (_with_edges(each, block, reach) for each in (keys, values))
        own_mask = mask[..., near].masked_fill(is_far, FAR)
        contexts.append(_softmax_attention(own, own_keys, own_values, own_mask, rate))
    return _joined(contexts, dim=2)


def _with_edges(blocks: tuple[Tensor, ...], block: int, reach: int) -> Tensor:
    """Not a slice of the whole, whose gradient would be as large as the whole for every block."""
    before, after = blocks[max(block - 1, 0) : block], blocks[block + 1 : block + 2]
    left, right = [each[:, :, -reach:] for each in before], [each[:, :, :reach] for each in after]
    return _joined([*left, blocks[block], *right], dim=2)


def _softmax_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, rate: float) -> Tensor:
    if rate == 0 or q.device.type != "cpu":
        with sdpa_kernel(KERNELS):
            return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=rate)
    # The CPU has no fused kernel with dropout; spelling it out lets us use the cheap masks.
    with for_small_products(q, k, v) as (queries, keys, values):
        scores = torch.add(mask, queries @ keys.mT, alpha=q.shape[-1] ** -0.5)
        return (dropout(scores.softmax(-1), rate, training=True) @ values).to(v.dtype)
