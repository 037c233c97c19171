"""Checksums of an encoder, which tell whether cached vectors or a stored index came from this very model."""

import hashlib
import json

import torch

from sloth.config.own_code import code_checksum
from sloth.config.settings import HeadSettings
from sloth.models.encoders import Encoder
from sloth.runtime.spec import Pipeline


def identity(encoder: Encoder) -> str:
    """Hash everything that decides an encoder's outputs: its weights, config, device and precision."""
    device = encoder.device.type
    precision = torch.float32
    if torch.is_autocast_enabled(device):
        precision = torch.get_autocast_dtype(device)
    parts = (device, precision, weights_identity(encoder), config_identity(encoder))
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def config_identity(encoder: Encoder) -> str:
    """Hash the backbone's config, apart from its dropout rates, which do not affect stored vectors."""
    config = encoder.backbone.architecture.model_dump()
    config = {key: value for key, value in config.items() if "dropout" not in key}
    return hashlib.sha256(json.dumps(config, sort_keys=True, default=str).encode()).hexdigest()


def weights_identity(encoder: Encoder) -> str:
    """Hash an encoder's weights, tokenizer, head settings and pooling. The device does not matter.

    Stored indexes hold this hash, so a change in how it is computed makes users rebuild them.
    """
    head = head_text(encoder.head_settings)
    pipeline = pipeline_text(encoder.pipeline)
    tokenizer = encoder.tokenizer
    description = f"({head}, {pipeline}, {tokenizer.max_length}, {tokenizer.backend.to_str()!r})"
    pooling = encoder.spec.pooling
    if pooling:
        description += f"{pooling.model_dump()} {code_checksum('pooling', pooling)}"

    digest = hashlib.sha256(description.encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()


# The two texts below are a stored format, and must not follow a renaming of the classes.
# Write a new key only where it differs from its default, as is done for `falls_back`.


def head_text(head: HeadSettings) -> str:
    """Write a head's settings in the fixed form that `weights_identity` hashes."""
    fields = _format_fields(
        head, ["layers", "width", "dropout", "layernorm", "pooling", "pair", "prototypes"]
    )
    for key, value in (head.model_extra or {}).items():
        fields += f", {key}={value!r}"
    return f"HeadSettings({fields})"


def pipeline_text(pipeline: Pipeline | None) -> str:
    """Write a model's neck and prompts in the fixed form that `weights_identity` hashes."""
    if pipeline is None:
        return "None"
    layers = [
        f"NeckLayer({_format_fields(layer, ['kind', 'size', 'bias', 'eps'])})" for layer in pipeline.neck
    ]
    keys = ["normalize", "prompts", "default_prompt"]
    if not pipeline.falls_back:
        keys.append("falls_back")
    return f"Pipeline(neck=[{', '.join(layers)}], {_format_fields(pipeline, keys)})"


def _format_fields(owner: object, keys: list[str]) -> str:
    return ", ".join(f"{key}={getattr(owner, key)!r}" for key in keys)
