"""A frozen backbone gives a row the same vectors in every epoch, so they are computed once."""

import torch
from torch import Tensor

from sloth.data.examples import Dataset
from sloth.data.tokenizer import Row
from sloth.inference.predictor import by_length
from sloth.nn.encoders import Encoder
from sloth.settings import Settings

MOST_BYTES = 2**31  # of the host's memory, for each process


class FrozenFeatures:
    def __init__(self, encoder: Encoder, datasets: list[Dataset], rows: list[list[Row]]) -> None:
        self.encoder, self.datasets, self.rows = encoder, datasets, rows
        self._vectors: dict[int, Tensor] = {}  # for each data set, [rows, sequences in a row, hidden]

    def pay_off(self, settings: Settings, rows_read: int) -> bool:
        """Whether they can stand in for the backbone and save work, if a process reads so many rows."""
        inputs_vary = settings.objective == "mlm" or settings.pairs.swap
        sequences = sum(len(rows) * len(self.encoder.sequences(rows[0])) for rows in self.rows)
        return (
            self.encoder.frozen
            and not inputs_vary
            and not settings.reg  # a term's pass must round as the clean one does
            and rows_read >= 2 * sum(map(len, self.rows))
            and 4 * sequences * self.encoder.backbone.architecture.hidden_size <= MOST_BYTES
        )

    def of(self, source: int, examples: list[int]) -> Tensor:
        """[sequences, hidden] for these rows of a data set."""
        if source not in self._vectors:
            self._vectors[source] = self._encode(self.datasets[source].task.name, self.rows[source])
        return self._vectors[source][examples].flatten(0, 1)

    @torch.no_grad()
    def _encode(self, task: str, rows: list[Row]) -> Tensor:
        """All at once, in batches that no step decides, so that a resumed run gets the very same numbers."""
        encoder = self.encoder
        shape = len(encoder.sequences(rows[0])), encoder.backbone.architecture.hidden_size
        vectors = torch.empty(len(rows), *shape)
        for places in by_length(encoder, rows):
            batch = encoder.pack(task, [rows[place] for place in places]).to(encoder.device)
            vectors[places] = encoder.pool(batch).view(-1, *shape).cpu()
        return vectors
