"""A competence-based curriculum (Platanios et al., 2019): short rows first, and then more and more of all.

PYTHONPATH=examples sloth train dataset=sst +datamodule._target_=curriculum.ShortFirst
"""

import math

import numpy as np

from sloth.lightning import SlothDataModule


class ShortFirst(SlothDataModule):
    """Draws each batch from the shortest rows, whose share of the data grows as training goes on.

    Args:
        dataset: The run's `dataset` keys.
        start: The share of the rows that the first batch is drawn from.
        until: The share of the fit after which all rows are drawn from.
        **keys: The other arguments of `SlothDataModule`.
    """

    def __init__(self, dataset=None, start: float = 0.1, until: float = 0.5, **keys) -> None:
        super().__init__(dataset, **keys)
        self.start = start
        self.until = until
        self.shortest_first: dict[str, np.ndarray] = {}  # the row indices of each data set

    def choose_rows(self, dataset, rows: np.ndarray, progress: float, random: np.random.Generator):
        if dataset.name not in self.shortest_first:
            lengths = [sum(map(len, texts)) for texts in dataset.train.texts]
            self.shortest_first[dataset.name] = np.argsort(lengths, kind="stable")
        order = self.shortest_first[dataset.name]

        competence = math.sqrt(self.start**2 + (1 - self.start**2) * min(progress / self.until, 1))
        count = max(math.ceil(competence * len(order)), len(rows))
        return random.choice(order[:count], len(rows), replace=len(order) < len(rows))
