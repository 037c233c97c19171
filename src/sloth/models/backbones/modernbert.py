"""ModernBERT (Warner et al., 2024) on packed tokens."""

import re
from typing import Any, Self

import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor, nn

from sloth.data.batch import Tokens
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.attention import attend
from sloth.models.backbones.backbone import PackedBackbone, Read, select
from sloth.models.backbones.bert import ACTIVATIONS
from sloth.models.devices import with_filler
from sloth.models.randomness import dropout

THEIR_NAMES = {
    "words": "tok_embeddings",
    "attention_norm": "attn_norm",
    "qkv": "attn.Wqkv",
    "attention_out": "attn.Wo",
    "up": "mlp.Wi",
    "down": "mlp.Wo",
}


class ModernShape(BaseModel):
    num_attention_heads: PositiveInt = 12
    intermediate_size: PositiveInt = 1152
    hidden_activation: str = "gelu"
    norm_eps: float = 1e-5
    norm_bias: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    embedding_dropout: float = 0.0
    attention_dropout: float = 0.0
    mlp_dropout: float = 0.0
    local_attention: int = 128
    sliding_window: int | None = None  # half of that, and where both are stated it wins
    # Transformers 4 writes the first four, and Transformers 5 the last two.
    global_attn_every_n_layers: PositiveInt = 3
    global_rope_theta: float = 160_000
    local_rope_theta: float | None = 10_000
    rope_scaling: Any = None
    layer_types: list[str] | None = None
    rope_parameters: dict[str, dict[str, Any]] = {}

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        return cls.model_validate(architecture.model_dump())

    def is_local(self, depth: int) -> bool:
        if self.layer_types:
            return self.layer_types[depth] == "sliding_attention"
        return depth % self.global_attn_every_n_layers > 0

    def theta(self, is_local: bool) -> float:
        stated = self.rope_parameters.get("sliding_attention" if is_local else "full_attention", {})
        return stated.get("rope_theta") or (is_local and self.local_rope_theta) or self.global_rope_theta

    def norm(self, hidden: int) -> nn.LayerNorm:
        return nn.LayerNorm(hidden, self.norm_eps, bias=self.norm_bias)


class Layer(nn.Module):
    def __init__(self, hidden: int, shape: ModernShape, depth: int) -> None:
        super().__init__()
        self.shape, self.is_local = shape, shape.is_local(depth)
        self.activation = ACTIVATIONS[shape.hidden_activation]

        self.attention_norm = shape.norm(hidden) if depth else nn.Identity()  # the embeddings end in one
        self.qkv = nn.Linear(hidden, 3 * hidden, shape.attention_bias)
        self.attention_out = nn.Linear(hidden, hidden, shape.attention_bias)
        self.mlp_norm = shape.norm(hidden)
        self.up = nn.Linear(hidden, 2 * shape.intermediate_size, shape.mlp_bias)
        self.down = nn.Linear(shape.intermediate_size, hidden, shape.mlp_bias)

    def forward(
        self, x: Tensor, tokens: Tokens, read: Read, angles: dict[bool, tuple[Tensor, Tensor]]
    ) -> Tensor:
        shape = self.shape
        qkv = _Rotated.apply(
            self.qkv(self.attention_norm(x)), shape.num_attention_heads, *angles[self.is_local]
        )
        rate = shape.attention_dropout if self.training else 0.0
        reach = (shape.sliding_window or shape.local_attention // 2) if self.is_local else None
        context = select(attend(qkv, tokens.plan, shape.num_attention_heads, rate, reach), tokens, read)
        x = select(x, tokens, read) + dropout(self.attention_out(context), rate, self.training)
        inner, gate = self.up(self.mlp_norm(x)).chunk(2, dim=-1)
        return x + self.down(dropout(self.activation(inner) * gate, shape.mlp_dropout, self.training))


class _Rotated(torch.autograd.Function):
    """Rotary positions on the queries and keys of [tokens, 3 * hidden]. Its gradient is the way back."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.heads, ctx.angles = heads, (cos, sin)
        return _rotate(qkv, heads, cos, sin, way=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        cos, sin = ctx.angles
        return _rotate(gradient, ctx.heads, cos, sin, way=-1), None, None, None


def _rotate(qkv: Tensor, heads: int, cos: Tensor, sin: Tensor, way: int) -> Tensor:
    turned = qkv.clone(memory_format=torch.contiguous_format)
    # Each half is [tokens, 2 * heads, head size / 2].
    (a, b), (new_a, new_b) = (
        each.unflatten(1, (3 * heads, 2, -1))[:, : 2 * heads].unbind(2) for each in (qkv, turned)
    )
    new_a.mul_(cos).addcmul_(b, sin, value=-way)
    new_b.mul_(cos).addcmul_(a, sin, value=way)
    return turned


class ModernBert(PackedBackbone):
    prefixes = ("embeddings.", "layers.", "final_norm.")

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.shape = shape = ModernShape.of(architecture)
        words = nn.Embedding(architecture.vocab_size, self.width)
        self.embeddings = nn.ModuleDict({"words": words, "norm": shape.norm(self.width)})
        depths = range(architecture.num_hidden_layers)
        self.layers = nn.ModuleList(Layer(self.width, shape, depth) for depth in depths)
        self.final_norm = shape.norm(self.width)
        self.pooler = nn.Linear(self.width, self.width)

    @classmethod
    def reads(cls, architecture: Architecture) -> bool:
        if architecture.model_type != "modernbert":
            return False
        shape = ModernShape.of(architecture)
        kinds = {each.get("rope_type", "default") for each in shape.rope_parameters.values()}
        return shape.hidden_activation in ACTIVATIONS and kinds <= {"default"} and not shape.rope_scaling

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings["words"]  # type: ignore[return-value]

    def embed(self, tokens: Tokens) -> Tensor:
        return self.embeddings["norm"](self.words(tokens.ids))

    def forward(self, tokens: Tokens, embeddings: Tensor | None = None, read: Read = "all") -> Tensor:
        x = self.embed(tokens) if embeddings is None else embeddings
        x = dropout(x, self.shape.embedding_dropout, self.training)
        positions = with_filler(tokens).positions
        angles = {is_local: self._angles(positions, is_local) for is_local in (False, True)}
        return self.final_norm(self.run_layers(x, tokens, read, angles))

    def _angles(self, positions: Tensor, is_local: bool) -> tuple[Tensor, Tensor]:
        size = self.width // self.shape.num_attention_heads
        rates = 1 / self.shape.theta(is_local) ** (torch.arange(0, size, 2, device=positions.device) / size)
        angles = positions[:, None, None] * rates
        return angles.cos(), angles.sin()

    def hf_parameter_names(self, module: str) -> list[str]:
        return [re.sub(r"\w+$", lambda last: THEIR_NAMES.get(last[0], last[0]), module)]
