"""Keeping some train rows out of a fit until they have been scored, and training on them at its end."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np

# These keep the random streams apart, also from those of sampling.py.
USUAL_ORDER = 3
STRETCH_ORDER = 4

ROWS_PER_WITHHELD_ROW = 2  # in the final stretch, at most. The others keep the model from drifting
# A row that is read only once, at a low rate, teaches less than the others. So the stretch may read it twice,
# if that takes at most this share of the steps. More would score a model that has hardly trained.
MOST_PASSES = 2
LONGEST_STRETCH = 0.45


@dataclass
class WithheldRows:
    """Rows of a run's one data set that no step may draw until they are released.

    Attributes:
        rows: Their indices among the train rows.
        stretch: The last steps of the fit, which train on them. It is None until they are released.
        may_repeat: Whether those steps may read them twice.
    """

    rows: Sequence[int]
    stretch: range | None = None
    may_repeat: bool = False

    def steps_needed(self, total_steps: int, train_rows: int, rows_per_step: int) -> int:
        """Return the length of the final stretch: two passes, or else up to the rows' share of the steps.

        Args:
            total_steps: The number of updates in the whole fit.
            train_rows: The number of train rows, the withheld ones included.
            rows_per_step: The number of rows in an update.
        """
        steps_per_pass = ceil(ROWS_PER_WITHHELD_ROW * len(self.rows) / rows_per_step)
        if self.may_repeat and MOST_PASSES * steps_per_pass <= LONGEST_STRETCH * total_steps:
            return MOST_PASSES * steps_per_pass
        own_share = ceil(total_steps * len(self.rows) / train_rows)
        return min(own_share, steps_per_pass)


class WithholdingPlan:
    """The schedule of training batches for a data set with withheld rows.

    Until their release, the steps read one shuffle of the other rows after another. Each pass of the final
    stretch has every withheld row, mixed with as many of the rows that were to come next as it has room for.

    Args:
        withheld: The rows, and whether they are released yet.
        row_of_draw: The row behind each thing that can be drawn. Oversampling lists a row several times.
        rows_per_step: The number of rows in an update.
        seed: The seed of all shuffles.
    """

    def __init__(
        self, withheld: WithheldRows, row_of_draw: Sequence[int], rows_per_step: int, seed: int
    ) -> None:
        self.withheld = withheld
        self.rows_per_step = rows_per_step
        self.seed = seed
        is_withheld = np.isin(row_of_draw, withheld.rows)
        self._withheld_draws = np.flatnonzero(is_withheld)
        self._usual_draws = np.flatnonzero(~is_withheld)

    def draws_at(self, step: int) -> list[tuple[int, np.ndarray]]:
        """Return the index of the data set and a step's draws from it, as `StepPlan.draws_at` does."""
        stretch = self.withheld.stretch
        if not stretch or step not in stretch:
            return [(0, self._usual(step * self.rows_per_step, self.rows_per_step))]

        draw_count = len(stretch) * self.rows_per_step
        passes = draw_count // (ROWS_PER_WITHHELD_ROW * len(self._withheld_draws))
        passes = min(max(passes, 1), MOST_PASSES)
        room = max(draw_count - passes * len(self._withheld_draws), 0)
        others = self._usual(stretch.start * self.rows_per_step, room)

        random = np.random.default_rng([self.seed, STRETCH_ORDER])
        shuffles = []
        for others_in_pass in np.array_split(others, passes):
            shuffles.append(random.permutation(np.concatenate([self._withheld_draws, others_in_pass])))
        order = np.concatenate(shuffles)
        start = (step - stretch.start) * self.rows_per_step
        return [(0, order[start : start + self.rows_per_step])]

    def _usual(self, start: int, count: int) -> np.ndarray:
        """Draw `count` rows that are not withheld, from position `start` in their repeated shuffles."""
        size = len(self._usual_draws)
        first_pass, offset = divmod(start, size)
        shuffles = []
        for data_pass in range(first_pass, (start + count) // size + 1):
            random = np.random.default_rng([self.seed, USUAL_ORDER, data_pass])
            shuffles.append(random.permutation(self._usual_draws))
        return np.concatenate(shuffles)[offset : offset + count]
