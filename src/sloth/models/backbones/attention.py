"""Multi-head self-attention over packed tokens.

Attention is the one step that needs rectangular tensors. The batch's `AttentionPlan` puts sequences of
similar length into groups, and each group is padded only to its own longest sequence.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sloth.data.batch import AttentionPlan
from sloth.models.backbones import flash
from sloth.models.devices import fp32_under_cpu_autocast
from sloth.models.randomness import dropout

# cuDNN's kernel is left out: it is planned anew for each shape, and nearly every batch has a new one.
KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
MASKED_SCORE = -3e4  # as good as minus infinity before a softmax, and finite even in fp16

_recorded_maps: ContextVar[list[list[Tensor]] | None] = ContextVar("recorded_maps", default=None)


def attend(
    qkv: Tensor, plan: AttentionPlan, heads: int, dropout_rate: float, window: int | None = None
) -> Tensor:
    """Compute self-attention in which each token attends only to its own sequence.

    Args:
        qkv: The queries, keys and values side by side, as [tokens, 3 * hidden].
        plan: Where the sequences lie among the tokens.
        heads: The number of attention heads.
        dropout_rate: The dropout on the attention weights. It is 0 outside training.
        window: How many tokens a token sees on each side. None means the whole sequence.

    Returns:
        The context of each token, as [tokens, hidden].
    """
    recorded_maps = _recorded_maps.get()
    if recorded_maps is not None:
        sequences = qkv[: plan.lengths.sum()].split(plan.lengths.tolist())
        recorded_maps.append([_attention_map(sequence, heads, window) for sequence in sequences])

    if uses_flash(qkv.device, qkv.dtype, qkv.shape[1] // 3, heads, window):
        return flash.flash_attend(qkv, plan, heads, dropout_rate, window)
    return attend_padded(qkv, plan, heads, dropout_rate, window)


def uses_flash(device: torch.device, dtype: torch.dtype, hidden: int, heads: int, window: int | None) -> bool:
    """Return whether attention of this shape runs as flash attention, which must agree with the padded."""
    if not flash.is_flash_allowed(device, dtype):
        return False
    return flash.matches_reference(device, dtype, 3 * hidden, heads, window, attend_padded)


def attend_padded(
    qkv: Tensor, plan: AttentionPlan, heads: int, dropout_rate: float, window: int | None
) -> Tensor:
    """Compute `attend` on any device, by padding each group of sequences into a rectangle."""
    contexts = []
    for group, mask in _padded_groups(qkv, plan):
        # Each of q, k and v is [sequences, heads, length, head size].
        q, k, v = (part.transpose(1, 2) for part in group.unflatten(-1, (3, heads, -1)).unbind(2))
        length = q.shape[2]
        if window is None or length <= window + 1:
            context = _softmax_attention(q, k, v, mask.to(q.dtype), dropout_rate)
        else:
            context = _sliding_window_attention(q, k, v, mask.to(q.dtype), dropout_rate, window)
        contexts.append(context.transpose(1, 2).reshape(mask.numel(), -1))  # [padded tokens, hidden]
    return _concatenate(contexts).index_select(0, plan.unpad)


def attend_from_first_token(
    x: Tensor, qkv: nn.Linear, plan: AttentionPlan, heads: int, dropout_rate: float
) -> Tensor:
    """Compute the attention context of only the first token of each sequence, as [sequences, hidden].

    The result equals those rows of `attend(qkv(x), ...)`, but no token needs a key or a value. With one
    query, q·(Wx) is (Wᵀq)·x, and a weighted mean of Wx is W times the weighted mean of x. The key's bias
    moves all of a query's scores alike, so it drops out.
    """
    with fp32_under_cpu_autocast(x, qkv.weight, qkv.bias) as (x, weight, bias):
        w_q, w_k, w_v = weight.unflatten(0, (3, heads, -1))  # each [heads, head size, hidden]
        b_q, _, b_v = bias.view(3, heads, -1)
        groups = _padded_groups(x, plan)

        first_tokens = _concatenate([group[:, 0] for group, _ in groups])  # [sequences, hidden]
        q = torch.einsum("sx,hdx->shd", first_tokens, w_q) + b_q  # [sequences, heads, head size]
        queries = torch.einsum("shd,hdx->shx", q * q.shape[-1] ** -0.5, w_k)  # [sequences, heads, hidden]
        queries_by_group = queries.split([len(mask) for mask in plan.masks])

        means = []
        weight_sums = []
        for (group, mask), group_queries in zip(groups, queries_by_group, strict=True):
            scores = group_queries @ group.mT + mask[:, 0]  # [sequences, heads, length]
            weights = dropout(scores.softmax(-1), dropout_rate, training=True)
            means.append(weights @ group)  # [sequences, heads, hidden]
            weight_sums.append(weights.sum(-1, keepdim=True))  # 1, except under dropout

        context = torch.einsum("shx,hdx->shd", _concatenate(means), w_v) + _concatenate(weight_sums) * b_v
        return context.flatten(1).index_select(0, plan.ungroup)


@contextmanager
def recording_attention_maps() -> Iterator[list[list[Tensor]]]:
    """Collect the attention maps that the block computes: for each call of `attend`, one per sequence."""
    maps: list[list[Tensor]] = []
    token = _recorded_maps.set(maps)
    try:
        yield maps
    finally:
        _recorded_maps.reset(token)


def _attention_map(qkv: Tensor, heads: int, window: int | None) -> Tensor:
    """Compute one sequence's attention weights [heads, queries, keys], which the fast kernels never hold."""
    q, k, _ = qkv.float().unflatten(1, (3, heads, -1)).permute(1, 2, 0, 3)
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if window is not None:
        positions = torch.arange(len(qkv), device=qkv.device)
        is_outside_window = (positions[:, None] - positions).abs() > window
        scores = scores.masked_fill(is_outside_window, -torch.inf)
    return scores.softmax(-1)


