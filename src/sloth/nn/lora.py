"""LoRA (Hu et al., 2021), by way of peft."""

import torch
from torch import nn

from sloth.nn.backbone import Backbone
from sloth.nn.weights import Weights


def add_lora(backbone: Backbone, rank: int, alpha: float) -> None:
    """Freeze the backbone, and give each matrix of its layers a low-rank update to learn."""
    from peft import LoraConfig, inject_adapter_in_model

    trains_pooler = backbone.pooler.weight.requires_grad
    config = LoraConfig(r=rank, lora_alpha=alpha, target_modules=backbone.linear_layers())  # type: ignore[arg-type]
    inject_adapter_in_model(config, backbone)
    backbone.pooler.requires_grad_(trains_pooler)


@torch.no_grad()
def merged_parameters(module: nn.Module) -> Weights:
    """The parameters of the same model without adapters. The model itself keeps them."""
    merged = {name: each.detach() for name, each in module.named_parameters() if ".lora_" not in name}
    for name, layer in module.named_modules():
        if hasattr(layer, "get_delta_weight"):
            key = f"{name}.base_layer.weight"
            merged[key] = merged[key] + layer.get_delta_weight("default")
    return {name.replace(".base_layer.", "."): each for name, each in merged.items()}
