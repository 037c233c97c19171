"""Boosted trees on a row's categories and numbers."""

import math
import unicodedata
import zlib
from collections.abc import Container, Sequence
from functools import cached_property

import numpy as np

from ..rows import Texts
from ..schema import Schema, category_key
from .baseline import Baseline

NUMBER = -1  # stands in place of a category's hash, for a feature that is a number
EMPTY = -1  # the key of an empty cell
MAX_DEPTH = 6
ROWS_AT_ONCE = 256
# The fields of scikit-learn's tree nodes that are stored.
NODE_ARRAYS = ("feature_idx", "num_threshold", "missing_go_to_left", "left", "right", "is_leaf", "value")


class Trees(Baseline):
    """Gradient-boosted trees on the task's `table_fields`.

    Its arrays are:

    - `fields` and `categories`: for each feature, the index of its field, and the hash of the category that
      it tests for or `NUMBER`.
    - `encoded_fields`: the fields with many values, if there are any. Each adds a feature for every output,
      after the others.
    - `encoded_keys` and `encodings`: the sorted `encoding_keys` of those fields' values, and [keys, outputs]
      how far above the mean each value's targets were in training.
    - `NODE_ARRAYS`: the nodes of all trees, end to end. A child's index counts from its tree's root.
    - `roots` and `outputs`: each tree's first node, and the output that it adds to.
    - `bias`: [outputs].
    """

    def outputs(self, rows: Sequence[Texts]) -> np.ndarray:
        outputs = np.empty((len(rows), len(self.arrays["bias"])))
        for start in range(0, len(rows), ROWS_AT_ONCE):
            chunk = slice(start, start + ROWS_AT_ONCE)
            outputs[chunk] = self.walk(self.features(rows[chunk]))
        return outputs

    def features(self, rows: Sequence[Texts]) -> np.ndarray:
        """Compute the features that the trees read.

        Args:
            rows: Rows as the task's schema reads them.

        Returns:
            [rows, features]: the `plain_features`, followed by the encodings of the columns with many values.
        """
        features = [self.plain_features(rows)]
        for field in self.arrays.get("encoded_fields", ()):
            features.append(self._encode(self.encoding_keys(rows, field)))
        return np.hstack(features)

    def encoding_keys(self, rows: Sequence[Texts], field: int) -> np.ndarray:
        """Compute a key for each row's value in a field, from the field's index and the value's hash.

        Args:
            rows: Rows as the task's schema reads them.
            field: The index of one of the `table_fields`.

        Returns:
            [rows] keys, with `EMPTY` for an empty cell.
        """
        values = self._schema.values(rows, self.task.table_fields[field])
        keys = {value: int(field) * 2**32 + category_hash(str(value)) for value in set(values)}
        keys[""] = EMPTY
        return np.array([keys[value] for value in values], dtype=np.int64)

    @cached_property
    def _schema(self) -> Schema:
        return self.task.schema

    def _encode(self, keys: np.ndarray) -> np.ndarray:
        """Look up [rows, outputs] encodings. A new value is average, which is 0, and an empty cell is NaN."""
        known_keys = self.arrays["encoded_keys"]
        indices = known_keys.searchsorted(keys)
        is_known = indices < known_keys.searchsorted(keys, "right")
        encodings = np.zeros((len(keys), len(self.arrays["bias"])))
        encodings[is_known] = self.arrays["encodings"][indices[is_known]]
        encodings[keys == EMPTY] = np.nan
        return encodings

    def plain_features(self, rows: Sequence[Texts]) -> np.ndarray:
        """Compute the features that all outputs share.

        Args:
            rows: Rows as the task's schema reads them.

        Returns:
            [rows, features], with each number, and a 0 or 1 for each common category. An empty cell or
            another category gives NaN.
        """
        features = np.full((len(rows), len(self.arrays["fields"])), np.nan)
        for index, name in enumerate(self.task.table_fields):
            is_of_field = self.arrays["fields"] == index
            categories = self.arrays["categories"][is_of_field]
            known_hashes = set(categories.tolist())
            values = self._schema.values(rows, name)
            if NUMBER in known_hashes:
                numbers = [math.nan if value == "" else value for value in values]
                features[:, is_of_field] = np.array(numbers)[:, None]
            else:
                hashes = {value: _known_hash(str(value), known_hashes) for value in set(values)}
                one_hot = np.array([hashes[value] for value in values])[:, None] == categories
                features[:, is_of_field] = np.where(one_hot.any(1, keepdims=True), one_hot, np.nan)
        return features

    def walk(self, features: np.ndarray) -> np.ndarray:
        """Take every row down every tree, a level at a time, and sum the leaves into [rows, outputs]."""
        feature, threshold, missing_goes_left, left, right, is_leaf, value = (
            self.arrays[name] for name in NODE_ARRAYS
        )
        roots = self.arrays["roots"]
        nodes = np.tile(roots, (len(features), 1))  # [rows, trees]
        for _ in range(MAX_DEPTH):
            cells = np.take_along_axis(features, feature[nodes], 1)
            goes_left = np.where(np.isnan(cells), missing_goes_left[nodes], cells <= threshold[nodes])
            children = roots + np.where(goes_left, left[nodes], right[nodes])
            nodes = np.where(is_leaf[nodes], nodes, children)
            if is_leaf[nodes].all():
                break

        outputs = np.tile(self.arrays["bias"], (len(features), 1))
        np.add.at(outputs.T, self.arrays["outputs"], value[nodes].T)
        return outputs


def category_hash(category: str) -> int:
    """Hash a category, so that the trees store none of the user's text."""
    return zlib.crc32(category_key(category).encode())


def _known_hash(category: str, known_hashes: Container[int]) -> int:
    """Hash a category as the trees know it.

    Those of format 3 told spellings apart by everything but case, and may have learnt the code 3 as `3.0`.
    """
    case_folded = unicodedata.normalize("NFC", unicodedata.normalize("NFD", category).casefold())
    for spelling in (case_folded, category_key(category), f"{category}.0"):
        spelling_hash = zlib.crc32(spelling.encode())
        if spelling_hash in known_hashes:
            return spelling_hash
    return category_hash(category)
