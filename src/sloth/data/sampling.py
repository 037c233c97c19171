"""Which rows each update trains on. It depends on the seed alone, so a run can restart at any step."""

from collections.abc import Sequence
from math import ceil

import numpy as np

EPOCH_ORDER, ROW_ORDER = 0, 1  # keep the two random streams apart


class StepPlan:
    """Each update draws one truly random batch from one data set."""

    def __init__(
        self, sizes: Sequence[int], rows_per_step: int, sampling: str, seed: int, epoch_steps: int, steps: int
    ) -> None:
        self.sizes, self.rows_per_step, self.seed = sizes, rows_per_step, seed
        self.batch_counts = np.array([ceil(size / rows_per_step) for size in sizes])
        epochs = ceil(steps / epoch_steps)
        orders = [self._order(sampling, epoch, epochs, epoch_steps) for epoch in range(epochs)]
        self.sources = np.concatenate(orders)[:steps]
        # How many batches each step's data set had given before it.
        self.draws = np.empty(steps, dtype=np.int64)
        for source in range(len(sizes)):
            self.draws[self.sources == source] = np.arange(np.count_nonzero(self.sources == source))
        self._shuffles: dict[int, tuple[int, np.ndarray]] = {}

    def __getitem__(self, step: int) -> tuple[int, np.ndarray]:
        """The data set, and the rows. A data set that runs out is shuffled and starts again."""
        source = int(self.sources[step])
        lap, batch = divmod(int(self.draws[step]), int(self.batch_counts[source]))
        if source not in self._shuffles or self._shuffles[source][0] != lap:
            random = np.random.default_rng([self.seed, ROW_ORDER, source, lap])
            self._shuffles[source] = lap, random.permutation(self.sizes[source])
        return source, self._shuffles[source][1][
            batch * self.rows_per_step : (batch + 1) * self.rows_per_step
        ]

    def _order(self, sampling: str, epoch: int, epochs: int, steps: int) -> np.ndarray:
        random = np.random.default_rng([self.seed, EPOCH_ORDER, epoch])
        sources = np.arange(len(self.sizes))
        if sampling == "round_robin":
            return (epoch * steps + np.arange(steps)) % len(sources)
        if sampling == "annealed":  # Stickland and Murray, 2019: from proportional towards uniform
            weights = np.power(self.sizes, 1 - 0.8 * epoch / max(epochs - 1, 1))
            return random.choice(sources, steps, p=weights / weights.sum())
        return random.permutation(sources.repeat(self.batch_counts))[:steps]
