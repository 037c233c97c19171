"""Computing a frozen backbone's vectors once, instead of in every epoch."""

from torch import Tensor

from sloth.config.settings import ModuleSettings
from sloth.data.examples import Dataset
from sloth.models.encoders import Encoder
from sloth.models.torch_network import pooled_vectors
from sloth.runtime.tokenizer import TokenRow

MAX_CACHE_BYTES = 2**31  # of the host's memory, for each process
BYTES_PER_FLOAT = 4


class FrozenFeatures:
    """A cache of the pooled vectors of all train rows.

    Args:
        encoder: The network whose backbone makes the vectors.
        datasets: The data sets that are trained on.
        rows: The tokenized train rows of each of them.
    """

    def __init__(self, encoder: Encoder, datasets: list[Dataset], rows: list[list[TokenRow]]) -> None:
        self.encoder = encoder
        self.datasets = datasets
        self.rows = rows
        self._vectors: dict[int, Tensor] = {}  # for each data set, [rows, sequences in a row, hidden]

    def should_use(self, settings: ModuleSettings, rows_to_read: float) -> bool:
        """Whether the cache gives exactly the backbone's vectors, fits in memory, and saves work.

        Args:
            settings: The module's settings.
            rows_to_read: How many rows one process will train on in the whole fit, counting repeats.
        """
        encoder = self.encoder
        is_trained = any(parameter.requires_grad for parameter in encoder.backbone.parameters())
        if not encoder.frozen or is_trained or encoder.pooling:
            return False
        if settings.pairs.swap or any(task.reads_tokens for task in encoder.tasks.values()):
            return False  # a row's tokens differ from one epoch to the next
        if settings.reg:
            return False  # a regulariser's own pass must round exactly as the clean pass does

        row_count = sum(len(rows) for rows in self.rows)
        sequence_count = sum(
            len(rows) * len(self._sequences(index, rows[:1])) for index, rows in enumerate(self.rows)
        )
        fits_in_memory = BYTES_PER_FLOAT * sequence_count * encoder.width <= MAX_CACHE_BYTES
        return fits_in_memory and rows_to_read >= 2 * row_count

    def vectors(self, dataset_index: int, indices: list[int]) -> Tensor:
        """Return the vectors [sequences, hidden] of these rows of a data set."""
        if dataset_index not in self._vectors:
            # All at once, in batches that no step decides, so that a resumed run gets the very same numbers.
            rows = self.rows[dataset_index]
            task = self.datasets[dataset_index].task.name
            vectors = pooled_vectors(self.encoder, task, self._sequences(dataset_index, rows))
            self._vectors[dataset_index] = vectors.unflatten(0, (len(rows), -1))
        return self._vectors[dataset_index][indices].flatten(0, 1)

    def _sequences(self, dataset_index: int, rows: list[TokenRow]) -> list[TokenRow]:
        return self.encoder.layouts[self.datasets[dataset_index].task.name].sequences(rows)
