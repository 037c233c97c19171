"""int8 matrix products for prediction on a CPU."""

import warnings

import torch

from sloth.nn.backbone import Backbone


def quantize(backbone: Backbone) -> None:
    """Weights are rounded now, for each output channel, and activations as they come."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # deprecated in favour of torchao, which is fast only once compiled
        config = torch.ao.quantization.per_channel_dynamic_qconfig
        torch.ao.quantization.quantize_dynamic(
            backbone, dict.fromkeys(backbone.int8_layers(), config), inplace=True
        )
