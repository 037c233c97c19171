"""minBERT: the BERT, RoBERTa and DistilBERT encoder, on packed tokens."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch import Tensor, nn
from torch.nn import functional as F

from sloth.data.batch import Tokens
from sloth.nn.architecture import Architecture
from sloth.nn.attention import attend, attend_from_first
from sloth.nn.backbone import Backbone, Read, select
from sloth.nn.bert_checkpoints import FAMILIES, BertShape, their_names
from sloth.nn.compiling import Compiled
from sloth.nn.dropout import dropout
from sloth.nn.weights import Weights, export_weights, import_weights

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_new": partial(F.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}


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


class MinBert(Backbone):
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
        return self.run_layers(self.layers, dropout(x, self.shape.dropout, self.training), tokens, read)

    def layers_from_the_top(self) -> list[nn.Module]:
        return list(reversed(self.layers))

    def compile_layers(self) -> None:
        for layer in self.layers:
            layer.compiles = True  # type: ignore[assignment]

    def load(self, folder: Path, checkpoint: Weights) -> None:
        import_weights(
            self, checkpoint, their_names(self.architecture), ("embeddings.", "encoder.", "transformer.")
        )

    def export(self) -> Weights:
        return export_weights(self, their_names(self.architecture))
