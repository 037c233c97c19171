"""Moving weights into a module and out of it, under Transformers' names or ours."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from sloth.errors import SlothError

Weights = dict[str, Tensor]
TheirNames = Callable[[str], list[str]]  # of one of our modules: those of theirs that are stacked to make it

BUFFERS = {"embeddings.position_ids", "embeddings.token_type_ids"}


def import_weights(
    backbone: nn.Module, checkpoint: Weights, their_names: TheirNames, parts: tuple[str, ...]
) -> None:
    """`parts` are how the names of the encoder's own weights begin."""
    unused = {name for name in checkpoint if name.startswith(parts)} - BUFFERS
    ours = {f"pooler.{name}": each.data for name, each in backbone.get_submodule("pooler").named_parameters()}
    for name, names in _names(backbone, their_names).items():
        if missing := [each for each in names if each not in checkpoint]:
            raise SlothError(f"The backbone's weights do not fit its config.json: {missing[0]} is missing.")
        ours[name] = torch.cat([checkpoint[each] for each in names])
        unused -= set(names)
    if unused:
        raise SlothError(f"The backbone's weights do not fit its config.json: {min(unused)} is left over.")
    load_parameters(backbone, ours, "The backbone")


def export_weights(backbone: nn.Module, their_names: TheirNames) -> Weights:
    theirs: Weights = {}
    for name, names in _names(backbone, their_names).items():
        chunks = backbone.get_parameter(name).detach().chunk(len(names))
        theirs.update(zip(names, (chunk.clone() for chunk in chunks), strict=True))
    return theirs


def _names(backbone: nn.Module, their_names: TheirNames) -> dict[str, list[str]]:
    places = (
        name.rsplit(".", 1) for name, _ in backbone.named_parameters() if not name.startswith("pooler.")
    )
    return {f"{module}.{kind}": [f"{each}.{kind}" for each in their_names(module)] for module, kind in places}


def load_parameters(module: nn.Module, weights: Mapping[str, Tensor], owner: str) -> None:
    """Like a strict `load_state_dict`, but tied parameters count once and the error is short."""
    parameters = dict(module.named_parameters())
    if odd := parameters.keys() ^ weights.keys():
        raise SlothError(f"{owner} has weights that do not fit its settings: see {min(odd)}.")
    for name, parameter in parameters.items():
        if weights[name].shape != parameter.shape:
            shapes = f"{list(weights[name].shape)}, not {list(parameter.shape)}"
            raise SlothError(f"{owner} has weights that do not fit its settings: {name} is {shapes}.")
        parameter.data.copy_(weights[name])


@torch.no_grad()
def merged_parameters(module: nn.Module) -> Weights:
    """The parameters of the same model without LoRA's adapters. The model itself keeps them."""
    merged = {name: each.detach() for name, each in module.named_parameters() if ".lora_" not in name}
    for name, layer in module.named_modules():
        if hasattr(layer, "get_delta_weight"):
            key = f"{name}.base_layer.weight"
            merged[key] = merged[key] + layer.get_delta_weight("default")
    return {name.replace(".base_layer.", "."): each for name, each in merged.items()}
