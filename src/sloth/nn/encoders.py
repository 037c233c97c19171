"""The two ways to read a pair. Nothing outside this file knows how one is laid out."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple, Self, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from sloth.data.batch import Batch, Tokens, pack, pack_in_chunks, to_device
from sloth.data.examples import TaskSpec, Texts
from sloth.data.tokenizer import Tokenizer, TokenRow
from sloth.errors import SlothError
from sloth.nn.backbone import Backbone
from sloth.nn.heads import CosineHead, DenseHead, Head, MaskedLanguageHead, OwnHead, PrototypeHead
from sloth.nn.neck import make_neck
from sloth.nn.pipeline import Pipeline
from sloth.settings import HeadSettings
from sloth.tasks import ClassTask, Task, make_task

# Padding that is cheaper than one more attention call. A GPU pays for each call, a CPU for each token.
CPU_SLACK, GPU_SLACK = 64, 16384
SEGMENT_DEVICES = ("cpu", "cuda")  # Apple's GPUs have no kernel for segment_reduce


class Chunking(NamedTuple):
    """How much of a batch may hold its activations at a time."""

    share: float
    most_tokens: float


class Encoder(nn.Module, ABC):
    """A backbone, its tokenizer, and a head for each task."""

    name: ClassVar[Literal["cross", "sbert"]]

    def __init__(
        self,
        backbone: Backbone,
        tokenizer: Tokenizer,
        specs: Sequence[TaskSpec],
        settings: HeadSettings,
        pipeline: Pipeline | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.tokenizer = tokenizer
        self.head_settings, self.pipeline = settings, pipeline
        self.neck, self.width = make_neck(backbone.width, pipeline.neck if pipeline else [])
        tokenizer.prompt = (pipeline and pipeline.default_prompt) or ""
        self.tasks = {spec.name: make_task(spec) for spec in specs}
        self.heads = nn.ModuleDict({name: self._make_head(task) for name, task in self.tasks.items()})
        self.kept: list[str] = []  # the tasks whose heads came with the weights, and so answer already
        self.frozen = False
        self.both_orders = False  # whether a symmetric task's answer is the mean over both orders of a pair
        backbone.pooler.requires_grad_(any(head.pooling == "pooler" for head in self.heads.values()))
        self.neck.requires_grad_(any(head.pooling != "none" for head in self.heads.values()))

    @abstractmethod
    def sequences(self, row: TokenRow) -> list[TokenRow]:
        """The parts of a row that the backbone reads separately."""

    @abstractmethod
    def score_pairs(self, batch: Batch, vectors: Tensor, first: list[int], second: list[int]) -> Tensor:
        """How well the first text of each row in `first` matches the second text of that in `second`."""

    def for_ranking(self, batch: Batch) -> Tensor:
        """What a ranking is scored from: here each row's score."""
        return self(batch)

    @property
    def side_prompts(self) -> tuple[str, str]:
        return (self.pipeline or Pipeline()).side_prompts if self.name == "sbert" else ("", "")

    def tokenize(self, task: str, texts: Sequence[Texts]) -> list[TokenRow]:
        return self.tokenize_sides(texts) if self.tasks[task].spec.ranks else self.tokenizer.tokenize(texts)

    def tokenize_sides(self, texts: Sequence[Texts]) -> list[TokenRow]:
        """Pairs of a query and a document."""
        queries, documents = (
            self.tokenizer.tokenize([(row[side],) for row in texts], prompt)
            for side, prompt in enumerate(self.side_prompts)
        )
        return [query + document for query, document in zip(queries, documents, strict=True)]

    def pack(
        self, task: str, rows: Sequence[TokenRow], chunking: Chunking | None = None, **fields: Any
    ) -> Batch:
        sequences = [sequence for row in rows for sequence in self.sequences(row)]
        if self.tasks[task].spec.ranks and len(sequences) > len(rows):  # a query comes with many documents
            keys = [text.tobytes() for (text,) in sequences]
            places = {key: place for place, key in enumerate(dict.fromkeys(keys))}
            sequences = list(dict(zip(keys, sequences, strict=True)).values())
            fields["shared"] = torch.tensor([places[key] for key in keys])
        joined = list(map(self.tokenizer.join, sequences))
        slack = CPU_SLACK if self.device.type == "cpu" else GPU_SLACK
        tokens = pack(joined, slack)
        if chunking:
            most_tokens = min(chunking.share * len(tokens.ids), chunking.most_tokens)
            fields["chunks"] = pack_in_chunks(joined, slack, most_tokens)
        return self.tasks[task].prepare(Batch(task, rows, tokens, **fields), self.tokenizer)

    def embed(self, batch: Batch) -> Tensor:
        return self.backbone.embed(batch.tokens)

    def pool(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """One fp32 vector for each sequence."""
        reduced = self.reduce(batch, embeddings)
        with self._fp32():
            return reduced if self.head(batch.task).pooling == "none" else self.finish(reduced)

    def reduce(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        """Gradient caching (Gao et al., 2021): the backward pass computes each chunk but the last again."""
        head = self.head(batch.task)

        reads_masked = bool(batch.chunks) and batch.masked is not None
        if reads_masked and embeddings is None:  # only the whole batch has the masks, and their places
            embeddings = self.embed(batch)

        def reduced(tokens: Tokens, embeddings: Tensor | None) -> Tensor:
            hidden = self.backbone(tokens, embeddings, "all" if reads_masked else head.reads(batch)).float()
            is_over_tokens = head.pooling in ("mean", "max")
            return reduce_sequences(hidden, head.pooling, tokens.offsets) if is_over_tokens else hidden

        if chunks := batch.chunks:
            sizes = [len(chunk.ids) for chunk in chunks]
            parts = [None] * len(chunks) if embeddings is None else embeddings.split(sizes)
            *earlier, last = zip(chunks, parts, strict=True)
            again = [checkpoint(reduced, *inputs, use_reentrant=False) for inputs in earlier]
            vectors = torch.cat([*again, reduced(*last)])
            vectors = vectors[batch.masked] if reads_masked else vectors
        else:
            vectors = reduced(batch.tokens, embeddings)
        return vectors if batch.shared is None else vectors.index_select(0, batch.shared)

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

    def orders(self, task: str, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        """What must be read to answer these rows. `mean_over_orders` makes one output of each again."""
        return [order for row in rows for order in (row, row[::-1])] if self.reads_twice(task) else rows

    def mean_over_orders(self, task: str, outputs: Tensor) -> Tensor:
        return (outputs[0::2] + outputs[1::2]) / 2 if self.reads_twice(task) else outputs

    def reads_twice(self, task: str) -> bool:
        return self.both_orders and self.tasks[task].spec.symmetric

    def head(self, task: str) -> Head:
        return cast(Head, self.heads[task])

    def longest_sequence(self, row: TokenRow) -> int:
        """Before truncation."""
        return max(map(self.tokenizer.length, self.sequences(row)))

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

    def _make_head(self, task: Task) -> Head:
        if task.reads_tokens:
            return MaskedLanguageHead(self.backbone)
        if self.head_settings.prototypes and isinstance(task, ClassTask) and not task.spec.is_pair:
            return PrototypeHead(self.width, task, self.head_settings)
        return self._dense_head(task)

    def _dense_head(self, task: Task, join: str | None = None) -> Head:
        head_class = OwnHead if self.head_settings.own_class else DenseHead
        return head_class(self.width, task, self.head_settings, join)

    def _fp32(self) -> torch.autocast:
        return torch.autocast(self.device.type, enabled=False)


class CrossEncoder(Encoder):
    """Reads a pair as one sequence, so that every token attends to both texts."""

    name = "cross"

    def sequences(self, row: TokenRow) -> list[TokenRow]:
        return [row]

    def score_pairs(self, batch: Batch, vectors: Tensor, first: list[int], second: list[int]) -> Tensor:
        rows = [(batch.rows[a][0], batch.rows[b][1]) for a, b in zip(first, second, strict=True)]
        size = -(-len(batch.rows) // max(len(batch.chunks), 1))
        scores = []
        for start in range(0, len(rows), size):
            chunk = self.pack(batch.task, rows[start : start + size]).to(self.device)
            # All but one chunk are recomputed in the backward pass, so memory does not grow with the grid.
            scores.append(
                checkpoint(self, chunk, use_reentrant=False) if start + size < len(rows) else self(chunk)
            )
        return torch.cat(scores)[:, 0]


class SiameseEncoder(Encoder):
    """SBERT: reads each text alone. K pairs are 2K sequences in one pass."""

    name = "sbert"

    def sequences(self, row: TokenRow) -> list[TokenRow]:
        return [(text,) for text in row]

    def score_pairs(self, batch: Batch, vectors: Tensor, first: list[int], second: list[int]) -> Tensor:
        with self._fp32():
            sides = self.directions(batch.task, vectors)
            return (sides[0::2] @ sides[1::2].T)[
                to_device(torch.tensor([first, second]), sides.device).unbind()
            ]

    def directions(self, task: str, vectors: Tensor) -> Tensor:
        """Of length 1, in the space where their cosines mean something."""
        with self._fp32():
            return F.normalize(self.head(task).project(vectors), dim=-1)

    def for_ranking(self, batch: Batch) -> Tensor:
        """[rows, 2, width], so that any query can meet any document."""
        return self.directions(batch.task, self.pool(batch)).unflatten(0, (-1, 2))

    def _make_head(self, task: Task) -> Head:
        spec, settings = task.spec, self.head_settings
        if not spec.is_pair:
            return super()._make_head(task)
        join: str = settings.pair
        if join == "auto":
            join = "difference" if settings.own_class else task.siamese_join
        if join != "cosine" and spec.ranks:
            raise SlothError(
                "A siamese ranker compares vectors by their cosine. Leave head.pair and head._target_ out."
            )
        if join != "cosine":
            return self._dense_head(task, join)
        if task.size > 1:
            raise SlothError(
                f"One cosine cannot choose among the {len(spec.classes)} classes of {spec.name}. "
                "Use head.pair=difference."
            )
        return CosineHead(self.width, task, settings)


def reduce_sequences(hidden: Tensor, how: str, offsets: Tensor) -> Tensor:
    if hidden.device.type in SEGMENT_DEVICES:
        return torch.segment_reduce(hidden, how, offsets=offsets, unsafe=True)
    parts = hidden.split(offsets.diff().tolist())
    return torch.stack([part.mean(0) if how == "mean" else part.amax(0) for part in parts])


ENCODERS: dict[str, type[CrossEncoder | SiameseEncoder]] = {"cross": CrossEncoder, "sbert": SiameseEncoder}
