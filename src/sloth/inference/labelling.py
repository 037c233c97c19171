"""Which rows to label next: ones that cover the file, or with a trained model, uncertain and varied ones."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.examples import row_key
from sloth.errors import SlothError
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

if TYPE_CHECKING:
    from sloth.inference.model import Model

MOST_ROWS = 20_000  # of a larger file, a random so many are considered
MOST_LABELLED = 2000  # and likewise of the labelled rows
UNCERTAIN = 5  # candidates for each row that is wanted


class Suggester:
    def __init__(
        self,
        model: "Model",
        task: str | None,
        text: Sequence[str] | None,
        labels: Sequence[str] | None = None,
    ) -> None:
        count = 1 if isinstance(text, str) else len(text or ())
        self.ensemble = model.ensemble(task, count, labels)
        self.predictor = self.ensemble.members[0]
        # An embedding model's one task is the cosine of two texts, which is no guess at a label.
        self.guesses = not (self.predictor.saved.is_checkpoint and self.ensemble.scale == "cosines")
        columns = ("text1", "text2") if count == 2 else ("text",)
        self.spec = self.ensemble.spec if self.guesses else TaskSpec("text", "regression", columns, "label")

    def choose(self, rows: Sequence[Texts], count: int, labelled: Sequence[Texts]) -> list[int]:
        """Never an empty row, a copy of a chosen one, or one that is labelled or was trained on."""
        if not (isinstance(count, int | np.integer) and count > 0):
            raise SlothError(f"The number of rows to suggest is a whole number above 0, not {count!r}.")
        random, seen, places = np.random.default_rng(len(labelled)), set(map(row_key, labelled)), []
        is_known = self.predictor.saved.trained_on.has(rows, self.spec)
        for place in random.permutation(len(rows)).tolist():
            if not is_known[place] and any(key := row_key(rows[place])) and key not in seen:
                seen.add(key)
                places.append(place)
            if len(places) >= max(MOST_ROWS, count):
                break
        if len(places) <= count:
            return sorted(places)
        pool = [rows[place] for place in places]
        if self.guesses and self.ensemble.task.has_classes:
            estimates = torch.from_numpy(self.ensemble.estimate(pool).estimates)
            chosen = uncertain(self._vectors(pool), estimates, count, self.ensemble.task.has_sets)
        else:
            done = [*labelled, *(row for row, known in zip(rows, is_known, strict=True) if known)]
            done = [done[place] for place in random.permutation(len(done))[:MOST_LABELLED]]
            chosen = covering(self._vectors([*pool, *done]), len(pool), count)
        return [places[each] for each in chosen]

    def _vectors(self, rows: Sequence[Texts]) -> Tensor:
        layout = self.predictor.encoder.layouts[self.ensemble.name]
        return F.normalize(self.predictor.vectors(layout, rows)).view(len(rows), -1)


def covering(vectors: Tensor, unlabelled: int, count: int) -> list[int]:
    """The middles of the largest clusters that hold only `unlabelled` rows (Hacohen et al., 2022)."""
    clusters, middles = _clustered(vectors, len(vectors) - unlabelled + count)
    sizes = np.bincount(clusters, minlength=len(middles))
    is_covered = np.isin(np.arange(len(middles)), clusters[unlabelled:])
    order = [row for row in middles[np.lexsort((-sizes, is_covered))].tolist() if row < unlabelled]
    return list(dict.fromkeys([*order, *range(unlabelled)]))[:count]


def uncertain(vectors: Tensor, probabilities: Tensor, count: int, has_sets: bool = False) -> list[int]:
    """The middles of clusters among the rows with the least margin (Zhdanov, 2019), the least sure first."""
    if has_sets:
        margins = 2 * (probabilities - 0.5).abs().amin(1)
    else:
        margins = -probabilities.topk(2).values.diff()[:, 0]
    candidates = margins.argsort(stable=True)[: UNCERTAIN * count]
    _, middles = _clustered(vectors[candidates], count, (1.001 - margins[candidates]).numpy())
    return candidates[list(dict.fromkeys([*sorted(middles), *range(len(candidates))]))[:count]].tolist()


def _clustered(
    vectors: Tensor, count: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each row's cluster, and the row that is nearest to the centre of each."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin

    start = "k-means++" if count * len(vectors) < 1e7 else "random"  # which is far quicker
    with warnings.catch_warnings(action="ignore"):  # that rows coincide
        means = KMeans(count, init=start, n_init=1, max_iter=20, random_state=0).fit(
            vectors.numpy(), sample_weight=weights
        )
    return means.labels_, pairwise_distances_argmin(means.cluster_centers_, vectors.numpy())
