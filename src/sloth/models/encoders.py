"""The network: one backbone, and for each task a layout and a head."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sloth.data.batch import Batch, Tokens, pack, pack_in_chunks, to_device
from sloth.models.backbones.adapter import TransformersAdapter
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.backbone import Backbone, TokenSelection
from sloth.models.backbones.bert import MinBert
from sloth.models.backbones.modernbert import ModernBert
from sloth.models.backbones.static import StaticTable
from sloth.models.backbones.weights import Weights
from sloth.models.frozen_cache import FrozenCache
from sloth.models.heads import Head, make_head, make_neck
from sloth.models.pooling import OwnPooling, reduce_sequences
from sloth.models.spec import ModelSpec
from sloth.models.tasks import make_task
from sloth.runtime.layouts import make_layout
from sloth.runtime.rows import Texts
from sloth.runtime.spec import Pipeline
from sloth.runtime.tokenizer import Tokenizer, TokenRow

# The first one that supports a checkpoint runs it, so the fastest come first.
BACKBONES: list[type[Backbone]] = [StaticTable, MinBert, ModernBert, TransformersAdapter]

# How many tokens of padding are cheaper than one more attention call. A CPU pays for each token, and a GPU
# mostly for each call.
CPU_SLACK = 64
GPU_SLACK = 16384

MODULE_DICT_ATTRIBUTES = frozenset(dir(nn.ModuleDict()))


class Chunking(NamedTuple):
    """A limit on the tokens of one forward pass, by which a batch is split into chunks to save memory."""

    share: float  # of the batch's tokens
    max_tokens: float


LONG_TEXT_CHUNKING = Chunking(share=1.0, max_tokens=4096)


class Encoder(nn.Module):
    """The whole network, from tokens to each task's outputs. `build` makes one.

        rows -> layout -> packed tokens -> backbone -> pooling -> neck -> head -> outputs

    The backbone, the pooling and the neck are shared by all tasks. The neck is whatever layers a pre-trained
    sentence encoder has after its pooling, and is usually empty.

    Args:
        spec: The description of the model.
        backbone: The text encoder.
        tokenizer: The backbone's tokenizer.

    Attributes:
        tasks: Each task, by name. `layouts` has the same keys, and `head` finds a task's head.
        width: The size of the vectors that the heads read.
        kept: The tasks whose heads came with the loaded weights, and so give useful answers already.
        frozen: Whether the backbone is frozen.
        frozen_cache: What stands in for the backbone's frozen layers during a fit, if anything does.
    """

    def __init__(self, spec: ModelSpec, backbone: Backbone, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.spec = spec
        self.name = spec.model
        self.head_settings = spec.head
        self.pipeline = spec.pipeline
        self.side_prompts = spec.side_prompts
        self.backbone = backbone
        self.tokenizer = tokenizer
        self.kept: list[str] = []
        self.frozen = False
        self.frozen_cache: FrozenCache | None = None

        pipeline = spec.pipeline or Pipeline()
        tokenizer.prompt = pipeline.default_prompt or ""
        self.pooling = OwnPooling(spec.pooling, backbone.width) if spec.pooling else None
        pooled_width = (self.pooling or backbone).width
        self.neck, self.width = make_neck(pooled_width, pipeline.neck)

        self.tasks = {task.name: make_task(task) for task in spec.tasks}
        self.layouts = {name: make_layout(spec, task.spec, tokenizer) for name, task in self.tasks.items()}
        self.heads = nn.ModuleDict()
        for name, task in self.tasks.items():
            self.heads[_head_key(name)] = make_head(task, self.layouts[name], backbone, self.width, spec.head)

        # Parts that no head reads would get no gradient, which DDP takes for an error.
        poolings = {head.pooling for head in self.heads.values()}
        backbone.pooler.requires_grad_("pooler" in poolings)
        self.neck.requires_grad_(bool(poolings - {"none"}))

    def head(self, task: str) -> Head:
        """Return a task's head."""
        return cast(Head, self.heads[_head_key(task)])

    @property
    def device(self) -> torch.device:
        """The device that the weights are on."""
        return self.backbone.pooler.weight.device

    @property
    def has_windows(self) -> bool:
        """Whether a text that is too long is read in windows, rather than truncated."""
        return self.spec.has_windows

    @property
    def attention_slack(self) -> int:
        """How many tokens of padding are cheaper than one more attention call, on its device."""
        return CPU_SLACK if self.device.type == "cpu" else GPU_SLACK

    # From rows to batches

    def tokenize(self, task: str, texts: Sequence[Texts]) -> list[TokenRow]:
        """Tokenise a task's rows, with any prompts and further text columns that its layout adds."""
        return self.layouts[task].tokenize(texts)

    def pack(
        self, task: str, rows: Sequence[TokenRow], chunking: Chunking | None = None, **fields: Any
    ) -> Batch:
        """Pack tokenised rows into a batch, on the CPU.

        Args:
            task: The task's name.
            rows: The result of `tokenize`.
            chunking: A limit on the activations that are held at a time, if memory needs one.
            **fields: Further fields of the `Batch`, such as its targets.
        """
        sequences, shared = self.layouts[task].to_pack(rows)
        if shared is not None:
            fields["shared"] = torch.from_numpy(shared)
        if self.has_windows:
            sequences, window_offsets = self.tokenizer.windows(sequences)
            is_any_split = len(sequences) > len(window_offsets) - 1
            if is_any_split:
                fields["windows"] = torch.from_numpy(window_offsets)
                chunking = chunking or LONG_TEXT_CHUNKING

        joined = [self.tokenizer.join(sequence) for sequence in sequences]  # with [CLS] and [SEP]
        slack = self.attention_slack
        tokens = pack(joined, slack)
        if chunking:
            max_tokens = min(chunking.share * len(tokens.ids), chunking.max_tokens)
            fields["chunks"] = pack_in_chunks(joined, slack, max_tokens)
        batch = Batch(task, rows, tokens, **fields)
        return self.tasks[task].prepare(batch, self.tokenizer)

    # The forward pass

    def forward(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Compute a batch's outputs [rows, outputs], from its tokens or from given input embeddings."""
        vectors = self.pool(batch, embeddings)  # [sequences, width]
        return self.apply_head(batch.task, vectors)

    def embed(self, batch: Batch) -> Tensor:
        """Compute a batch's input embeddings, as [tokens, hidden]."""
        return self.backbone.embed(batch.tokens)

    def pool(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Encode each of a batch's sequences into the fp32 vector that the head reads."""
        vectors = self.run_backbone(batch, embeddings)
        with self._fp32():
            if self.head(batch.task).pooling != "none":
                vectors = self.project(vectors)
            if batch.windows is not None:
                vectors = reduce_sequences(vectors, "mean", batch.windows)
        if batch.shared is not None:
            vectors = vectors.index_select(0, batch.shared)
        return vectors

    def run_backbone(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Run the backbone and the pooling, giving a vector for each packed sequence or masked token."""
        head = self.head(batch.task)
        if embeddings is None:
            embeddings = batch.embeddings
        if not batch.chunks:
            return self._encode(batch.tokens, embeddings, head.token_selection(batch), head.pooling)

        # Gradient caching (Gao et al., 2021): the backward pass recomputes each chunk but the last.
        selection = head.token_selection(batch)
        if batch.masked is not None:  # only the whole batch has the masked tokens, and their indices
            selection = "all"
            if embeddings is None:
                embeddings = self.embed(batch)
        chunk_embeddings: Sequence[Tensor | None] = [None] * len(batch.chunks)
        if embeddings is not None:
            chunk_embeddings = embeddings.split([len(chunk.ids) for chunk in batch.chunks])

        *earlier_chunks, last_chunk = zip(batch.chunks, chunk_embeddings, strict=True)
        parts = [
            checkpoint(self._encode, *chunk, selection, head.pooling, use_reentrant=False)
            for chunk in earlier_chunks
        ]
        parts.append(self._encode(*last_chunk, selection, head.pooling))
        vectors = torch.cat(parts)
        if batch.masked is not None:
            vectors = vectors[batch.masked]
        return vectors

    def _encode(
        self, tokens: Tokens, embeddings: Tensor | None, selection: TokenSelection, pooling: str
    ) -> Tensor:
        cache = self.frozen_cache
        if cache is None or embeddings is not None or not cache.is_usable():
            hidden = self.backbone(tokens, embeddings, selection)
        elif cache.is_pooled:
            return cache.read(tokens)
        else:
            hidden = self.backbone.run_top_layers(cache.read(tokens), tokens, selection, cache.top_layers)

        hidden = hidden.float()  # [selected tokens, hidden]
        if self.pooling and pooling == "own":
            return self.pooling(hidden, tokens.plan.lengths.tolist())
        if pooling in ("mean", "max"):
            return reduce_sequences(hidden, pooling, tokens.offsets)
        return hidden  # the backbone has selected [CLS], or the masked tokens

    def project(self, pooled: Tensor) -> Tensor:
        """Apply the shared layers between the pooling and the heads: BERT's pooler if used, and the neck."""
        if self.head_settings.pooling == "pooler":
            pooled = self.backbone.pooler(pooled).tanh()
        return self.neck(pooled)

    def apply_head(self, task: str, vectors: Tensor) -> Tensor:
        """Compute a task's outputs from pooled vectors, in fp32."""
        with self._fp32():
            return self.head(task)(vectors)

    # Comparing texts

    def normalized_embeddings(self, task: str, vectors: Tensor) -> Tensor:
        """Pass pooled vectors through a task's projection, if it has one, and scale them to length 1."""
        with self._fp32():
            return F.normalize(self.head(task).project(vectors), dim=-1)

    def for_ranking(self, batch: Batch) -> Tensor:
        """Compute what scoring a ranking needs: each row's score, or its two embeddings if siamese.

        With embeddings, as [rows, 2, width], any query can later be compared with any document.
        """
        if not self.layouts[batch.task].is_siamese:
            return self(batch)
        return self.normalized_embeddings(batch.task, self.pool(batch)).unflatten(0, (-1, 2))

    def score_pairs(self, batch: Batch, vectors: Tensor, first: list[int], second: list[int]) -> Tensor:
        """Score new pairs that are made of one row's first text and another row's second text.

        Args:
            batch: Rows of pairs.
            vectors: The batch's pooled vectors, which a siamese model reuses.
            first: For each new pair, the row that its first text comes from.
            second: For each new pair, the row that its second text comes from.

        Returns:
            A cosine for each pair from a siamese model, or a logit from a cross-encoder.
        """
        if self.layouts[batch.task].is_siamese:
            embeddings = self.normalized_embeddings(batch.task, vectors)
            with self._fp32():
                cosines = embeddings[0::2] @ embeddings[1::2].T  # [rows, rows]
            rows, columns = to_device(torch.tensor([first, second]), self.device)
            return cosines[rows, columns]

        pairs = [(batch.rows[a][0], batch.rows[b][1]) for a, b in zip(first, second, strict=True)]
        chunk_size = math.ceil(len(batch.rows) / max(len(batch.chunks), 1))
        scores = []
        for start in range(0, len(pairs), chunk_size):
            chunk = self.pack(batch.task, pairs[start : start + chunk_size]).to(self.device)
            # The backward pass recomputes all but the last chunk, so memory does not grow with the pairs.
            if start + chunk_size < len(pairs):
                scores.append(checkpoint(self, chunk, use_reentrant=False))
            else:
                scores.append(self(chunk))
        return torch.cat(scores)[:, 0]

    # Changing the network

    def freeze_backbone(self) -> None:
        """Train only the heads from now on, and turn the backbone's dropout off."""
        self.frozen = True
        self.heads.requires_grad_(True)  # a cosine of fixed vectors must at least learn its scale
        self.backbone.requires_grad_(False).eval()
        self.neck.requires_grad_(False)

    def make_frozen_cache(self, top_layers: int, dtype: torch.dtype) -> FrozenCache | None:
        """Make a cache for all but the backbone's top layers, or return None if they cannot be cached.

        Args:
            top_layers: The number of layers above the cached ones. With 0, it holds pooled vectors.
            dtype: The type of the autocast that the layers run under, or float32 if there is none.
        """
        poolings = {self.head(task).pooling for task in self.tasks}
        if "none" in poolings:  # a masked-language model reads other tokens in each epoch
            return None
        (pooling,) = poolings
        if top_layers == 0 and pooling == "own":  # it may have weights that learn
            return None
        if top_layers > 0 and not self.backbone.can_split(top_layers):
            return None
        return FrozenCache(self.backbone, top_layers, pooling, dtype, self.attention_slack)

    def train(self, mode: bool = True) -> Self:
        """Set the training mode, but keep a frozen backbone in evaluation mode."""
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def _fp32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)


def build(spec: ModelSpec, tokenizer: Tokenizer, checkpoint: Weights | None = None) -> Encoder:
    """Create an encoder with random weights, or with a backbone from a checkpoint in Transformers' names."""
    backbone = make_backbone(spec.architecture)
    if checkpoint is not None:  # Transformers may draw random numbers as it loads, and the heads' come after
        backbone.load(checkpoint)
    return Encoder(spec, backbone, tokenizer)


def make_backbone(architecture: Architecture) -> Backbone:
    """Create the fastest backbone that supports a config, with random weights."""
    backbone_class = next(candidate for candidate in BACKBONES if candidate.supports(architecture))
    return backbone_class(architecture)


def _head_key(task: str) -> str:
    # A ModuleDict refuses a key that is also one of its attributes, and a task may well be named `type`.
    if task in MODULE_DICT_ATTRIBUTES:
        return f"{task}_"
    return task
