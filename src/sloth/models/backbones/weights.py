"""Loading named tensors into a module, and reading them back with any adapters merged in."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from sloth.errors import SlothError
from sloth.models.backbones.rows_in_use import RowsInUse

Weights = dict[str, Tensor]


def load_parameters(module: nn.Module, weights: Mapping[str, Tensor], owner: str) -> None:
    """Copy weights into a module, like a strict `load_state_dict` in which tied parameters count once.

    Args:
        module: The module to fill.
        weights: A tensor for each of its parameters, and optionally for some of its buffers.
        owner: What the weights belong to, to start an error message with.

    Raises:
        SlothError: If a weight is missing, is left over or has the wrong shape.
    """
    targets: Weights = dict(module.named_parameters())
    targets |= {name: buffer for name, buffer in module.named_buffers() if name in weights}

    unmatched = targets.keys() ^ weights.keys()
    if unmatched:
        raise SlothError(f"{owner} has weights that do not fit its settings: see {min(unmatched)}.")

    for name, target in targets.items():
        if weights[name].shape != target.shape:
            shapes = f"{list(weights[name].shape)}, not {list(target.shape)}"
            raise SlothError(f"{owner} has weights that do not fit its settings: {name} is {shapes}.")
        target.data.copy_(weights[name])


@torch.no_grad()
def merged_parameters(module: nn.Module) -> Weights:
    """Return a module's weights with LoRA and embedding updates merged in, leaving the module unchanged."""
    merged = {name: value.detach() for name, value in module.named_parameters() if ".lora_" not in name}
    # A user's own head or pooling may keep state in buffers, as batch normalisation does.
    merged |= {name: buffer for name, buffer in module.named_buffers() if ".own." in name}

    for name, layer in module.named_modules():
        if hasattr(layer, "get_delta_weight"):  # a LoRA layer of PEFT's
            key = f"{name}.base_layer.weight"
            merged[key] = merged[key] + layer.get_delta_weight("default")
        elif isinstance(layer, RowsInUse):
            merged[f"{name}.weight"] = layer.merged()
            del merged[f"{name}.updates"]
    return {name.replace(".base_layer.", "."): value for name, value in merged.items()}
