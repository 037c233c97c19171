"""Looking inside a backbone: the hidden states and attention maps of each sequence."""

from typing import Any

import torch

from sloth.models.encoders import Encoder
from sloth.runtime.tokenizer import TokenRow


@torch.no_grad()
def internals_of(encoder: Encoder, task: str, sequence: TokenRow) -> dict[str, Any]:
    """Run the backbone on one sequence, cut to the model's length, and keep what every layer computes.

    Args:
        encoder: The network.
        task: The task whose layout packs the sequence.
        sequence: Token ids without special tokens.

    Returns:
        The `tokens` as strings, and the arrays `hidden_states` and `attentions`.
    """
    tokens = encoder.pack(task, [encoder.tokenizer.cut(sequence)]).to(encoder.device).tokens
    (internals,) = encoder.backbone.internals(tokens)
    arrays = {name: tensor.cpu().numpy() for name, tensor in internals._asdict().items()}
    return {"tokens": list(map(encoder.tokenizer.backend.id_to_token, tokens.ids.tolist())), **arrays}
