"""int8 matrix products for prediction on a CPU."""

import warnings

import torch
from torch import nn

from sloth.nn.bert import MinBert


def quantize(backbone: MinBert) -> None:
    """Weights are rounded now, for each output channel, and activations as they come."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecated in favour of torchao, which is fast only once compiled
        config = torch.ao.quantization.per_channel_dynamic_qconfig
        # The last layer may read its QKV weight directly, which takes floats.
        last_qkv = f"{len(backbone.layers) - 1}.qkv"
        torch.ao.quantization.quantize_dynamic(
            backbone.layers, {nn.Linear: config, last_qkv: None}, inplace=True
        )
