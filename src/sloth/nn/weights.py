"""Reading a checkpoint's tensors, and moving them between Transformers' names and ours."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from sloth.errors import SlothError
from sloth.store.hub import weight_files

Weights = dict[str, Tensor]
TheirNames = Callable[[str], list[str]]  # of one of our modules: those of theirs that are stacked to make it

BUFFERS = {"embeddings.position_ids", "embeddings.token_type_ids"}
# Where checkpoints keep a masked-language head's dense layer, its norm, and the bias of its logits.
MLM_HEADS = [
    ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"),
    ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
    ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
    ("predictions.dense", "predictions.LayerNorm", "predictions.bias"),
    ("head.dense", "head.norm", "decoder.bias"),
]


def read_checkpoint(folder: Path) -> Weights:
    """A folder's tensors, without the model's prefix and the old names of LayerNorm's parameters."""
    weights: Weights = {}
    for file in (folder / name for name in weight_files(folder)):
        try:
            if file.suffix == ".safetensors":
                weights |= safetensors.torch.load_file(file)
            else:
                weights |= torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # each format has errors of its own
            raise SlothError(
                f"The weights in {folder} are damaged ({error}). Download them again."
            ) from error
    prefix = next((found[1] for name in weights if (found := re.match(r"(\w+\.)embeddings\.", name))), "")
    return {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in weights.items()
    }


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


def weights_of(checkpoint: Weights, module: str) -> Weights:
    return {
        kind: checkpoint[f"{module}.{kind}"]
        for kind in ("weight", "bias")
        if f"{module}.{kind}" in checkpoint
    }


def find_mlm_head(checkpoint: Weights) -> Weights | None:
    for dense, norm, bias in MLM_HEADS:
        if {f"{dense}.weight", f"{norm}.weight", bias} <= checkpoint.keys():
            found = {"bias": checkpoint[bias]}
            for ours, theirs in (("transform", dense), ("norm", norm)):
                found[f"{ours}.weight"] = weight = checkpoint[f"{theirs}.weight"]
                found[f"{ours}.bias"] = checkpoint.get(f"{theirs}.bias", torch.zeros(len(weight)))
            return found
    return None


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