def _padded_groups(x: Tensor, plan: AttentionPlan) -> list[tuple[Tensor, Tensor]]:
    """Split packed tokens into padded groups [sequences, length, width], each with its attention mask."""
    groups = x.index_select(0, plan.pad).split([mask.numel() for mask in plan.masks])
    return [
        (group.unflatten(0, (len(mask), -1)), mask) for group, mask in zip(groups, plan.masks, strict=True)
    ]


def _concatenate(parts: list[Tensor], dim: int = 0) -> Tensor:
    if len(parts) == 1:
        return parts[0]  # torch.cat would copy it
    return torch.cat(parts, dim)


def _sliding_window_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout_rate: float, window: int
) -> Tensor:
    """Compute local attention block by block, so that its cost is linear in the sequence length."""
    length = q.shape[2]
    positions = torch.arange(length, device=q.device)
    mask = mask.clamp(min=MASKED_SCORE)  # a padded query may have no real key in its window
    block_size = 2 * window if length > 4 * window else length
    key_blocks = k.split(block_size, dim=2)
    value_blocks = v.split(block_size, dim=2)

    contexts = []
    for index, queries in enumerate(q.split(block_size, dim=2)):
        start = index * block_size
        visible = slice(max(start - window, 0), start + block_size + window)
        is_outside_window = (positions[start : start + block_size, None] - positions[visible]).abs() > window
        keys = _block_with_margins(key_blocks, index, window)
        values = _block_with_margins(value_blocks, index, window)
        block_mask = mask[..., visible].masked_fill(is_outside_window, MASKED_SCORE)
        contexts.append(_softmax_attention(queries, keys, values, block_mask, dropout_rate))
    return _concatenate(contexts, dim=2)


def _block_with_margins(blocks: tuple[Tensor, ...], index: int, window: int) -> Tensor:
    """Extend one block of keys or values by `window` tokens from each neighbouring block."""
    # A slice of the whole tensor would be simpler, but its gradient is as large as the whole for each block.
    parts = [blocks[index]]
    if index > 0:
        parts.insert(0, blocks[index - 1][:, :, -window:])
    if index + 1 < len(blocks):
        parts.append(blocks[index + 1][:, :, :window])
    return _concatenate(parts, dim=2)


def _softmax_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, dropout_rate: float) -> Tensor:
    is_training = dropout_rate > 0 or q.requires_grad
    if q.device.type != "cpu" or not is_training:
        with sdpa_kernel(KERNELS):
            return F.scaled_dot_product_attention(q, k, v, mask, dropout_p=dropout_rate)

    with fp32_under_cpu_autocast(q, k, v, mask) as (queries, keys, values, mask):
        if dropout_rate == 0:
            with sdpa_kernel(KERNELS):
                return F.scaled_dot_product_attention(queries, keys, values, mask).to(v.dtype)

        # The CPU has no fused kernel with dropout. Spelling attention out lets us use our cheaper dropout.
        scores = torch.add(mask, queries @ keys.mT, alpha=q.shape[-1] ** -0.5)
        weights = dropout(scores.softmax(-1), dropout_rate, training=True)
        return (weights @ values).to(v.dtype)
