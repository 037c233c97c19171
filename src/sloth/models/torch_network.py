"""Predicting with an `Encoder` in torch: for GPUs, bf16, other backbones and models in training."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from sloth.data.batch import Batch, pack, to_device
from sloth.models.backbones.weights import merged_parameters
from sloth.models.encoders import Encoder
from sloth.models.frozen_cache import FrozenCache
from sloth.models.heads import CosineHead
from sloth.models.threads import on_a_core_each, thread_count, within_quota
from sloth.runtime.engine import make_network, supports
from sloth.runtime.network import Network
from sloth.runtime.tokenizer import Joined, TokenRow
from sloth.runtime.vectors import compare_pairs

# Tokens in a batch: few enough on a CPU to stay in its cache, and enough to fill a GPU.
CPU_TOKENS = 1024
GPU_TOKENS = 16384
BATCHES_FOR_A_THREAD = 4  # from which bf16 is faster with whole batches side by side than with shared ones


class TorchNetwork:
    """Runs a torch `Encoder` for prediction, behind the runtime's `Network` interface.

    It uses the encoder's own modules, so a head that is changed in place takes effect.

    On a CPU, a backbone that the runtime supports is handed to it, because it is faster there.

    Args:
        encoder: The network, on its device. For bf16 and int8, its matrices are converted in place.
        precision: "fp32", "bf16" or "int8".
        similarity: What a cosine head compares vectors by, if the checkpoint's own library uses another.
    """

    def __init__(self, encoder: Encoder, precision: str = "fp32", similarity: str = "cosine") -> None:
        self.encoder = encoder
        self.precision = precision
        self.similarity = similarity
        self._shared_layers = encoder.spec.replace(tasks=[]).network_settings()
        self._has_runtime_backbone = (
            encoder.device.type == "cpu" and precision != "bf16" and supports(self._shared_layers)
        )

        backbone = encoder.backbone
        if precision == "bf16":
            for name in backbone.linear_layers():
                backbone.get_submodule(name).bfloat16()  # or autocast would round them again for each batch
        elif precision == "int8" and not self._has_runtime_backbone:
            from sloth.models.backbones.int8_linear import quantize

            quantize(backbone)

    @property
    def width(self) -> int:
        """The size of a pooled vector."""
        return self.encoder.width

    @torch.inference_mode()
    @within_quota()
    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, [sequences, width]."""
        if self._has_runtime_backbone:
            return self._runtime_backbone.pool(sequences)

        device = self.encoder.device
        lengths = np.array([len(sequence.ids) for sequence in sequences])
        batches = _batches_of_similar_length(lengths, device)
        task = next(iter(self.encoder.heads))  # every head pools alike
        # The vectors stay on the device until the end, so that no batch waits for it.
        vectors = torch.empty(len(sequences), self.width, device=device)

        @torch.inference_mode()  # which, like autocast, holds only in the thread that set it
        @self._autocast()
        def encode(indices: list[int]) -> None:
            tokens = pack([sequences[index] for index in indices], self.encoder.attention_slack)
            batch = Batch(task, [], tokens).to(device)
            vectors[to_device(torch.tensor(indices), device)] = self.encoder.pool(batch)

        threads = self._threads_for(len(batches))
        if threads > 1:
            on_a_core_each(encode, batches, threads)
        else:
            for indices in batches:
                encode(indices)
        return vectors.cpu().numpy()

    @torch.inference_mode()
    @within_quota()
    def apply_head(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Compute a task's logits or scores from pooled vectors, [rows, outputs]."""
        head = self.encoder.head(task)
        if self.similarity != "cosine" and isinstance(head, CosineHead):
            return head.scale.item() * (compare_pairs(self.similarity, vectors) - head.boundary.item())
        return self.encoder.apply_head(task, self._on_device(vectors)).cpu().numpy()

    @torch.inference_mode()
    def project(self, task: str, vectors: np.ndarray) -> np.ndarray:
        """Map pooled vectors into the space in which a task's head takes cosines."""
        return self.encoder.head(task).project(self._on_device(vectors)).cpu().numpy()

    @cached_property
    def _runtime_backbone(self) -> Network:
        """The layers below the heads, on ONNX Runtime or NumPy. It shares the encoder's memory."""
        parameters = merged_parameters(self.encoder).items()
        weights = {name: tensor.numpy() for name, tensor in parameters if not name.startswith("heads.")}
        network = make_network(self._shared_layers, weights, self.precision == "int8")
        assert network
        return network

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.encoder.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def _on_device(self, vectors: np.ndarray) -> Tensor:
        return torch.from_numpy(vectors).to(self.encoder.device)

    def _threads_for(self, batch_count: int) -> int:
        """Return how many batches to run side by side, on a core each."""
        if self.encoder.device.type != "cpu" or batch_count == 1:
            return 1
        if self.precision == "int8":  # whose matrix products use one core
            return thread_count()
        if self.precision == "bf16" and batch_count > BATCHES_FOR_A_THREAD * thread_count():
            return thread_count()
        return 1


class CachedNetwork(TorchNetwork):
    """A `TorchNetwork` that starts from a cache of the encoder's frozen layers, in the cache's precision.

    Args:
        encoder: The network, on its device.
        cache: A cache that the encoder has made.
    """

    def __init__(self, encoder: Encoder, cache: FrozenCache) -> None:
        super().__init__(encoder)
        self.cache = cache
        self._has_runtime_backbone = False

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        """Encode each sequence as one vector, [sequences, width]."""
        earlier_cache = self.encoder.frozen_cache
        self.encoder.frozen_cache = self.cache
        try:
            return super().pool(sequences)
        finally:
            self.encoder.frozen_cache = earlier_cache

    def _autocast(self) -> torch.autocast:
        return self.cache.autocast()


def batches_by_length(encoder: Encoder, rows: Sequence[TokenRow]) -> Iterator[list[int]]:
    """Group the indices of tokenised rows into batches of similar lengths and about equal work."""
    lengths = np.array([encoder.tokenizer.length(row) for row in rows])
    if not encoder.has_windows:
        lengths = lengths.clip(0, 2 * encoder.tokenizer.max_length)
    return iter(_batches_of_similar_length(lengths, encoder.device))


@torch.no_grad()
@within_quota()
def pooled_vectors(encoder: Encoder, task: str, sequences: Sequence[TokenRow]) -> Tensor:
    """Encode sequences as a training step would, under the caller's autocast but without gradients.

    Args:
        encoder: The network.
        task: The task whose layout packs the sequences.
        sequences: Token ids without special tokens.

    Returns:
        [sequences, width], on the host.
    """
    vectors = torch.empty(len(sequences), encoder.width, device=encoder.device)
    for indices in batches_by_length(encoder, sequences):
        batch = encoder.pack(task, [sequences[index] for index in indices]).to(encoder.device)
        vectors[to_device(torch.tensor(indices), encoder.device)] = encoder.pool(batch)
    return vectors.cpu()


def _batches_of_similar_length(lengths: np.ndarray, device: torch.device) -> list[list[int]]:
    budget = CPU_TOKENS if device.type == "cpu" else GPU_TOKENS
    longest_first = np.argsort(-lengths, kind="stable")
    starts = np.flatnonzero(np.diff(lengths[longest_first].cumsum() // budget)) + 1
    return [batch.tolist() for batch in np.split(longest_first, starts) if len(batch)]
