"""minBERT: the BERT, RoBERTa and DistilBERT encoder, on packed tokens."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any, Literal, Self

import torch
from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError
from torch import Tensor, nn
from torch.nn import functional as F

from sloth.config.settings import describe
from sloth.console import log
from sloth.data.batch import Tokens
from sloth.errors import SlothError
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.attention import attend, attend_from_first
from sloth.models.backbones.backbone import PackedBackbone, Read, select
from sloth.models.randomness import dropout

FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert", "distilbert")
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}
# Transformers' names for our modules: of the embeddings, and in a layer of BERT and of DistilBERT.
EMBEDDINGS = {
    "words": "word_embeddings",
    "segments": "token_type_embeddings",
    "positions": "position_embeddings",
    "norm": "LayerNorm",
}
LAYER = {
    "qkv": (
        ["attention.self.query", "attention.self.key", "attention.self.value"],
        ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    ),
    "attention_out": (["attention.output.dense"], ["attention.out_lin"]),
    "attention_norm": (["attention.output.LayerNorm"], ["sa_layer_norm"]),
    "up": (["intermediate.dense"], ["ffn.lin1"]),
    "down": (["output.dense"], ["ffn.lin2"]),
    "norm": (["output.LayerNorm"], ["output_layer_norm"]),
}


class BertShape(BaseModel):
    """Each under BERT's name or DistilBERT's."""

    heads: PositiveInt = Field(validation_alias=AliasChoices("num_attention_heads", "n_heads"))
    inner_size: PositiveInt = Field(validation_alias=AliasChoices("intermediate_size", "hidden_dim"))
    segments: NonNegativeInt = Field(2, validation_alias="type_vocab_size")
    activation: str = Field("gelu", validation_alias=AliasChoices("hidden_act", "activation"))
    dropout: float = Field(0.1, validation_alias=AliasChoices("hidden_dropout_prob", "dropout"))
    attention_dropout: float = Field(
        0.1, validation_alias=AliasChoices("attention_probs_dropout_prob", "attention_dropout")
    )
    norm_eps: float = Field(1e-12, validation_alias="layer_norm_eps")
    position_embedding_type: Literal["absolute"] = "absolute"  # Transformers 5 runs no other either

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        lacks = {"type_vocab_size": 0} if architecture.model_type == "distilbert" else {}
        try:
            return cls.model_validate(architecture.model_dump() | lacks)
        except ValidationError as error:
            raise SlothError(
                f"The backbone is not a plain {architecture.model_type}:\n{describe(error)}"
            ) from None


class Embeddings(nn.Module):
    def __init__(self, architecture: Architecture, shape: BertShape) -> None:
        super().__init__()
        hidden = architecture.hidden_size
        self.first_position = architecture.first_position
        self.words = nn.Embedding(architecture.vocab_size, hidden)
        self.segments = nn.Embedding(shape.segments, hidden) if shape.segments else None
        self.positions = nn.Embedding(architecture.max_position_embeddings, hidden)
        self.norm = nn.LayerNorm(hidden, shape.norm_eps)

    def forward(self, tokens: Tokens) -> Tensor:
        x = self.words(tokens.ids) + (self.segments(tokens.segments) if self.segments else 0)
        return self.norm(x + self.positions(tokens.positions + self.first_position))  # [tokens, hidden]


class Layer(nn.Module):
    def __init__(self, hidden: int, shape: BertShape) -> None:
        super().__init__()
        self.shape, self.compiles = shape, False
        self.activation = ACTIVATIONS[shape.activation]

        self.qkv = nn.Linear(hidden, 3 * hidden)
        self.attention_out = nn.Linear(hidden, hidden)
        self.attention_norm = nn.LayerNorm(hidden, shape.norm_eps)
        self.up = nn.Linear(hidden, shape.inner_size)
        self.down = nn.Linear(shape.inner_size, hidden)
        self.norm = nn.LayerNorm(hidden, shape.norm_eps)

    def forward(self, x: Tensor, tokens: Tokens, read: Read) -> Tensor:
        shape = self.shape
        rate = shape.attention_dropout if self.training else 0.0
        # The shortcut reads the matrix itself, so it would bypass an adapter around it.
        if isinstance(read, str) and read == "first" and type(self.qkv) is nn.Linear:
            context = attend_from_first(x, self.qkv, tokens.plan, shape.heads, rate)
        else:
            context = select(attend(self.qkv(x), tokens.plan, shape.heads, rate), tokens, read)
        # Tokens no longer meet after attention, so those that nobody reads stop there.
        rest = Compiled(Layer.after_attention) if self.compiles and self.training else Layer.after_attention
        return rest(self, select(x, tokens, read), context)

    def after_attention(self, x: Tensor, context: Tensor) -> Tensor:
        shape = self.shape
        x = self.attention_norm(x + dropout(self.attention_out(context), shape.dropout, self.training))
        update = self.down(self.activation(self.up(x)))
        return self.norm(x + dropout(update, shape.dropout, self.training))


class MinBert(PackedBackbone):
    prefixes = ("embeddings.", "encoder.", "transformer.")

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.shape = shape = BertShape.of(architecture)
        self.embeddings = Embeddings(architecture, shape)
        self.layers = nn.ModuleList(Layer(self.width, shape) for _ in range(architecture.num_hidden_layers))
        self.pooler = nn.Linear(self.width, self.width)

    @classmethod
    def reads(cls, architecture: Architecture) -> bool:
        return architecture.model_type in FAMILIES and BertShape.of(architecture).activation in ACTIVATIONS

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings.words

    def embed(self, tokens: Tokens) -> Tensor:
        return self.embeddings(tokens)

    def forward(self, tokens: Tokens, embeddings: Tensor | None = None, read: Read = "all") -> Tensor:
        x = self.embed(tokens) if embeddings is None else embeddings
        return self.run_layers(dropout(x, self.shape.dropout, self.training), tokens, read)

    def compile_layers(self) -> None:
        for layer in self.layers:
            layer.compiles = True  # type: ignore[assignment]

    def hf_parameter_names(self, module: str) -> list[str]:
        if not (layer := re.fullmatch(r"layers\.(\d+)\.(\w+)", module)):
            return [f"embeddings.{EMBEDDINGS[module.removeprefix('embeddings.')]}"]
        berts, distilberts = LAYER[layer[2]]
        if self.architecture.model_type == "distilbert":
            return [f"transformer.layer.{layer[1]}.{part}" for part in distilberts]
        return [f"encoder.layer.{layer[1]}.{part}" for part in berts]


@cache
class Compiled:
    """A function for any number of tokens. If the compiler fails, the plain one."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self.plain = function
        # Torch's own random numbers, so that a second pass can replay the dropout of the first.
        self.chosen = torch.compile(function, dynamic=True, options={"fallback_random": True})

    def __call__(self, *arguments: Any) -> Tensor:
        try:
            return self.chosen(*arguments)
        except (torch._dynamo.exc.TorchDynamoException, torch._dynamo.exc.FailOnRecompileLimitHit) as error:
            log.info(
                f"torch.compile failed, so training goes on without it: {str(error).splitlines()[0]:.200}"
            )
            self.chosen = self.plain
            return self.plain(*arguments)
