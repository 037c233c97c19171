"""Training only the word embeddings of the tokens that occur in the data.

A multilingual table is most of its model's weights, and one file uses a few hundredths of it. Leaving the
other rows out saves their gradients and the optimiser's state.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class RowsInUse(nn.Embedding):
    """A frozen embedding table, plus a trainable update for each of some token ids.

    Args:
        table: The pre-trained table. Its weights are shared, not copied.
        ids: The token ids whose rows are to learn.
    """

    ids: Tensor
    slots: Tensor  # for each token id, its row in `updates`. Row 0 stays zero, and serves all other ids

    def __init__(self, table: nn.Embedding, ids: Tensor) -> None:
        weight = table.weight.detach()
        super().__init__(table.num_embeddings, table.embedding_dim, _weight=weight, _freeze=True)

        ids = ids.to(weight.device)
        slots = ids.new_zeros(len(weight))
        slots[ids] = torch.arange(1, len(ids) + 1).to(ids)
        self.register_buffer("ids", ids)
        self.register_buffer("slots", slots, persistent=False)
        self.updates = nn.Parameter(weight.new_zeros(len(ids) + 1, self.embedding_dim))

    def forward(self, tokens: Tensor) -> Tensor:
        updates = F.embedding(self.slots[tokens], self.updates, padding_idx=0)
        return F.embedding(tokens, self.weight) + updates

    def merged(self) -> Tensor:
        """Return the whole table with the learnt updates added to their rows."""
        return self.weight.index_add(0, self.ids, self.updates[1:])
