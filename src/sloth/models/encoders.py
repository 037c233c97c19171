"""The model: a backbone, and for each task a layout and a head."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sloth.data.batch import Batch, Tokens, pack, pack_in_chunks, to_device
from sloth.models.backbones.adapter import TransformersAdapter
from sloth.models.backbones.architecture import Architecture
from sloth.models.backbones.backbone import Backbone
from sloth.models.backbones.bert import MinBert
from sloth.models.backbones.modernbert import ModernBert
from sloth.models.backbones.static import StaticTable
from sloth.models.heads import Head, make_head, make_neck
from sloth.models.layouts import Layout, QueryDocument, Single, make_layout
from sloth.models.pooling import OwnPooling, reduce_sequences
from sloth.models.spec import ModelSpec
from sloth.models.tasks import Task, make_task
from sloth.runtime.rows import Texts
from sloth.runtime.tokenizer import Tokenizer, TokenRow

BACKBONES: list[type[Backbone]] = [StaticTable, MinBert, ModernBert, TransformersAdapter]  # the fastest first
# Padding that is cheaper than one more attention call. A GPU pays for each call, a CPU for each token.
CPU_SLACK, GPU_SLACK = 64, 16384
RESERVED = frozenset(dir(nn.ModuleDict()))


class Chunking(NamedTuple):
    """How much of a batch may hold its activations at a time."""

    share: float
    most_tokens: float


LONG_TEXTS = Chunking(1.0, 4096)


class Encoder(nn.Module):
    """Made by `sloth.models.store.saved.build`."""

    def __init__(self, spec: ModelSpec, backbone: Backbone, tokenizer: Tokenizer) -> None:
        super().__init__()
        self.spec, self.backbone, self.tokenizer = spec, backbone, tokenizer
        self.name, self.head_settings, self.pipeline = spec.model, spec.head, spec.pipeline
        tokenizer.prompt = (spec.pipeline and spec.pipeline.default_prompt) or ""
        self.side_prompts = spec.side_prompts
        self.pooling = OwnPooling(spec.pooling, backbone.width) if spec.pooling else None
        self.neck, self.width = make_neck(
            (self.pooling or backbone).width, spec.pipeline.neck if spec.pipeline else []
        )
        self.tasks = {task.name: make_task(task) for task in spec.tasks}
        self.layouts = {name: make_layout(spec, task, tokenizer) for name, task in self.tasks.items()}
        self.heads = nn.ModuleDict()
        for name, task in self.tasks.items():
            self.heads[_head_key(name)] = make_head(task, self.layouts[name], backbone, self.width, spec.head)
        self.kept: list[str] = []  # the tasks whose heads came with the weights, and so answer already
        self.frozen = False
        backbone.pooler.requires_grad_(any(head.pooling == "pooler" for head in self.heads.values()))
        self.neck.requires_grad_(any(head.pooling != "none" for head in self.heads.values()))

    def with_only(self, task: Task, head: Head, layout: Layout | None = None) -> Self:
        """The same backbone, not a copy of it, under one other task of single texts."""
        twin, name = copy.copy(self), task.spec.name
        twin._modules = {**self._modules, "heads": nn.ModuleDict({name: head.to(self.device)})}
        twin.tasks, twin.layouts = {name: task}, {name: layout or Single(self.tokenizer)}
        return twin

    @property
    def has_windows(self) -> bool:
        return self.spec.long_texts == "windows"

    def tokenize(self, task: str, texts: Sequence[Texts]) -> list[TokenRow]:
        return self.layouts[task].tokenize(texts)

    def tokenize_sides(self, texts: Sequence[Texts]) -> list[TokenRow]:
        """Pairs of a query and a document, even if no task is a ranking."""
        return QueryDocument(self.tokenizer, prompts=self.side_prompts).tokenize(texts)

    def pack(
        self, task: str, rows: Sequence[TokenRow], chunking: Chunking | None = None, **fields: Any
    ) -> Batch:
        sequences, shared = self.layouts[task].to_pack(rows)
        if self.has_windows:
            sequences, starts = self.tokenizer.windows(sequences)
            if len(sequences) >= len(starts):
                fields["windows"], chunking = torch.from_numpy(starts), chunking or LONG_TEXTS
        joined = list(map(self.tokenizer.join, sequences))
        slack = CPU_SLACK if self.device.type == "cpu" else GPU_SLACK
        tokens = pack(joined, slack)
        if chunking:
            most_tokens = min(chunking.share * len(tokens.ids), chunking.most_tokens)
            fields["chunks"] = pack_in_chunks(joined, slack, most_tokens)
        return self.tasks[task].prepare(Batch(task, rows, tokens, shared=shared, **fields), self.tokenizer)

    def embed(self, batch: Batch) -> Tensor:
        return self.backbone.embed(batch.tokens)

    def pool(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """One fp32 vector for each sequence."""
        vectors = self.reduce(batch, embeddings)
        with self._fp32():
            vectors = vectors if self.head(batch.task).pooling == "none" else self.finish(vectors)
            vectors = vectors if batch.windows is None else reduce_sequences(vectors, "mean", batch.windows)
        return vectors if batch.shared is None else vectors.index_select(0, batch.shared)

    def reduce(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Gradient caching (Gao et al., 2021): the backward pass computes each chunk but the last again."""
        head = self.head(batch.task)

        reads_masked = bool(batch.chunks) and batch.masked is not None
        if reads_masked and embeddings is None:  # only the whole batch has the masks, and their places
            embeddings = self.embed(batch)

        def reduced(tokens: Tokens, embeddings: Tensor | None) -> Tensor:
            hidden = self.backbone(
                tokens, embeddings, "all" if reads_masked else head.token_selection(batch)
            ).float()
            if self.pooling and head.pooling == "own":
                return self.pooling(hidden, tokens.plan.lengths.tolist())
            is_over_tokens = head.pooling in ("mean", "max")
            return reduce_sequences(hidden, head.pooling, tokens.offsets) if is_over_tokens else hidden

        if chunks := batch.chunks:
            sizes = [len(chunk.ids) for chunk in chunks]
            parts = [None] * len(chunks) if embeddings is None else embeddings.split(sizes)
            *earlier, last = zip(chunks, parts, strict=True)
            again = [checkpoint(reduced, *inputs, use_reentrant=False) for inputs in earlier]
            vectors = torch.cat([*again, reduced(*last)])
            return vectors[batch.masked] if reads_masked else vectors
        return reduced(batch.tokens, embeddings)

    def finish(self, pooled: Tensor) -> Tensor:
        """From a mean, a maximum or a first token to the vector that the heads read."""
        return self.neck(
            self.backbone.pooler(pooled).tanh() if self.head_settings.pooling == "pooler" else pooled
        )

    def answer(self, task: str, vectors: Tensor) -> Tensor:
        with self._fp32():
            return self.head(task)(vectors)

    def forward(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        return self.answer(batch.task, self.pool(batch, embeddings))

    def directions(self, task: str, vectors: Tensor) -> Tensor:
        """Of length 1, in the space where their cosines mean something."""
        with self._fp32():
            return F.normalize(self.head(task).project(vectors), dim=-1)

    def for_ranking(self, batch: Batch) -> Tensor:
        """Each row's score; or siamese directions [rows, 2, width], so that any query meets any document."""
        if self.layouts[batch.task].is_siamese:
            return self.directions(batch.task, self.pool(batch)).unflatten(0, (-1, 2))
        return self(batch)

    def score_pairs(self, batch: Batch, vectors: Tensor, first: list[int], second: list[int]) -> Tensor:
        """How well the first text of each row in `first` matches the second text of that in `second`."""
        if self.layouts[batch.task].is_siamese:
            sides = self.directions(batch.task, vectors)
            with self._fp32():
                cosines = sides[0::2] @ sides[1::2].T
            return cosines[to_device(torch.tensor([first, second]), self.device).unbind()]
        rows = [(batch.rows[a][0], batch.rows[b][1]) for a, b in zip(first, second, strict=True)]
        size = -(-len(batch.rows) // max(len(batch.chunks), 1))
        scores = []
        for start in range(0, len(rows), size):
            chunk = self.pack(batch.task, rows[start : start + size]).to(self.device)
            # All but one chunk are recomputed in the backward pass, so memory does not grow with the grid.
            is_last = start + size >= len(rows)
            scores.append(self(chunk) if is_last else checkpoint(self, chunk, use_reentrant=False))
        return torch.cat(scores)[:, 0]

    def head(self, task: str) -> Head:
        return cast(Head, self.heads[_head_key(task)])

    @property
    def device(self) -> torch.device:
        return self.backbone.pooler.weight.device

    def freeze_backbone(self) -> None:
        self.frozen = True
        self.heads.requires_grad_(True)  # a cosine that cannot move must at least learn its scale
        self.backbone.requires_grad_(False).eval()
        self.neck.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.frozen)
        return self

    def _fp32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)


def _head_key(task: str) -> str:
    """A task may be named `type`, as a torch module's method is."""
    return f"{task}_" if task in RESERVED else task


def make_backbone(architecture: Architecture) -> Backbone:
    return next(kind for kind in BACKBONES if kind.supports(architecture))(architecture)
