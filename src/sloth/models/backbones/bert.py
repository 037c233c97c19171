"""minBERT: our own implementation of the BERT, RoBERTa and DistilBERT encoder.

It works on packed tokens. The sequences of a batch lie end to end in one [tokens, hidden] matrix, so the
linear layers do no work on padding. Only attention needs to know where each sequence starts.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn
from torch.nn import functional as F

from sloth.config.settings import describe
from sloth.console import log
from sloth.data.batch import Tokens
from sloth.errors import SlothError
from sloth.models import devices
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.attention import attend, attend_from_first_token
from sloth.models.backbones.backbone import TokenSelection, select_tokens
from sloth.models.backbones.linear import Linear, activated
from sloth.models.backbones.packed import PackedBackbone
from sloth.models.randomness import dropout
from sloth.runtime.engine.bert_config import HF_ENCODER_PREFIXES, MODEL_TYPES, BertConfig, hf_module_names

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}


def read_config(architecture: Architecture) -> BertConfig:
    """Read the hyperparameters from a checkpoint's config, or raise SlothError if they are invalid."""
    try:
        return BertConfig.from_architecture(architecture.model_dump())
    except ValidationError as error:
        raise SlothError(
            f"The backbone is not a plain {architecture.model_type}:\n{describe(error)}"
        ) from None


class Embeddings(nn.Module):
    """BERT's input layer: the normalised sum of the word, segment and position embeddings."""

    def __init__(self, architecture: Architecture, config: BertConfig) -> None:
        super().__init__()
        hidden = architecture.hidden_size
        self.first_position = architecture.first_position
        self.words = nn.Embedding(architecture.vocab_size, hidden)
        self.segments = nn.Embedding(config.segments, hidden) if config.segments else None
        self.positions = nn.Embedding(architecture.max_position_embeddings, hidden)
        self.norm = nn.LayerNorm(hidden, config.norm_eps)

    def forward(self, tokens: Tokens) -> Tensor:
        x = self.words(tokens.ids)  # [tokens, hidden]
        if self.segments is not None:
            x = x + self.segments(tokens.segments)
        x = x + self.positions(tokens.positions + self.first_position)
        return self.norm(x)


class Layer(nn.Module):
    """One Transformer layer: self-attention, then a feed-forward network, each with a residual and a norm."""

    def __init__(self, hidden: int, config: BertConfig) -> None:
        super().__init__()
        self.config = config
        self.heads = config.heads
        self.window = None  # each token sees its whole sequence
        self.is_compiled = False
        self.activation = ACTIVATIONS[config.activation]

        self.qkv = Linear(hidden, 3 * hidden)
        self.attention_out = Linear(hidden, hidden)
        self.attention_norm = nn.LayerNorm(hidden, config.norm_eps)
        self.up = Linear(hidden, config.intermediate_size)
        self.down = Linear(config.intermediate_size, hidden)
        self.norm = nn.LayerNorm(hidden, config.norm_eps)

    def forward(self, x: Tensor, tokens: Tokens, selection: TokenSelection) -> Tensor:
        """Map hidden states [tokens, hidden] to the next layer's, for the tokens in `selection`."""
        context = self.self_attention(x, tokens, selection)  # [selected tokens, hidden]

        # Tokens do not interact after attention, so those that were not selected can be dropped here.
        x = select_tokens(x, tokens, selection)
        if self.is_compiled and self.training and devices.gains_from_compiling(x.device):
            return Compiled(Layer.after_attention)(self, x, context)
        return self.after_attention(x, context)

    def self_attention(self, x: Tensor, tokens: Tokens, selection: TokenSelection) -> Tensor:
        """Compute the attention context of the selected tokens."""
        dropout_rate = self.config.attention_dropout if self.training else 0.0

        # The shortcut for [CLS] reads the weight matrix directly, so it would bypass a LoRA adapter.
        wants_only_cls = isinstance(selection, str) and selection == "first"
        if wants_only_cls and type(self.qkv) is Linear:
            return attend_from_first_token(x, self.qkv, tokens.plan, self.heads, dropout_rate)

        qkv = self.qkv(x)  # [tokens, 3 * hidden]
        context = attend(qkv, tokens.plan, self.heads, dropout_rate)  # [tokens, hidden]
        return select_tokens(context, tokens, selection)

    def after_attention(self, x: Tensor, context: Tensor) -> Tensor:
        """Apply the attention's output projection and the feed-forward network to each token."""
        attended = self.attention_out(context)
        x = self.attention_norm(x + dropout(attended, self.config.dropout, self.training))

        inner = activated(self.activation, self.up, x)  # [tokens, intermediate size]
        update = self.down(inner)  # [tokens, hidden]
        return self.norm(x + dropout(update, self.config.dropout, self.training))


class MinBert(PackedBackbone):
    """The BERT encoder that the cross-encoder and SBERT share. It loads Transformers' checkpoints."""

    checkpoint_prefixes = HF_ENCODER_PREFIXES

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.config = read_config(architecture)
        self.embeddings = Embeddings(architecture, self.config)
        self.layers = nn.ModuleList(
            Layer(self.width, self.config) for _ in range(architecture.num_hidden_layers)
        )
        self.pooler = nn.Linear(self.width, self.width)

    @classmethod
    def supports(cls, architecture: Architecture) -> bool:
        if architecture.model_type not in MODEL_TYPES:
            return False
        return read_config(architecture).activation in ACTIVATIONS

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings.words

    def embed(self, tokens: Tokens) -> Tensor:
        return self.embeddings(tokens)

    def forward(
        self, tokens: Tokens, embeddings: Tensor | None = None, selection: TokenSelection = "all"
    ) -> Tensor:
        if embeddings is None:
            embeddings = self.embed(tokens)  # [tokens, hidden]
        x = dropout(embeddings, self.config.dropout, self.drops_embeddings)
        return self.run_layers(x, tokens, selection)

    def compile_layers(self) -> None:
        for layer in self.layers:
            layer.is_compiled = True  # type: ignore[assignment]

    def hf_parameter_names(self, module: str) -> list[str]:
        return hf_module_names(self.architecture.model_type, module)


@cache
class Compiled:
    """A function run through `torch.compile`, which falls back to eager mode if compilation fails."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.plain = function
        # With torch's own random numbers, a second pass can replay the dropout of the first.
        self.chosen = torch.compile(function, dynamic=True, options={"fallback_random": True})

    def __call__(self, *arguments: Any) -> Tensor:
        try:
            return self.chosen(*arguments)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            reason = str(error).splitlines()[0]
            log.info(f"torch.compile failed, so training goes on without it: {reason:.200}")
            self.chosen = self.plain
            return self.plain(*arguments)
