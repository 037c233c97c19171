"""Fitting the linear model on word and character n-grams."""

from collections.abc import Sequence

import numpy as np

from sloth.models.tasks import Task
from sloth.runtime.baselines import Arrays, Ngrams
from sloth.runtime.baselines.hashing import NgramCounts
from sloth.runtime.baselines.ngrams import MAX_CHARACTERS, count_row_ngrams
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.tokenizer import characters_in
from sloth.training.baselines.learner import Learner, fit_linear

# Limits for each kind of n-gram. The commonest ones are kept.
MAX_NGRAMS = 100_000
MAX_WEIGHTS = 2_000_000

MAX_FITTED_CHARACTERS = 10_000_000  # of a larger training set, evenly spaced rows are taken
FEW_TEXTS = 100  # among more texts than this, an n-gram must occur in two of them
C = 4.0  # the inverse strength of the L2 penalty


class NgramLearner(Learner):
    """Chooses the n-grams to keep, and fits a linear model on their TF-IDF."""

    def fit(
        self, task: Task, rows: Sequence[Texts], labels: Sequence[Label], weights: np.ndarray | None = None
    ) -> Ngrams:
        from scipy import sparse

        characters = sum(min(characters_in(row), MAX_CHARACTERS) for row in rows)
        stride = characters // MAX_FITTED_CHARACTERS + 1
        rows = rows[::stride]
        labels = labels[::stride]
        if weights is not None:
            weights = weights[::stride]

        counts = count_row_ngrams(task.spec, rows)
        text_count = sum(map(len, rows))
        limit = min(MAX_WEIGHTS // task.size, MAX_NGRAMS)
        arrays = Arrays()
        for kind, kind_counts in counts.items():
            arrays[kind], arrays[f"{kind}_idf"] = _commonest_ngrams(kind_counts, text_count, limit)
        ngrams = Ngrams(task.spec, arrays)

        values, columns, row_offsets, width = ngrams.features(counts, len(rows))
        features = sparse.csr_matrix((values, columns, row_offsets), shape=(len(rows), width))
        weight, bias = fit_linear(task, features, labels, C, weights)
        ngrams.arrays |= {"weight": np.ascontiguousarray(weight.T), "bias": bias}
        return ngrams


def _commonest_ngrams(counts: NgramCounts, text_count: int, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted buckets that are in the most texts, and their inverse document frequencies."""
    buckets, document_frequencies = np.unique(counts.buckets, return_counts=True)
    commonest = np.argsort(-document_frequencies, kind="stable")[:limit]
    if text_count > FEW_TEXTS:
        commonest = commonest[document_frequencies[commonest] >= 2]
    kept = np.sort(commonest)
    idf = np.log((1 + text_count) / (1 + document_frequencies[kept])) + 1
    return buckets[kept], idf.astype(np.float32)
