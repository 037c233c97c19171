"""Telling whether stored work came from this very model."""

import hashlib
import json

import torch

from sloth.config.own_code import code_checksum
from sloth.config.settings import HeadSettings
from sloth.models.encoders import Encoder
from sloth.runtime.spec import Pipeline


def identity(encoder: Encoder) -> str:
    """Equal for encoders that give the same numbers, in the precision that is in force."""
    device = encoder.device.type
    precision = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    about = device, precision, weights_identity(encoder), config_identity(encoder)
    return hashlib.sha256(repr(about).encode()).hexdigest()


def config_identity(encoder: Encoder) -> str:
    """What the backbone does with its weights. Dropout is off whenever anything is stored."""
    config = {k: v for k, v in encoder.backbone.architecture.model_dump().items() if "dropout" not in k}
    return hashlib.sha256(json.dumps(config, sort_keys=True, default=str).encode()).hexdigest()


def weights_identity(encoder: Encoder) -> str:
    """The same on any device. Stored indexes hold it, and are rebuilt if the way to compute it changes."""
    tokenizer = encoder.tokenizer
    head, pipeline = head_text(encoder.head_settings), pipeline_text(encoder.pipeline)
    about = f"({head}, {pipeline}, {tokenizer.max_length}, {tokenizer.backend.to_str()!r})"
    if pooling := encoder.spec.pooling:
        about += f"{pooling.model_dump()} {code_checksum('pooling', pooling)}"
    digest = hashlib.sha256(about.encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


# These texts are a stored format, whatever the classes come to be called.
# Add a new key only where it is not at its default, as `falls_back` is added.


def head_text(head: HeadSettings) -> str:
    keys = ["layers", "width", "dropout", "layernorm", "pooling", "pair", "prototypes"]
    own = (f", {key}={value!r}" for key, value in (head.model_extra or {}).items())
    return f"HeadSettings({_listed(head, keys)}{''.join(own)})"


def pipeline_text(pipeline: Pipeline | None) -> str:
    if pipeline is None:
        return "None"
    neck = (f"NeckLayer({_listed(layer, ['kind', 'size', 'bias', 'eps'])})" for layer in pipeline.neck)
    keys = ["normalize", "prompts", "default_prompt", *([] if pipeline.falls_back else ["falls_back"])]
    return f"Pipeline(neck=[{', '.join(neck)}], {_listed(pipeline, keys)})"


def _listed(owner: object, keys: list[str]) -> str:
    return ", ".join(f"{key}={getattr(owner, key)!r}" for key in keys)
