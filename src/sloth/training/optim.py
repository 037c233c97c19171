"""AdamW's parameter groups and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import nn

from sloth.nn.bert import MinBert
from sloth.settings import OptimSettings


def make_optimizer(
    parameters: Iterable[nn.Parameter], backbone: MinBert, settings: OptimSettings
) -> torch.optim.AdamW:
    """Each group keeps its `peak_lr`, which the schedule scales before every update."""
    from_the_top = [*reversed(backbone.layers), backbone.embeddings]
    backbone_lr = {
        parameter: settings.lr * settings.layer_decay**depth
        for depth, part in enumerate(from_the_top)
        for parameter in part.parameters()
    }
    backbone_lr |= dict.fromkeys(backbone.pooler.parameters(), settings.lr)
    groups = defaultdict(list)
    for parameter in parameters:
        if parameter.requires_grad:
            decay = settings.weight_decay if parameter.ndim > 1 else 0.0  # as BERT: not biases or norms
            groups[backbone_lr.get(parameter, settings.head_lr), decay].append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "peak_lr": lr, "weight_decay": decay} for (lr, decay), group in groups.items()],
        fused=True,
    )


def schedule(settings: OptimSettings, step: int, steps: int) -> float:
    """The share of the peak rate for the update after `step` others. It is never zero."""
    warmup = int(settings.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    return 1.0 if settings.schedule == "constant" else (steps - step) / (steps - warmup)
