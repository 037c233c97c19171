"""minBERT's layers as an ONNX graph, on packed tokens. Only attention sees a rectangle."""

import numpy as np
from torch import Tensor, nn

from sloth.inference.onnx_engine.builder import CONTRIBUTED, Builder, to_int8
from sloth.models.backbones.bert import Layer, MinBert

INPUTS = {
    "embeddings": np.float32,  # [tokens, hidden], before their norm
    "pad": np.int64,  # [sequences, 1, length] the packed token that fills each slot
    "unpad": np.int64,  # [tokens, heads] the place of each among [sequences, heads, length]
    "mask": np.float32,  # [sequences, 1, 1, length], added to the attention scores
}


class BertGraph(Builder):
    """Its `output` is the hidden state of every token, or what `pooling` makes of each first token."""

    def __init__(self, bert: MinBert, pooling: str, int8: bool) -> None:
        super().__init__(INPUTS)
        self.width, self.heads, self.activation = bert.width, bert.config.heads, bert.config.activation
        rows = self.op("Mul", "pad", np.array(3 * self.heads))  # of qkv, cut into one for each head
        self.parts = [self.op("Add", rows, own) for own in np.arange(3 * self.heads).reshape(3, -1, 1)]
        x = self.norm("embeddings", bert.embeddings.norm)
        for layer in bert.layers:
            assert isinstance(layer, Layer)
            if pooling in ("cls", "pooler") and layer is bert.layers[-1]:
                # Its sums depend on the batch in their last bit, which int8's rounding would magnify.
                (x, context), int8 = self.attend_from_first(x, layer.qkv), False
            else:
                context = self.attend(self.linear(x, layer.qkv, int8))
            attended = self.linear(context, layer.attention_out, int8)
            x = self.norm(self.op("Add", x, attended), layer.attention_norm)
            inner = self.activate(self.linear(x, layer.up, int8))
            x = self.norm(self.op("Add", x, self.linear(inner, layer.down, int8)), layer.norm)
        # In torch, the pooler would wake threads that then spin on the cores that the next row needs.
        self.output = self.op("Tanh", self.linear(x, bert.pooler, False)) if pooling == "pooler" else x

    def linear(self, x: str, layer: nn.Linear, int8: bool) -> str:
        weight, bias = _array(layer.weight), _array(layer.bias)
        if int8:
            return self.op("Add", self.int8_product(x, *to_int8(weight)), bias)
        return self.op("Gemm", x, weight, bias, transB=1)

    def norm(self, x: str, layer: nn.LayerNorm) -> str:
        return self.op("LayerNormalization", x, _array(layer.weight), _array(layer.bias), epsilon=layer.eps)

    def activate(self, x: str) -> str:
        if self.activation == "relu":
            return self.op("Relu", x)
        return self.op("Gelu" if self.activation == "gelu" else "FastGelu", x, domain=CONTRIBUTED)

    def attend(self, qkv: str) -> str:
        size = self.width // self.heads
        by_head = self.reshape(qkv, -1, size)
        q, k, v = (self.op("Gather", by_head, at) for at in self.parts)  # [sequences, heads, length, size]
        scores = self.op("FusedMatMul", q, k, alpha=size**-0.5, transB=1, domain=CONTRIBUTED)
        context = self.op("MatMul", self.op("Softmax", self.op("Add", scores, "mask")), v)
        return self.reshape(self.op("Gather", self.reshape(context, -1, size), "unpad"), -1, self.width)

    def attend_from_first(self, x: str, qkv: nn.Linear) -> tuple[str, str]:
        """The first tokens and their contexts, as `nn.attention.attend_from_first` has it."""
        w_q, w_k, w_v = _array(qkv.weight).reshape(3, self.heads, -1, self.width)
        b_q, _, b_v = _array(qkv.bias).reshape(3, -1)
        padded = self.op("Gather", x, self.reshape("pad", 0, -1))
        first = self.op("Gather", padded, np.array(0), axis=1)

        def by_head(rows: str, weights: np.ndarray) -> str:
            """[sequences, heads, n] times each head's own [n, m]."""
            product = self.op("MatMul", self.op("Transpose", rows, perm=[1, 0, 2]), weights)
            return self.op("Transpose", product, perm=[1, 0, 2])

        q = self.op("Gemm", first, w_q.reshape(-1, self.width), b_q, transB=1)
        probes = by_head(self.reshape(q, 0, self.heads, -1), w_k)
        scores = self.op(
            "FusedMatMul", probes, padded, alpha=w_k.shape[1] ** -0.5, transB=1, domain=CONTRIBUTED
        )
        weights = self.op("Softmax", self.op("Add", scores, self.reshape("mask", 0, 1, -1)))
        context = by_head(self.op("MatMul", weights, padded), w_v.transpose(0, 2, 1))
        return first, self.op("Add", self.reshape(context, 0, -1), b_v)


def _array(parameter: Tensor) -> np.ndarray:
    return parameter.detach().numpy()
