"""BERT's layers as an ONNX graph.

The graph works on packed tokens, as minBERT does: the sequences of a batch lie end to end in one
[tokens, hidden] matrix. Only attention pads them to a common length.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .bert_config import BertConfig
from .graph import MICROSOFT, Graph
from .weights import LayerNorm, Linear

INPUTS = {
    "embeddings": np.float32,  # [tokens, hidden], before their normalisation
    "pad": np.int64,  # [sequences, 1, length]: the packed token that fills each slot
    "unpad": np.int64,  # [tokens, heads]: the index of each among [sequences, heads, length]
    "mask": np.float32,  # [sequences, 1, 1, length], added to the attention scores
}
FIRST_TOKEN_POOLINGS = ("cls", "pooler")

# Lengths are padded to a multiple of this, so that a softmax adds in the same order in any batch.
LENGTH_MULTIPLE = 8
# Padding repeats a sequence's first token, so this makes its weight 3e-20 of that token's. Minus infinity
# would make subnormal numbers, on which Intel's processors are four times as slow.
MASKED_SCORE = np.float32(-45)


class Layer(NamedTuple):
    """The weights of one Transformer layer."""

    qkv: Linear
    attention_out: Linear
    attention_norm: LayerNorm
    up: Linear
    down: Linear
    norm: LayerNorm


class BertGraph(Graph):
    """BERT's forward pass from the summed embeddings on. A linear layer with int8 weights runs in int8.

    Args:
        config: The layers' hyperparameters.
        embedding_norm: The normalisation of the summed embeddings.
        layers: The Transformer layers.
        first_token_only: Whether only each sequence's first token is wanted of the last layer.
        pooler: BERT's pooler, if it is to be applied to those first tokens.

    Attributes:
        output: The name of the result, which is [sequences, hidden] for first tokens, else [tokens, hidden].
    """

    def __init__(
        self,
        config: BertConfig,
        embedding_norm: LayerNorm,
        layers: Sequence[Layer],
        first_token_only: bool,
        pooler: Linear | None,
    ) -> None:
        super().__init__(INPUTS)
        self.config = config
        self.width = len(embedding_norm.weight)
        self.head_size = self.width // config.heads

        # With qkv viewed as [tokens * 3 * heads, head size], these rows are the queries, keys and values.
        token_starts = self.op("Mul", "pad", np.array(3 * config.heads, np.int64))
        head_offsets = np.arange(3 * config.heads, dtype=np.int64).reshape(3, config.heads, 1)
        self.qkv_indices = [self.op("Add", token_starts, offsets) for offsets in head_offsets]

        x = self._norm("embeddings", embedding_norm)
        for layer in layers:
            if first_token_only and layer is layers[-1]:
                x, context = self._attend_from_first_token(x, layer.qkv)
            else:
                context = self._attend(self._linear(x, layer.qkv))
            x = self._after_attention(x, context, layer)
        if pooler is not None:
            x = self.op("Tanh", self._linear(x, pooler))
        self.output = x

    def _after_attention(self, x: str, context: str, layer: Layer) -> str:
        attended = self._linear(context, layer.attention_out)
        x = self._norm(self.op("Add", x, attended), layer.attention_norm)
        inner = self._activate(self._linear(x, layer.up))
        return self._norm(self.op("Add", x, self._linear(inner, layer.down)), layer.norm)

    def _linear(self, x: str, layer: Linear) -> str:
        weight, scales = layer.weight
        if scales is None:
            return self.op("Gemm", x, weight, layer.bias, transB=1)
        return self.op("Add", self.int8_matmul(x, weight.T, scales), layer.bias)

    def _norm(self, x: str, norm: LayerNorm) -> str:
        return self.op("LayerNormalization", x, norm.weight, norm.bias, epsilon=float(norm.eps))

    def _activate(self, x: str) -> str:
        if self.config.activation == "relu":
            return self.op("Relu", x)
        if self.config.activation == "gelu":
            return self.op("Gelu", x, domain=MICROSOFT)
        return self.op("FastGelu", x, domain=MICROSOFT)  # the approximation by tanh

    def _scaled_scores(self, queries: str, keys: str) -> str:
        return self.op("FusedMatMul", queries, keys, alpha=self.head_size**-0.5, transB=1, domain=MICROSOFT)

    def _attend(self, qkv: str) -> str:
        """Compute every token's attention context, [tokens, hidden], from qkv, [tokens, 3 * hidden]."""
        by_head = self.reshape(qkv, -1, self.head_size)
        # Each of the three is [sequences, heads, length, head size].
        queries, keys, values = (self.op("Gather", by_head, indices) for indices in self.qkv_indices)
        weights = self.op("Softmax", self.op("Add", self._scaled_scores(queries, keys), "mask"))
        padded = self.reshape(self.op("MatMul", weights, values), -1, self.head_size)
        return self.reshape(self.op("Gather", padded, "unpad"), -1, self.width)

    def _attend_from_first_token(self, x: str, qkv: Linear) -> tuple[str, str]:
        """Return each sequence's first token and its attention context, both as [sequences, hidden].

        No keys or values are computed. The query is taken back through the key projection instead, and the
        value projection is applied after the weighted sum.
        """
        heads = self.config.heads
        query_weight, key_weight, value_weight = qkv.weight.values.reshape(3, heads, -1, self.width)
        query_bias, _, value_bias = qkv.bias.reshape(3, -1)  # the keys' bias cancels in the softmax

        padded = self.op("Gather", x, self.reshape("pad", 0, -1))  # [sequences, length, hidden]
        first = self.op("Gather", padded, np.array(0, np.int64), axis=1)
        queries = self.op("Gemm", first, query_weight.reshape(-1, self.width), query_bias, transB=1)
        probes = self._matmul_by_head(self.reshape(queries, 0, heads, -1), key_weight)

        scores = self._scaled_scores(probes, padded)  # [sequences, heads, length]
        weights = self.op("Softmax", self.op("Add", scores, self.reshape("mask", 0, 1, -1)))
        mixed = self.op("MatMul", weights, padded)  # [sequences, heads, hidden]
        context = self._matmul_by_head(mixed, value_weight.transpose(0, 2, 1))
        return first, self.op("Add", self.reshape(context, 0, -1), value_bias)

    def _matmul_by_head(self, x: str, matrices: np.ndarray) -> str:
        """Multiply x, [sequences, heads, n], by each head's matrix, [heads, n, m]."""
        product = self.op("MatMul", self.op("Transpose", x, perm=[1, 0, 2]), matrices)
        return self.op("Transpose", product, perm=[1, 0, 2])


@lru_cache(maxsize=256)  # for a single row, computing these costs a tenth as much as the graph
def attention_inputs(lengths: tuple[int, ...], heads: int) -> dict[str, np.ndarray]:
    """Compute the graph's inputs by which attention pads and unpads a batch.

    Args:
        lengths: The number of tokens in each sequence.
        heads: The number of attention heads.

    Returns:
        The inputs `pad`, `unpad` and `mask`.
    """
    padded_length = -(-max(lengths) // LENGTH_MULTIPLE) * LENGTH_MULTIPLE
    sizes = np.array(lengths, np.int64)[:, None]
    starts = sizes.cumsum(0) - sizes
    slots = np.arange(padded_length)
    is_token = slots < sizes  # [sequences, length]
    sequences, positions = is_token.nonzero()
    return {
        "pad": (starts + np.where(is_token, slots, 0))[:, None],
        "unpad": (sequences[:, None] * heads + np.arange(heads)) * padded_length + positions[:, None],
        "mask": np.where(is_token, np.float32(0), MASKED_SCORE)[:, None, None],
    }
