"""Boosted trees on the similarities of a pair of records."""

import zlib
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from ..record_similarity import compare_records
from ..rows import Texts
from .trees import Trees


class SimilarityTrees(Trees):
    """Gradient-boosted trees on how alike two records are in each of their columns.

    Beside the nodes and the bias of `Trees`, its arrays are:

    - `words` and `idf`: the hashes of the words that several training records have, and their inverse
      document frequencies.
    - `rare_idf`: [1] the inverse document frequency of any other word.
    - `is_symmetric`: [1] whether the features ignore which record comes first.
    """

    def features(self, rows: Sequence[Texts]) -> np.ndarray:
        """Compute the features that the trees read.

        Args:
            rows: Rows as the task's schema reads them.

        Returns:
            [rows, features], which `compare_records` describes.
        """
        features = []
        for row in rows:
            left, right = self.task.records(row)
            features.append(compare_records(left, right, self._word_weight, self.arrays["is_symmetric"][0]))
        return np.array(features)

    def _word_weight(self, word: str) -> float:
        return self._idf_by_hash.get(word_hash(word), self._rare_idf)

    @cached_property
    def _idf_by_hash(self) -> dict[int, float]:
        return dict(zip(self.arrays["words"].tolist(), self.arrays["idf"].tolist(), strict=True))

    @cached_property
    def _rare_idf(self) -> float:
        return float(self.arrays["rare_idf"][0])


def word_hash(word: str) -> int:
    """Hash a word, so that the trees store none of the user's text."""
    return zlib.crc32(word.encode())
