"""Training only those rows of an embedding table that the data has.

A multilingual table is most of its model's weights, and a file meets a few hundredths of it.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class RowsInUse(nn.Embedding):
    """The table stays as it is, and the rows of `ids` each learn an update."""

    ids: Tensor
    slots: Tensor

    def __init__(self, table: nn.Embedding, ids: Tensor) -> None:
        weight, ids = table.weight.detach(), ids.to(table.weight.device)
        super().__init__(table.num_embeddings, table.embedding_dim, _weight=weight, _freeze=True)
        slots = ids.new_zeros(len(weight)).index_put((ids,), torch.arange(1, len(ids) + 1).to(ids))
        self.register_buffer("ids", ids)
        self.register_buffer("slots", slots, persistent=False)
        self.updates = nn.Parameter(weight.new_zeros(len(ids) + 1, self.embedding_dim))  # the first stays 0

    def forward(self, tokens: Tensor) -> Tensor:
        updates = F.embedding(self.slots[tokens], self.updates, padding_idx=0)
        return F.embedding(tokens, self.weight) + updates

    def merged(self) -> Tensor:
        return self.weight.index_add(0, self.ids, self.updates[1:])
