"""A table of token vectors, with no attention, as in model2vec: a text is the mean of its tokens."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sloth.data.batch import Tokens
from sloth.models.backbones.architecture import STATIC, Architecture
from sloth.models.backbones.backbone import Backbone, Internals, Read, Weights, load_parameters, select
from sloth.runtime.tokenizer import TokenRow


class StaticTable(Backbone):
    """The special tokens around a text count as zero, and its vector is scaled to length 1 afterwards."""

    has_dropout = False

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        self.embeddings = nn.Embedding.from_pretrained(
            torch.zeros(architecture.vocab_size, self.width), freeze=False
        )
        self.pooler = nn.Linear(self.width, self.width)

    @classmethod
    def reads(cls, architecture: Architecture) -> bool:
        return architecture.model_type == STATIC

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings

    def embed(self, tokens: Tokens) -> Tensor:
        is_word = tokens.positions > 0
        return self.embeddings(tokens.ids) * (is_word & is_word.roll(-1))[:, None]

    def forward(self, tokens: Tokens, embeddings: Tensor | None = None, read: Read = "all") -> Tensor:
        return select(self.embed(tokens) if embeddings is None else embeddings, tokens, read)

    def sums(self, sequences: Sequence[TokenRow]) -> Tensor:
        """For prediction: the direction of each mean, with no batch to pack."""
        texts, table = [text for (text,) in sequences], self.embeddings.weight
        ids, starts = np.concatenate(texts), np.cumsum([0, *map(len, texts[:-1])], dtype=np.int32)
        ids, starts = (torch.from_numpy(each).to(table.device) for each in (ids, starts))  # type: ignore[assignment]
        return F.embedding_bag(ids, table, starts, mode="sum")  # type: ignore[arg-type]

    def internals(self, tokens: Tokens) -> list[Internals]:
        states = self(tokens).split(tokens.plan.lengths.tolist())
        return [Internals(own[None], own.new_empty(0, 0, len(own), len(own))) for own in states]

    def layers_from_the_top(self) -> list[nn.Module]:
        return []

    def recompute_activations(self) -> None:
        """It has none."""

    def load(self, checkpoint: Weights) -> None:
        load_parameters(self.embeddings, {"weight": checkpoint["embeddings.weight"]}, "The static table")

    def export(self) -> Weights:
        return {"embeddings.weight": self.embeddings.weight.detach()}
