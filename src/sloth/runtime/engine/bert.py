"""Running a BERT-family backbone over many sequences, on ONNX Runtime."""

import math
import os
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..threads import thread_count
from ..tokenizer import Joined
from .bert_config import BertConfig, first_position
from .bert_graph import FIRST_TOKEN_POOLINGS, BertGraph, Layer, attention_inputs
from .graph import Session
from .weights import LINEAR_TOP, Linear, Matrix, Weights, quantize_rows

WORD_TABLE = "backbone.embeddings.words"
LINEAR_LAYERS = ("qkv", "attention_out", "up", "down")

BATCH_TOKENS = 256  # few enough that a batch's activations stay in a core's cache
MIN_TOKENS_PER_THREAD = 48  # with fewer, all threads work on one batch


class BertBackbone:
    """A BERT, RoBERTa or DistilBERT encoder with its pooling.

    The embeddings are looked up in NumPy, and the layers run as a `BertGraph`. With enough rows, each thread
    takes whole batches, and so never waits for another between two operators.

    Args:
        architecture: The checkpoint's config, as model.json has it.
        pooling: "mean", "max", "cls" or "pooler".
        weights: The model's arrays.
        int8: Whether to round the linear layers to int8, if they are not stored so already.

    Attributes:
        width: The size of a pooled vector.

    Raises:
        SlothError: If a weight is missing or has the wrong shape.
    """

    def __init__(self, architecture: Mapping[str, Any], pooling: str, weights: Weights, int8: bool) -> None:
        self.config = BertConfig.from_architecture(architecture)
        self.width: int = architecture["hidden_size"]
        self.pooling = pooling

        self._words = weights.matrix(WORD_TABLE, architecture["vocab_size"], self.width)
        position_count = architecture["max_position_embeddings"]
        positions = weights.array("backbone.embeddings.positions.weight", position_count, self.width)
        self._positions = positions[first_position(architecture) :]
        self._segments = None
        if self.config.segments:
            shape = (self.config.segments, self.width)
            self._segments = weights.array("backbone.embeddings.segments.weight", *shape)
        self._embedding_norm = weights.layer_norm(
            "backbone.embeddings.norm", self.width, self.config.norm_eps
        )

        depths = range(architecture["num_hidden_layers"])
        self._layers = [self._read_layer(weights, f"backbone.layers.{depth}") for depth in depths]
        if int8:
            for depth in _int8_depths(architecture, pooling):
                self._layers[depth] = _quantize_layer(self._layers[depth])
        self._pooler = None
        if pooling == "pooler":
            self._pooler = weights.linear("backbone.pooler", self.width, self.width)

        self._sessions: dict[tuple[int, int], Session] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, giving [sequences, width]."""
        threads = thread_count()
        if len(sequences) == 1:
            return self._pool_batch(self._session(threads), sequences)

        vectors = np.empty((len(sequences), self.width), dtype=np.float32)
        if not sequences:
            return vectors
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        total = lengths.sum()

        def run(session: Session, indices: np.ndarray) -> None:
            vectors[indices] = self._pool_batch(session, [sequences[index] for index in indices])

        if threads == 1 or len(sequences) < threads or total < MIN_TOKENS_PER_THREAD * threads:
            for indices in _batches(lengths, BATCH_TOKENS * threads):
                run(self._session(threads), indices)
            return vectors

        # The number of batches is a multiple of the number of threads, so that all threads end together.
        batch_count = math.ceil(total / (BATCH_TOKENS * threads)) * threads
        session = self._session(1)
        with ThreadPoolExecutor(threads) as executor:
            list(executor.map(lambda indices: run(session, indices), _batches(lengths, total / batch_count)))
        return vectors

    def _read_layer(self, weights: Weights, name: str) -> Layer:
        width = self.width
        inner_width = self.config.intermediate_size
        return Layer(
            qkv=weights.linear(f"{name}.qkv", width, 3 * width),
            attention_out=weights.linear(f"{name}.attention_out", width, width),
            attention_norm=weights.layer_norm(f"{name}.attention_norm", width, self.config.norm_eps),
            up=weights.linear(f"{name}.up", width, inner_width),
            down=weights.linear(f"{name}.down", inner_width, width),
            norm=weights.layer_norm(f"{name}.norm", width, self.config.norm_eps),
        )

    def _session(self, threads: int) -> Session:
        key = (os.getpid(), threads)  # a forked child has none of its parent's threads
        with self._lock:
            if key not in self._sessions:
                first_token_only = self.pooling in FIRST_TOKEN_POOLINGS
                graph = BertGraph(
                    self.config, self._embedding_norm, self._layers, first_token_only, self._pooler
                )
                self._sessions[key] = graph.session(graph.output, threads)
            return self._sessions[key]

    def _pool_batch(self, session: Session, sequences: Sequence[Joined]) -> np.ndarray:
        lengths = tuple(len(sequence.ids) for sequence in sequences)
        embeddings = np.concatenate([self._embed(sequence) for sequence in sequences])  # [tokens, hidden]
        inputs = {"embeddings": embeddings, **attention_inputs(lengths, self.config.heads)}
        hidden: np.ndarray = session.run(None, inputs)[0]
        if self.pooling in FIRST_TOKEN_POOLINGS:
            return hidden

        vectors = np.empty((len(lengths), self.width), dtype=np.float32)
        start = 0
        for index, length in enumerate(lengths):
            states = hidden[start : start + length]
            if self.pooling == "max":
                vectors[index] = states.max(0)
            else:
                vectors[index] = states.sum(0) / length
            start += length
        return vectors

    def _embed(self, sequence: Joined) -> np.ndarray:
        """Sum the word, segment and position embeddings of a sequence's tokens, as [tokens, hidden]."""
        embeddings = self._words.take(sequence.ids)
        if self._segments is not None:
            embeddings[: sequence.second_segment] += self._segments[0]
            if sequence.second_segment < len(embeddings) and len(self._segments) > 1:
                embeddings[sequence.second_segment :] += self._segments[1]
        embeddings += self._positions[: len(embeddings)]
        return embeddings


