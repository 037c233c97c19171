"""Our own implementation of ModernBERT (Warner et al., 2024), on packed tokens.

It differs from BERT in its rotary positions, its norms before each block, its gated feed-forward network,
and the sliding window that most of its layers attend within.
"""

from typing import Any, NamedTuple, Self

import torch
from pydantic import BaseModel, PositiveInt
from torch import Tensor, nn

from sloth.data.batch import Tokens
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.attention import attend
from sloth.models.backbones.backbone import TokenSelection, select_tokens
from sloth.models.backbones.bert import ACTIVATIONS
from sloth.models.backbones.linear import Linear
from sloth.models.backbones.packed import PackedBackbone
from sloth.models.randomness import dropout

# Transformers' names for those of our modules that it names differently.
HF_NAMES = {
    "words": "tok_embeddings",
    "attention_norm": "attn_norm",
    "qkv": "attn.Wqkv",
    "attention_out": "attn.Wo",
    "up": "mlp.Wi",
    "down": "mlp.Wo",
}


class ModernBertConfig(BaseModel):
    """The hyperparameters of ModernBERT, read from a config.json of Transformers 4 or 5."""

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
    sliding_window: int | None = None  # half of `local_attention`. It wins where both are given

    # Transformers 4 writes these.
    global_attn_every_n_layers: PositiveInt = 3
    global_rope_theta: float = 160_000
    local_rope_theta: float | None = 10_000
    rope_scaling: Any = None

    # Transformers 5 writes these.
    layer_types: list[str] | None = None
    rope_parameters: dict[str, dict[str, Any]] = {}

    @classmethod
    def from_architecture(cls, architecture: Architecture) -> Self:
        """Read the hyperparameters from a checkpoint's config."""
        return cls.model_validate(architecture.model_dump())

    def attention_window(self, depth: int) -> int | None:
        """Return how many tokens a layer attends to on each side, or None if its attention is global."""
        if self.layer_types:
            is_local = self.layer_types[depth] == "sliding_attention"
        else:
            is_local = depth % self.global_attn_every_n_layers > 0
        if not is_local:
            return None
        return self.sliding_window or self.local_attention // 2

    def rope_theta(self, is_local: bool) -> float:
        """Return the base of the rotary frequencies for the local or for the global layers."""
        layer_type = "sliding_attention" if is_local else "full_attention"
        theta = self.rope_parameters.get(layer_type, {}).get("rope_theta")
        if theta:
            return theta
        if is_local and self.local_rope_theta:
            return self.local_rope_theta
        return self.global_rope_theta

    def make_norm(self, hidden: int) -> nn.LayerNorm:
        """Create a layer norm with this config's epsilon and bias."""
        return nn.LayerNorm(hidden, self.norm_eps, bias=self.norm_bias)


class Rotation(NamedTuple):
    """The cosines and sines of each token's rotary angles, each [tokens, 1, head size / 2]."""

    cos: Tensor
    sin: Tensor


class Layer(nn.Module):
    """One ModernBERT layer: rotary self-attention, then a gated feed-forward network."""

    def __init__(self, hidden: int, config: ModernBertConfig, depth: int) -> None:
        super().__init__()
        self.config = config
        self.heads = config.num_attention_heads
        self.window = config.attention_window(depth)
        self.activation = ACTIVATIONS[config.hidden_activation]

        # The first layer needs no norm, because the embeddings end in one.
        self.attention_norm = config.make_norm(hidden) if depth else nn.Identity()
        self.qkv = Linear(hidden, 3 * hidden, config.attention_bias)
        self.attention_out = Linear(hidden, hidden, config.attention_bias)
        self.mlp_norm = config.make_norm(hidden)
        self.up = Linear(hidden, 2 * config.intermediate_size, config.mlp_bias)
        self.down = Linear(config.intermediate_size, hidden, config.mlp_bias)

    def forward(
        self,
        x: Tensor,
        tokens: Tokens,
        selection: TokenSelection,
        global_rotation: Rotation,
        local_rotation: Rotation,
    ) -> Tensor:
        dropout_rate = self.config.attention_dropout if self.training else 0.0
        rotation = global_rotation if self.window is None else local_rotation

        qkv = self.qkv(self.attention_norm(x))  # [tokens, 3 * hidden]
        qkv = _RotaryEmbedding.apply(qkv, self.heads, rotation.cos, rotation.sin)
        context = attend(qkv, tokens.plan, self.heads, dropout_rate, self.window)  # [tokens, hidden]
        context = select_tokens(context, tokens, selection)
        x = select_tokens(x, tokens, selection)
        x = x + dropout(self.attention_out(context), dropout_rate, self.training)

        inner, gate = self.up(self.mlp_norm(x)).chunk(2, dim=-1)  # each [tokens, intermediate size]
        gated = dropout(self.activation(inner) * gate, self.config.mlp_dropout, self.training)
        return x + self.down(gated)


