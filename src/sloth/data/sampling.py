"""Which rows each update trains on. It depends on the seed alone, so a run can restart at any step."""

from collections.abc import Sequence
from math import ceil

import numpy as np

EPOCH_ORDER, ROW_ORDER, ROUNDING = 0, 1, 2  # keep the random streams apart


class StepPlan:
    """Each update draws one truly random batch from one data set. `weights` scale how often each is drawn."""

    def __init__(
        self,
        sizes: Sequence[int],
        rows_per_step: int,
        sampling: str,
        seed: int,
        epoch_steps: int,
        steps: float,
        weights: Sequence[float] | None = None,
    ) -> None:
        self.sizes, self.rows_per_step, self.sampling, self.seed = sizes, rows_per_step, sampling, seed
        self.epoch_steps, self.epochs = epoch_steps, np.ceil(steps / epoch_steps)
        self.weights = np.divide(weights, max(weights)) if weights else np.ones(len(sizes))
        self.batch_counts = np.array([ceil(size / rows_per_step) for size in sizes])
        self._shuffles: dict[int, tuple[int, np.ndarray]] = {}
        self._enter(0, drawn=np.zeros(len(sizes), dtype=np.int64))

    def __getitem__(self, step: int) -> tuple[int, np.ndarray]:
        """The data set, and the rows. A data set that runs out is shuffled and starts again."""
        epoch, place = divmod(step, self.epoch_steps)
        if epoch < self._epoch:
            self._enter(0, np.zeros_like(self._drawn))
        while self._epoch < epoch:
            self._enter(self._epoch + 1, self._drawn)
        source = int(self._sources[place])
        lap, batch = divmod(int(self._draws[place]), int(self.batch_counts[source]))
        if source not in self._shuffles or self._shuffles[source][0] != lap:
            random = np.random.default_rng([self.seed, ROW_ORDER, source, lap])
            self._shuffles[source] = lap, random.permutation(self.sizes[source])
        start = batch * self.rows_per_step
        return source, self._shuffles[source][1][start : start + self.rows_per_step]

    def _enter(self, epoch: int, drawn: np.ndarray) -> None:
        """Plan an epoch, given how many batches each data set gave before it."""
        self._epoch, self._sources = epoch, self._order(epoch, drawn)
        self._draws = np.empty(self.epoch_steps, dtype=np.int64)
        self._drawn = drawn + np.bincount(self._sources, minlength=len(drawn))
        for source in range(len(drawn)):
            self._draws[self._sources == source] = np.arange(drawn[source], self._drawn[source])

    def _order(self, epoch: int, drawn: np.ndarray) -> np.ndarray:
        random, steps = np.random.default_rng([self.seed, EPOCH_ORDER, epoch]), self.epoch_steps
        if self.sampling == "round_robin":  # a data set's next turn comes 1 / weight after its last
            turns = (drawn[:, None] + np.arange(steps)) / self.weights[:, None]
            return turns.argsort(axis=None, kind="stable")[:steps] // steps
        if self.sampling == "annealed":  # Stickland and Murray, 2019: from proportional towards uniform
            shares = self.weights * np.power(self.sizes, 1 - 0.8 * min(epoch / max(self.epochs - 1, 1), 1))
            return random.choice(len(shares), steps, p=shares / shares.sum())
        # Evenly spaced points on the line of all shares: each data set gets its own, rounded up or down.
        ends, total = (self.weights * self.batch_counts).cumsum(), self.batch_counts.sum()
        points = np.arange(total) + np.random.default_rng([self.seed, ROUNDING, epoch]).random()
        return random.permutation(ends[:-1].searchsorted(points * ends[-1] / total))[:steps]
