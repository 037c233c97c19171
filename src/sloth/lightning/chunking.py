"""How much of a training batch may hold its activations at a time. The rest is recomputed in chunks."""

import math
from collections.abc import Sequence

import torch

from sloth.config.settings import ModuleSettings
from sloth.models.encoders import Chunking, Encoder
from sloth.runtime.tokenizer import TokenRow

QUERIES_PER_CHUNK = 32
# The memory for a step's activations.
CPU_BYTES = 2**30
GPU_SHARE = 0.25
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

    max_tokens = _tokens_that_fit(encoder, settings, longest=max(lengths))
    if sum(lengths) > max_tokens:
        max_tokens /= 4  # each chunk leaves holes in the heap that the next does not quite fit
    share = QUERIES_PER_CHUNK / queries if queries else 1.0
    return Chunking(share, max_tokens)


def _tokens_that_fit(encoder: Encoder, settings: ModuleSettings, longest: int) -> float:
    backbone = encoder.backbone
    layers = settings.backbone.top_layers or backbone.architecture.num_hidden_layers
    if settings.backbone.freeze or settings.backbone.activation_checkpointing:
        layers = 2

    memory = float(CPU_BYTES)
    bytes_per_layer = BYTES_PER_HIDDEN_UNIT * backbone.width
    if encoder.device.type == "cuda":
        memory = GPU_SHARE * torch.cuda.get_device_properties(encoder.device).total_memory
    elif backbone.has_dropout:  # a CPU has no fused attention with dropout, and so keeps every score
        heads = backbone.architecture.get("num_attention_heads", 12)
        bytes_per_layer += BYTES_PER_ATTENTION_SCORE * heads * longest
    return max(memory / (layers * bytes_per_layer), FEWEST_TOKENS)