class _RotaryEmbedding(torch.autograd.Function):
    """Rotate queries and keys by their positions. The gradient is the inverse rotation."""

    @staticmethod
    def forward(ctx: Any, qkv: Tensor, heads: int, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.heads = heads
        ctx.rotation = Rotation(cos, sin)
        return _rotate(qkv, heads, ctx.rotation, direction=1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        return _rotate(gradient, ctx.heads, ctx.rotation, direction=-1), None, None, None


def _rotate(qkv: Tensor, heads: int, rotation: Rotation, direction: int) -> Tensor:
    def halves(x: Tensor) -> tuple[Tensor, ...]:
        # Views of the two halves of every query and key, each [tokens, 2 * heads, head size / 2].
        return x.unflatten(1, (3 * heads, 2, -1))[:, : 2 * heads].unbind(2)

    rotated = qkv.clone(memory_format=torch.contiguous_format)
    first, second = halves(qkv)
    rotated_first, rotated_second = halves(rotated)
    rotated_first.mul_(rotation.cos).addcmul_(second, rotation.sin, value=-direction)
    rotated_second.mul_(rotation.cos).addcmul_(first, rotation.sin, value=direction)
    return rotated


class ModernBert(PackedBackbone):
    """The ModernBERT encoder. It loads Transformers' checkpoints."""

    checkpoint_prefixes = ("embeddings.", "layers.", "final_norm.")

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.config = ModernBertConfig.from_architecture(architecture)
        words = nn.Embedding(architecture.vocab_size, self.width)
        self.embeddings = nn.ModuleDict({"words": words, "norm": self.config.make_norm(self.width)})
        self.layers = nn.ModuleList(
            Layer(self.width, self.config, depth) for depth in range(architecture.num_hidden_layers)
        )
        self.final_norm = self.config.make_norm(self.width)
        self.pooler = nn.Linear(self.width, self.width)

    @classmethod
    def supports(cls, architecture: Architecture) -> bool:
        if architecture.model_type != "modernbert":
            return False
        config = ModernBertConfig.from_architecture(architecture)
        rope_types = {rope.get("rope_type", "default") for rope in config.rope_parameters.values()}
        has_plain_rope = rope_types <= {"default"} and not config.rope_scaling
        return has_plain_rope and config.hidden_activation in ACTIVATIONS

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings["words"]  # type: ignore[return-value]

    def embed(self, tokens: Tokens) -> Tensor:
        return self.embeddings["norm"](self.words(tokens.ids))

    def forward(
        self, tokens: Tokens, embeddings: Tensor | None = None, selection: TokenSelection = "all"
    ) -> Tensor:
        if embeddings is None:
            embeddings = self.embed(tokens)  # [tokens, hidden]
        x = dropout(embeddings, self.config.embedding_dropout, self.drops_embeddings)
        return self.final_norm(self.run_layers(x, tokens, selection))

    def run_top_layers(
        self, states: Tensor, tokens: Tokens, selection: TokenSelection, top_layers: int
    ) -> Tensor:
        return self.final_norm(super().run_top_layers(states, tokens, selection, top_layers))

    def layer_arguments(self, tokens: Tokens) -> tuple[Rotation, Rotation]:
        global_rotation = self._rotation(tokens.positions, is_local=False)
        local_rotation = self._rotation(tokens.positions, is_local=True)
        return global_rotation, local_rotation

    def _rotation(self, positions: Tensor, is_local: bool) -> Rotation:
        head_size = self.width // self.config.num_attention_heads
        exponents = torch.arange(0, head_size, 2, device=positions.device) / head_size
        frequencies = 1 / self.config.rope_theta(is_local) ** exponents
        angles = positions[:, None, None] * frequencies
        return Rotation(angles.cos(), angles.sin())

    def hf_parameter_names(self, module: str) -> list[str]:
        *parents, name = module.split(".")
        return [".".join([*parents, HF_NAMES.get(name, name)])]
