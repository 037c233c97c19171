"""Weights between Hugging Face's names and minBERT's, in both directions."""

import re
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from sloth.errors import SlothError
from sloth.nn.bert import MinBert

Weights = dict[str, Tensor]

# Each of our modules, and the modules of theirs that are stacked to make it.
MODULES = {
    "embeddings.words": ["embeddings.word_embeddings"],
    "embeddings.segments": ["embeddings.token_type_embeddings"],
    "embeddings.positions": ["embeddings.position_embeddings"],
    "embeddings.norm": ["embeddings.LayerNorm"],
    "pooler": ["pooler.dense"],
}
LAYER_MODULES = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "norm": ["output.LayerNorm"],
}
BUFFERS = {"embeddings.position_ids", "embeddings.token_type_ids"}
# Our masked-language head's parameters, under BERT's name and RoBERTa's.
MLM_HEAD = {
    "transform.weight": ("cls.predictions.transform.dense.weight", "lm_head.dense.weight"),
    "transform.bias": ("cls.predictions.transform.dense.bias", "lm_head.dense.bias"),
    "norm.weight": ("cls.predictions.transform.LayerNorm.weight", "lm_head.layer_norm.weight"),
    "norm.bias": ("cls.predictions.transform.LayerNorm.bias", "lm_head.layer_norm.bias"),
    "bias": ("cls.predictions.bias", "lm_head.bias"),
}


def read_checkpoint(folder: Path) -> Weights:
    """A checkpoint's tensors, without the model prefix and the old names of LayerNorm's parameters."""
    try:
        if (folder / "model.safetensors").is_file():
            weights = safetensors.torch.load_file(folder / "model.safetensors")
        else:
            weights = torch.load(folder / "pytorch_model.bin", map_location="cpu", weights_only=True)
    except Exception as error:  # each format has errors of its own
        raise SlothError(f"The weights in {folder} are damaged ({error}). Download them again.") from error
    return {
        re.sub(r"^(bert|roberta)\.", "", name).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in weights.items()
    }


def import_backbone(backbone: MinBert, checkpoint: Weights) -> None:
    """Load strictly: only the pooler may be absent, and only heads may be left over."""
    unused = {
        name for name in checkpoint if name.startswith(("embeddings.", "encoder.", "pooler."))
    } - BUFFERS
    ours = {}
    for name, parameter in backbone.named_parameters():
        parts = _their_names(name)
        if name.startswith("pooler.") and not has_pooler(checkpoint):
            ours[name] = parameter.data
        elif missing := [part for part in parts if part not in checkpoint]:
            raise SlothError(f"The backbone's weights do not fit its config.json: {missing[0]} is missing.")
        else:
            ours[name] = torch.cat([checkpoint[part] for part in parts])
            unused -= set(parts)
    if unused:
        raise SlothError(f"The backbone's weights do not fit its config.json: {min(unused)} is left over.")
    load_parameters(backbone, ours, "The backbone")


def export_backbone(backbone: MinBert) -> Weights:
    """The state dict of transformers' BertModel or RobertaModel."""
    theirs: Weights = {}
    for name, parameter in backbone.named_parameters():
        parts = _their_names(name)
        theirs.update(
            zip(parts, (part.clone() for part in parameter.detach().chunk(len(parts))), strict=True)
        )
    return theirs


def has_pooler(checkpoint: Weights) -> bool:
    return "pooler.dense.weight" in checkpoint


def find_mlm_head(checkpoint: Weights) -> Weights | None:
    found = {
        ours: checkpoint[name] for ours, names in MLM_HEAD.items() for name in names if name in checkpoint
    }
    return found if len(found) == len(MLM_HEAD) else None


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


def _their_names(name: str) -> list[str]:
    module, kind = name.rsplit(".", 1)
    if layer := re.fullmatch(r"layers\.(\d+)\.(\w+)", module):
        return [f"encoder.layer.{layer[1]}.{part}.{kind}" for part in LAYER_MODULES[layer[2]]]
    return [f"{part}.{kind}" for part in MODULES[module]]
