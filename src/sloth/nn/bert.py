"""minBERT: the BERT and RoBERTa encoder, on packed tokens."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sloth.data.batch import Tokens
from sloth.data.pretrained import Architecture
from sloth.nn.attention import attend, attend_from_first
from sloth.nn.dropout import dropout

# The tokens whose final states are wanted: all, the first of each sequence, or those at these places.
Read = Literal["all", "first"] | Tensor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}


class Embeddings(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        hidden = architecture.hidden_size
        self.first_position = architecture.first_position
        self.words = nn.Embedding(architecture.vocab_size, hidden)
        self.segments = nn.Embedding(architecture.type_vocab_size, hidden)
        self.positions = nn.Embedding(architecture.max_position_embeddings, hidden)
        self.norm = nn.LayerNorm(hidden, architecture.layer_norm_eps)
        # For a trainer that keeps the table's gradient: a batch adds its rows, and builds no second table.
        self.adds_rows = False

    def forward(self, tokens: Tokens) -> Tensor:
        x = F.embedding(tokens.ids, self.words.weight, sparse=self.adds_rows) + self.segments(tokens.segments)
        return self.norm(x + self.positions(tokens.positions + self.first_position))  # [tokens, hidden]


class Layer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        hidden = architecture.hidden_size
        self.heads = architecture.num_attention_heads
        self.attention_dropout = architecture.attention_probs_dropout_prob
        self.dropout = architecture.hidden_dropout_prob
        self.activation = ACTIVATIONS[architecture.hidden_act]

        self.qkv = nn.Linear(hidden, 3 * hidden)
        self.attention_out = nn.Linear(hidden, hidden)
        self.attention_norm = nn.LayerNorm(hidden, architecture.layer_norm_eps)
        self.up = nn.Linear(hidden, architecture.intermediate_size)
        self.down = nn.Linear(architecture.intermediate_size, hidden)
        self.norm = nn.LayerNorm(hidden, architecture.layer_norm_eps)

    def forward(self, x: Tensor, tokens: Tokens, read: Read) -> Tensor:
        rate = self.attention_dropout if self.training else 0.0
        # Tokens no longer meet after attention, so those that nobody reads can stop there.
        if isinstance(read, Tensor):
            x, context = x[read], attend(self.qkv(x), tokens.plan, self.heads, rate)[read]
        elif read == "first":
            x, context = x[tokens.offsets[:-1]], attend_from_first(x, self.qkv, tokens.plan, self.heads, rate)
        else:
            context = attend(self.qkv(x), tokens.plan, self.heads, rate)
        x = self.attention_norm(x + dropout(self.attention_out(context), self.dropout, self.training))
        update = self.down(self.activation(self.up(x)))
        return self.norm(x + dropout(update, self.dropout, self.training))


class MinBert(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        self.embeddings = Embeddings(architecture)
        self.layers = nn.ModuleList(Layer(architecture) for _ in range(architecture.num_hidden_layers))
        self.pooler = nn.Linear(architecture.hidden_size, architecture.hidden_size)
        self.activation_checkpointing = False

    def forward(self, tokens: Tokens, embeddings: Tensor | None = None, read: Read = "all") -> Tensor:
        """Hidden states [tokens, hidden], or only those of the tokens in `read`.

        `embeddings` stands in for `self.embeddings(tokens)`, which lets a regulariser perturb them.
        """
        x = self.embeddings(tokens) if embeddings is None else embeddings
        x = dropout(x, self.architecture.hidden_dropout_prob, self.training)
        recompute = self.activation_checkpointing and torch.is_grad_enabled()
        for depth, layer in enumerate(self.layers, start=1):
            inputs = (x, tokens, read if depth == len(self.layers) else "all")
            x = checkpoint(layer, *inputs, use_reentrant=False) if recompute else layer(*inputs)
        return x
