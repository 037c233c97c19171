"""A linear model on the TF-IDF of word and character n-grams. They are hashed, so it stores no text."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import numpy as np

from sloth.data.examples import WORD
from sloth.models.tasks import Task
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.tokenizer import characters_in, in_chunks
from sloth.training.baselines.baseline import Arrays, Baseline, fit_linear

# Characters in two lengths, each with a norm of its own: the short ones are the words of Chinese.
KINDS: dict[str, dict[str, Any]] = {
    "words": {"tokenizer": WORD.findall, "token_pattern": None, "ngram_range": (1, 2)},
    "short": {"analyzer": "char_wb", "ngram_range": (1, 2)},
    "long": {"analyzer": "char_wb", "ngram_range": (3, 5)},
}
BUCKETS = 2**22
MOST_WEIGHTS, MOST_NGRAMS = 2_000_000, 100_000  # of each kind: the commonest are kept
MOST_CHARACTERS = 100_000  # that are read of a text
FITTED_CHARACTERS = 10_000_000  # of the training rows. Of more, an even spread is taken
FEW_TEXTS = 100  # among more, an n-gram must be in two of them
C = 4.0
COSINE_SCALE = 3.0  # a pair's cosine says more than any one n-gram, so it is penalised less


class Ngrams(Baseline):
    @classmethod
    def fit(cls, task: Task, rows: Sequence[Texts], labels: Sequence[Label]) -> Self:
        stride = sum(min(characters_in(row), MOST_CHARACTERS) for row in rows) // FITTED_CHARACTERS + 1
        counts, arrays = _counts(task, rows[::stride]), Arrays()
        for kind, own in counts.items():
            buckets, texts = np.unique(own.indices, return_counts=True)
            commonest = np.argsort(-texts, kind="stable")[: min(MOST_WEIGHTS // task.size, MOST_NGRAMS)]
            kept = np.sort(commonest[texts[commonest] > (own.shape[0] > FEW_TEXTS)])
            arrays[kind] = buckets[kept]
            arrays[f"{kind}_idf"] = (np.log((1 + own.shape[0]) / (1 + texts[kept])) + 1).astype(np.float32)
        fitted = cls(task, arrays)
        weight, arrays["bias"] = fit_linear(task, fitted._features(counts), labels[::stride], C)
        arrays["weight"] = np.ascontiguousarray(weight.T)
        return fitted

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        parts = (self._features(_counts(self.task, chunk)) for chunk in in_chunks(rows, characters_in))
        return np.concatenate([part @ self.arrays["weight"] for part in parts]) + self.arrays["bias"]

    def _features(self, counts: dict[str, Any]) -> Any:
        from scipy import sparse

        blocks = []
        for kind, own in counts.items():
            vectors = _tf_idf(own, self.arrays[kind], self.arrays[f"{kind}_idf"])
            if self.task.spec.is_pair:
                u, v = vectors[0::2], vectors[1::2]
                both = u.multiply(v)
                blocks += [abs(u - v), both, sparse.csr_matrix(COSINE_SCALE * both.sum(1))]
            else:
                blocks.append(vectors)
        return sparse.hstack(blocks, format="csr", dtype=np.float32)


def _counts(task: Task, rows: Sequence[Texts]) -> dict[str, Any]:
    """[texts, BUCKETS] for each kind."""
    texts = [text[:MOST_CHARACTERS] for row in rows for text in task.spec.full_texts(row)]
    return {kind: _hasher(kind).transform(texts) for kind in KINDS}


@cache
def _hasher(kind: str) -> Any:
    from sklearn.feature_extraction.text import HashingVectorizer

    return HashingVectorizer(
        **KINDS[kind], n_features=BUCKETS, alternate_sign=False, norm=None, dtype=np.float32
    )


def _tf_idf(counts: Any, buckets: np.ndarray, idf: np.ndarray) -> Any:
    """Of length 1, over the kept buckets. Indexing the columns would be slow for a lone text."""
    from scipy import sparse

    rows = np.repeat(np.arange(counts.shape[0]), np.diff(counts.indptr))
    columns = buckets.searchsorted(counts.indices)
    is_kept = columns != buckets.searchsorted(counts.indices, "right")
    rows, columns = rows[is_kept], columns[is_kept]
    values = (1 + np.log(counts.data[is_kept])) * idf[columns]
    values = values / np.sqrt(np.bincount(rows, values**2))[rows]
    return sparse.csr_matrix((values, (rows, columns)), (counts.shape[0], len(buckets)))
