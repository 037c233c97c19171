"""How much of a training batch may hold its activations at a time. The rest is recomputed in chunks."""

import math
from collections.abc import Sequence

import torch

from sloth.config.settings import ModuleSettings
from sloth.models.encoders import Chunking, Encoder
from sloth.runtime.tokenizer import TokenRow

QUERIES_PER_CHUNK = 32  # on a CPU, where a larger chunk is no faster
# The memory for a step's activations: a fixed amount, or a share of what the weights leave of a CUDA GPU's.
DEFAULT_BYTES = 2**30
GPU_SHARE = 0.7
BYTES_PER_FROZEN_WEIGHT = 4
BYTES_PER_TRAINED_WEIGHT = 16  # with its gradient and Adam's two moments
PASSES_WITH_A_REGULARISER = 3  # SMART holds up to this many forward passes at once
# No chunk is smaller. A backbone that needs more memory for so few tokens has weights to match.
FEWEST_TOKENS = 2048
# What a layer keeps for each token, as measured in fp32.
BYTES_PER_HIDDEN_UNIT = 64
BYTES_PER_ATTENTION_SCORE = 9


def chunking_for(
    encoder: Encoder, settings: ModuleSettings, task: str, rows: Sequence[TokenRow], queries: int = 0
) -> Chunking:
    """Choose the size of a batch's chunks, so that a step's memory does not grow with the batch.

    Args:
        encoder: The network that will read the batch.
        settings: The module's settings.
        task: The name of the rows' task.
        rows: The batch's tokenized rows.
        queries: How many queries the batch has, if the task is a ranking.

    Returns:
        The largest share of the batch, and the most tokens, that one chunk may hold.
    """
    if queries and settings.ranking.chunk_size:
        return Chunking(settings.ranking.chunk_size / queries, math.inf)

    tokenizer = encoder.tokenizer
    sequences = encoder.layouts[task].sequences(rows)
    if encoder.has_windows:
        sequences, _ = tokenizer.windows(sequences)
    lengths = [min(tokenizer.length(sequence), tokenizer.max_length) for sequence in sequences]

    max_tokens: float = FEWEST_TOKENS
    if sum(lengths) > FEWEST_TOKENS:  # counting the weights would slow a GPU's small step down
        max_tokens = _tokens_that_fit(encoder, settings, longest=max(lengths))
    if sum(lengths) > max_tokens:
        max_tokens /= 4  # each chunk leaves holes in the heap that the next does not quite fit
    if queries and encoder.device.type == "cpu":
        return Chunking(QUERIES_PER_CHUNK / queries, max_tokens)
    return Chunking(1.0, max_tokens)


def _tokens_that_fit(encoder: Encoder, settings: ModuleSettings, longest: int) -> float:
    backbone = encoder.backbone
    layers = settings.backbone.top_layers or backbone.architecture.num_hidden_layers
    if settings.backbone.freeze or settings.backbone.activation_checkpointing:
        layers = 2

    bytes_per_layer = BYTES_PER_HIDDEN_UNIT * backbone.width
    if encoder.device.type == "cpu" and backbone.has_dropout:
        # A CPU has no fused attention with dropout, and so keeps every score.
        heads = backbone.architecture.get("num_attention_heads", 12)
        bytes_per_layer += BYTES_PER_ATTENTION_SCORE * heads * longest
    return max(_activation_bytes(encoder, settings) / (layers * bytes_per_layer), FEWEST_TOKENS)


def _activation_bytes(encoder: Encoder, settings: ModuleSettings) -> float:
    """Return the memory that the activations of one forward pass may take."""
    total = gpu_memory(encoder.device)
    if total is None:
        return DEFAULT_BYTES

    weights = 0
    for parameter in encoder.parameters():
        size = BYTES_PER_TRAINED_WEIGHT if parameter.requires_grad else BYTES_PER_FROZEN_WEIGHT
        weights += size * parameter.numel()
    passes = PASSES_WITH_A_REGULARISER if settings.reg else 1
    return GPU_SHARE * (total - weights) / passes


def gpu_memory(device: torch.device) -> int | None:
    """Return a CUDA GPU's memory in bytes, or None for another device.

    This is all of it and not what is free, so that a resumed run cuts its batches as it did before.
    """
    if device.type != "cuda":
        return None
    return torch.cuda.get_device_properties(device).total_memory
