"""Telling whether stored work came from this very model."""

import hashlib
import json

import torch

from sloth.nn.encoders import Encoder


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
    about = encoder.head_settings, encoder.pipeline, tokenizer.max_length, tokenizer.backend.to_str()
    digest = hashlib.sha256(repr(about).encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
