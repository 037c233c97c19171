"""Which rows to label next: ones that cover the file, or with a trained model, uncertain and varied ones."""

import warnings
from collections.abc import Sequence
from itertools import compress

import numpy as np

from sloth.data.examples import row_key
from sloth.errors import SlothError
from sloth.inference.loading import LoadedModels
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.vectors import normalized

MOST_ROWS = 20_000  # of a larger file, a random sample of this size is considered
MOST_LABELLED = 2000  # and likewise of the labelled rows
CANDIDATES_FOR_A_ROW = 5  # how many uncertain rows are clustered for each one that is wanted
MOST_WORK_FOR_KMEANS_PLUS_PLUS = 1e7  # clusters times rows. Beyond it, a random start is far quicker


class Suggester:
    """Chooses the rows that are most worth labelling.

    Args:
        models: An embedding model, or a model that was trained on the labels so far.
        task: The task, if the model has several.
        text: The text columns that the user named, if any.
        labels: Class names for an embedding model to choose among.

    Attributes:
        ensemble: The models that answer the task.
        guesses: Whether they can predict a label for a row.
        spec: The columns that a row needs.
    """

    def __init__(
        self,
        models: LoadedModels,
        task: str | None,
        text: Sequence[str] | None,
        labels: Sequence[str] | None = None,
    ) -> None:
        text_count = 1 if isinstance(text, str) else len(text or ())
        self.ensemble = models.ensemble(task, text_count, labels)
        self._embedding_model = self.ensemble.members[0]  # vectors of different models cannot be averaged
        # An embedding model's one task is the cosine of two texts, which is no guess at a label.
        self.guesses = not (self._embedding_model.is_checkpoint and self.ensemble.scale == "cosines")
        self.spec = self.ensemble.spec
        if not self.guesses:
            columns = ("text1", "text2") if text_count == 2 else ("text",)
            self.spec = TaskSpec("text", "regression", columns, "label")

    def choose(self, rows: Sequence[Texts], count: int, labelled: Sequence[Texts]) -> list[int]:
        """Choose rows to label, skipping empty, repeated, labelled and already trained-on ones.

        Args:
            rows: The rows to choose from.
            count: How many to choose.
            labelled: The rows that have their labels already.

        Returns:
            The indices of at most `count` rows.

        Raises:
            SlothError: If `count` is not a whole number above 0.
        """
        if not (isinstance(count, int | np.integer) and count > 0):
            raise SlothError(f"The number of rows to suggest is a whole number above 0, not {count!r}.")
        random = np.random.default_rng(len(labelled))
        was_trained_on = self._embedding_model.trained_on.has(rows, self.spec)

        seen = set(map(row_key, labelled))
        indices = []
        for index in random.permutation(len(rows)).tolist():
            key = row_key(rows[index])
            if any(key) and key not in seen and not was_trained_on[index]:
                seen.add(key)
                indices.append(index)
            if len(indices) >= max(MOST_ROWS, count):
                break
        if len(indices) <= count:
            return sorted(indices)

        pool = [rows[index] for index in indices]
        if self.guesses and self.spec.classes:
            probabilities = self.ensemble.estimate(pool).estimates
            chosen = uncertain(self._vectors(pool), probabilities, count, self.ensemble.label_kind.has_sets)
        else:
            done = [*labelled, *compress(rows, was_trained_on)]
            done = [done[index] for index in random.permutation(len(done))[:MOST_LABELLED]]
            chosen = covering(self._vectors([*pool, *done]), len(pool), count)
        return [indices[index] for index in chosen]

    def _vectors(self, rows: Sequence[Texts]) -> np.ndarray:
        """Return one vector for each row, in which those of a siamese pair stand side by side."""
        model = self._embedding_model
        return normalized(model.vectors(model.layout(self.ensemble.name), rows)).reshape(len(rows), -1)


def covering(vectors: np.ndarray, unlabelled: int, count: int) -> list[int]:
    """Choose the central rows of the largest clusters that hold no labelled row (Hacohen et al., 2022).

    Args:
        vectors: A vector for each unlabelled row, and then for each labelled one.
        unlabelled: The number of unlabelled rows.
        count: How many to choose.

    Returns:
        The indices of `count` unlabelled rows.
    """
    clusters, central_rows = _cluster(vectors, len(vectors) - unlabelled + count)
    sizes = np.bincount(clusters, minlength=len(central_rows))
    is_covered = np.isin(np.arange(len(central_rows)), clusters[unlabelled:])
    ranked = central_rows[np.lexsort((-sizes, is_covered))].tolist()
    chosen = [row for row in ranked if row < unlabelled]
    return _filled_up(chosen, unlabelled, count)


def uncertain(
    vectors: np.ndarray, probabilities: np.ndarray, count: int, has_sets: bool = False
) -> list[int]:
    """Choose varied rows that the model is least sure of, by clustering them (Zhdanov, 2019).

    They are the central rows of clusters among the rows with the smallest margin.

    Args:
        vectors: A vector for each row.
        probabilities: The model's probabilities, [rows, classes].
        count: How many to choose.
        has_sets: Whether a row can have several labels.

    Returns:
        The indices of `count` rows, the least certain first.
    """
    if has_sets:
        margins = 2 * abs(probabilities - 0.5).min(axis=1)
    else:
        second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
        margins = first - second
    candidates = margins.argsort(kind="stable")[: CANDIDATES_FOR_A_ROW * count]
    _, central_rows = _cluster(vectors[candidates], count, weights=1.001 - margins[candidates])
    return candidates[_filled_up(sorted(central_rows), len(candidates), count)].tolist()


def _filled_up(chosen: Sequence[int], row_count: int, count: int) -> list[int]:
    """Return `count` distinct rows, taking others where clusters gave too few."""
    return list(dict.fromkeys([*chosen, *range(row_count)]))[:count]


def _cluster(
    vectors: np.ndarray, count: int, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means, and return each row's cluster and the row that is nearest to each cluster's centre."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import pairwise_distances_argmin

    start = "k-means++" if count * len(vectors) < MOST_WORK_FOR_KMEANS_PLUS_PLUS else "random"
    means = KMeans(count, init=start, n_init=1, max_iter=20, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # that rows coincide
        means.fit(vectors, sample_weight=weights)
    return means.labels_, pairwise_distances_argmin(means.cluster_centers_, vectors)
