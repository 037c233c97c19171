"""Choosing the rows that each update trains on. It depends only on the seed, so a run can resume anywhere."""

from collections.abc import Sequence
from math import ceil, inf

import numpy as np

# These keep the random streams apart.
EPOCH_ORDER = 0
ROW_ORDER = 1
ROUNDING = 2


class StepPlan:
    """The schedule of training batches: for any step, which data set it draws from and which rows.

    Each data set is shuffled and cut into batches. When it runs out, it is shuffled again.

    Args:
        sizes: The number of rows in each data set.
        rows_per_step: The number of rows in an update, over all processes and accumulation steps.
        sampling: How the data sets take turns: "proportional", "round_robin" or "annealed".
        seed: The seed of all shuffles.
        epoch_steps: The number of updates in an epoch.
        steps: The number of updates in the whole fit, which may be infinite.
        weights: How often each data set is drawn, relative to what `sampling` gives it.
    """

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
        self.sizes = sizes
        self.rows_per_step = rows_per_step
        self.sampling = sampling
        self.seed = seed
        self.epoch_steps = epoch_steps
        self.epochs = np.ceil(steps / epoch_steps)
        self.weights = np.divide(weights, max(weights)) if weights else np.ones(len(sizes))
        self.batch_counts = np.array([ceil(size / rows_per_step) for size in sizes])
        self._shuffles: dict[int, tuple[int, np.ndarray]] = {}  # each data set's latest pass, and its order
        self._plan_epoch(0, drawn_before=np.zeros(len(sizes), dtype=np.int64))

    def __getitem__(self, step: int) -> tuple[int, np.ndarray]:
        """Return the index of the data set that a step draws from, and the indices of its rows."""
        epoch, step_in_epoch = divmod(step, self.epoch_steps)
        if epoch < self._epoch:
            self._plan_epoch(0, np.zeros_like(self._drawn))
        while self._epoch < epoch:
            self._plan_epoch(self._epoch + 1, self._drawn)

        dataset = int(self._datasets[step_in_epoch])
        return dataset, self.rows_of_batch(dataset, int(self._batch_numbers[step_in_epoch]))

    def draws_at(self, step: int) -> list[tuple[int, np.ndarray]]:
        """Return the step's one data set and its rows, in the form that `JointPlan` gives several."""
        return [self[step]]

    def rows_of_batch(self, dataset: int, batch_number: int) -> np.ndarray:
        """Return the rows of a data set's n-th batch, counting on through all its passes."""
        data_pass, batch = divmod(batch_number, int(self.batch_counts[dataset]))
        if dataset not in self._shuffles or self._shuffles[dataset][0] != data_pass:
            random = np.random.default_rng([self.seed, ROW_ORDER, dataset, data_pass])
            self._shuffles[dataset] = (data_pass, random.permutation(self.sizes[dataset]))
        _, order = self._shuffles[dataset]
        start = batch * self.rows_per_step
        return order[start : start + self.rows_per_step]

    def _plan_epoch(self, epoch: int, drawn_before: np.ndarray) -> None:
        """Give each step of an epoch its data set and batch, from how many batches each gave before."""
        self._epoch = epoch
        self._datasets = self._dataset_order(epoch, drawn_before)
        self._drawn = drawn_before + np.bincount(self._datasets, minlength=len(self.sizes))
        self._batch_numbers = np.empty(self.epoch_steps, dtype=np.int64)
        for dataset in range(len(self.sizes)):
            numbers = np.arange(drawn_before[dataset], self._drawn[dataset])
            self._batch_numbers[self._datasets == dataset] = numbers

    def _dataset_order(self, epoch: int, drawn_before: np.ndarray) -> np.ndarray:
        steps = self.epoch_steps
        random = np.random.default_rng([self.seed, EPOCH_ORDER, epoch])

        if self.sampling == "round_robin":
            # A data set's next turn comes 1 / weight after its last.
            turn_times = (drawn_before[:, None] + np.arange(steps)) / self.weights[:, None]
            earliest_turns = turn_times.argsort(axis=None, kind="stable")[:steps]
            return earliest_turns // steps

        if self.sampling == "annealed":
            # Stickland and Murray (2019): the shares move from proportional towards uniform.
            progress = min(epoch / max(self.epochs - 1, 1), 1)
            shares = self.weights * np.power(self.sizes, 1 - 0.8 * progress)
            return random.choice(len(shares), steps, p=shares / shares.sum())

        # Evenly spaced points along the line of all shares give each data set its own, rounded up or down.
        share_ends = (self.weights * self.batch_counts).cumsum()
        total = self.batch_counts.sum()
        points = np.arange(total) + np.random.default_rng([self.seed, ROUNDING, epoch]).random()
        datasets = share_ends[:-1].searchsorted(points * share_ends[-1] / total)
        return random.permutation(datasets)[:steps]


class JointPlan:
    """The schedule of `dataset.sampling=joint`, in which every step draws a batch for every task.

    Where several data sets feed one task, they take turns in proportion to their sizes and weights.

    Args:
        tasks: The name of each data set's task.
        sizes: The number of rows in each data set.
        rows_per_step: The number of rows of one task in an update.
        seed: The seed of all shuffles.
        weights: How often each data set is drawn, relative to the others of its task.
    """

    def __init__(
        self,
        tasks: Sequence[str],
        sizes: Sequence[int],
        rows_per_step: int,
        seed: int,
        weights: Sequence[float] | None = None,
    ) -> None:
        task_names = list(dict.fromkeys(tasks))
        self._plans: list[tuple[list[int], StepPlan]] = []  # for each task, its data sets and their schedule
        for number, name in enumerate(task_names):
            datasets = [dataset for dataset, task in enumerate(tasks) if task == name]
            task_sizes = [sizes[dataset] for dataset in datasets]
            task_weights = [weights[dataset] for dataset in datasets] if weights else None
            task_seed = seed * len(task_names) + number  # or tasks of one size would be shuffled alike
            pass_steps = sum(ceil(size / rows_per_step) for size in task_sizes)
            plan = StepPlan(
                task_sizes, rows_per_step, "proportional", task_seed, pass_steps, inf, task_weights
            )
            self._plans.append((datasets, plan))

    def draws_at(self, step: int) -> list[tuple[int, np.ndarray]]:
        """Return, for each task, the index of the data set that a step draws from and those of its rows."""
        draws = []
        for datasets, plan in self._plans:
            position, rows = plan[step]
            draws.append((datasets[position], rows))
        return draws
