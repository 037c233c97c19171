"""A frozen backbone gives a row the same vectors in every epoch, so they are computed once."""

from torch import Tensor

from sloth.data.examples import Dataset
from sloth.data.tokenizer import TokenRow
from sloth.inference.predictor import pooled_vectors
from sloth.nn.encoders import Encoder
from sloth.settings import ModuleSettings

MOST_BYTES = 2**31  # of the host's memory, for each process


class FrozenFeatures:
    def __init__(self, encoder: Encoder, datasets: list[Dataset], rows: list[list[TokenRow]]) -> None:
        self.encoder, self.datasets, self.rows = encoder, datasets, rows
        self._vectors: dict[int, Tensor] = {}  # for each data set, [rows, sequences in a row, hidden]

    def pay_off(self, settings: ModuleSettings, rows_read: float) -> bool:
        """Whether they can stand in for the backbone and save work, if a process reads so many rows."""
        backbone = self.encoder.backbone
        inputs_vary = settings.pairs.swap or any(task.reads_tokens for task in self.encoder.tasks.values())
        sequences = sum(len(rows) * len(self.encoder.sequences(rows[0])) for rows in self.rows)
        return (
            self.encoder.frozen
            and not any(parameter.requires_grad for parameter in backbone.parameters())
            and not inputs_vary
            and not settings.reg  # a term's pass must round as the clean one does
            and rows_read >= 2 * sum(map(len, self.rows))
            and 4 * sequences * self.encoder.width <= MOST_BYTES
        )

    def of(self, source: int, examples: list[int]) -> Tensor:
        """[sequences, hidden] for these rows of a data set."""
        if source not in self._vectors:
            # All at once, in batches that no step decides, so that a resumed run gets the very same numbers.
            rows = self.rows[source]
            sequences = [sequence for row in rows for sequence in self.encoder.sequences(row)]
            vectors = pooled_vectors(self.encoder, self.datasets[source].task.name, sequences)
            self._vectors[source] = vectors.unflatten(0, (len(rows), -1))
        return self._vectors[source][examples].flatten(0, 1)
