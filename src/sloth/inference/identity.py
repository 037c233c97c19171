"""Telling whether stored work came from this very model."""

import hashlib

import torch

from sloth.nn.encoders import Encoder


def identity(encoder: Encoder) -> str:
    """Equal for encoders that give the same numbers, in the precision that is in force."""
    device = encoder.device.type
    precision = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    return hashlib.sha256(repr((device, precision, weights_identity(encoder))).encode()).hexdigest()


def weights_identity(encoder: Encoder) -> str:
    """The same on any device."""
    tokenizer = encoder.tokenizer
    about = encoder.head_settings, encoder.pipeline, tokenizer.max_length, tokenizer.backend.to_str()
    digest = hashlib.sha256(repr(about).encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.cpu().flatten().view(torch.uint8).numpy().data)
    return digest.hexdigest()