def quantize_layers(
    architecture: Mapping[str, Any], pooling: str, arrays: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Quantise the weights of the linear layers that `BertBackbone` runs in int8, for storing them.

    Args:
        architecture: The checkpoint's config, as model.json has it.
        pooling: The model's pooling.
        arrays: The model's float arrays, under their state-dict names.

    Returns:
        The new weight and the scales of each rounded layer.
    """
    quantized = {}
    for depth in _int8_depths(architecture, pooling):
        for name in LINEAR_LAYERS:
            module = f"backbone.layers.{depth}.{name}"
            values, scales = quantize_rows(arrays[f"{module}.weight"], LINEAR_TOP)
            quantized[f"{module}.weight"] = values
            quantized[f"{module}.scales"] = scales
    return quantized


def _int8_depths(architecture: Mapping[str, Any], pooling: str) -> range:
    layer_count = architecture["num_hidden_layers"]
    if pooling in FIRST_TOKEN_POOLINGS:
        # The last layer's shortcut depends on the batch in its last bit, which rounding would magnify.
        return range(layer_count - 1)
    return range(layer_count)


def _quantize_layer(layer: Layer) -> Layer:
    rounded = {}
    for name in LINEAR_LAYERS:
        linear: Linear = getattr(layer, name)
        if linear.weight.scales is None:
            rounded[name] = Linear(Matrix(*quantize_rows(linear.weight.values, LINEAR_TOP)), linear.bias)
    return layer._replace(**rounded)  # type: ignore[arg-type]


def _batches(lengths: np.ndarray, batch_tokens: float) -> list[np.ndarray]:
    """Group the sequences' indices into batches of about `batch_tokens` tokens, longest sequences first."""
    if lengths.sum() <= batch_tokens:
        return [np.arange(len(lengths))]
    order = np.argsort(-lengths, kind="stable")
    midpoints = lengths[order].cumsum() - lengths[order] / 2
    batch_numbers = midpoints // batch_tokens
    return np.split(order, np.flatnonzero(np.diff(batch_numbers)) + 1)
