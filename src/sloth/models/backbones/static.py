"""A backbone without attention, as in model2vec: a text's vector is the mean of its tokens' vectors."""

import torch
from torch import Tensor, nn

from sloth.data.batch import Tokens
from sloth.models.backbones.architecture import STATIC, Architecture
from sloth.models.backbones.backbone import Backbone, Internals, TokenSelection, select_tokens
from sloth.models.backbones.weights import Weights, load_parameters


class StaticTable(Backbone):
    """A backbone that is only a table with one vector for each token.

    The special tokens around a text count as zero. The pooled vector is normalised afterwards, so a sum
    of the tokens serves as well as their mean.
    """

    has_dropout = False

    def __init__(self, architecture: Architecture) -> None:
        super().__init__(architecture)
        table = torch.zeros(architecture.vocab_size, self.width)
        self.embeddings = nn.Embedding.from_pretrained(table, freeze=False)
        self.pooler = nn.Linear(self.width, self.width)

    @classmethod
    def supports(cls, architecture: Architecture) -> bool:
        return architecture.model_type == STATIC

    @property
    def words(self) -> nn.Embedding:
        return self.embeddings

    def embed(self, tokens: Tokens) -> Tensor:
        is_first = tokens.positions == 0
        is_last = is_first.roll(-1)
        is_word = ~(is_first | is_last)
        return self.embeddings(tokens.ids) * is_word[:, None]

    def forward(
        self, tokens: Tokens, embeddings: Tensor | None = None, selection: TokenSelection = "all"
    ) -> Tensor:
        if embeddings is None:
            embeddings = self.embed(tokens)
        return select_tokens(embeddings, tokens, selection)

    def internals(self, tokens: Tokens) -> list[Internals]:
        internals = []
        for states in self(tokens).split(tokens.plan.lengths.tolist()):
            no_attention = states.new_empty(0, 0, len(states), len(states))
            internals.append(Internals(states[None], no_attention))
        return internals

    def layers_from_the_top(self) -> list[nn.Module]:
        return []

    def recompute_activations(self) -> None:
        """Do nothing, since a table has no layers to recompute."""

    def load(self, checkpoint: Weights) -> None:
        load_parameters(self.embeddings, {"weight": checkpoint["embeddings.weight"]}, "The static table")

    def export(self) -> Weights:
        return {"embeddings.weight": self.embeddings.weight.detach()}
