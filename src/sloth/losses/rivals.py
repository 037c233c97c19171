"""Which of a batch's documents each of its queries must not prefer: never a known positive, or a copy."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

Key = Hashable  # equal for texts that are the same
NOT_POSITIVE = -1


class Graded(NamedTuple):
    query: Key
    document: Key
    is_positive: bool


class Positives:
    """What is known to match each text. Not by chains: queries that share one answer need not share all."""

    def __init__(self, rows: Iterable[Graded]) -> None:
        self._matches: defaultdict[Key, set[Key]] = defaultdict(set)
        for query, document, _ in (row for row in rows if row.is_positive):
            self._matches[query].add(document)
            self._matches[document].add(query)

    def negatives(self, queries: Sequence[Key], documents: Sequence[Key]) -> np.ndarray:
        """[queries, documents]. Of a document that recurs, only the first counts."""
        columns = {key: column for column, key in reversed(list(enumerate(documents)))}
        is_negative = np.zeros((len(queries), len(documents)), dtype=bool)
        is_negative[:, list(columns.values())] = True
        for row, query in enumerate(queries):
            known = columns.keys() & self._matches.get(query, set()) | columns.keys() & {query}
            is_negative[row, [columns[key] for key in known]] = False
        return is_negative


def duplicate_groups(pairs: Sequence[Sequence[Key]], positives: list[int]) -> np.ndarray:
    """A number for each positive pair, the same for pairs that a chain of known duplicates connects."""
    nodes: dict[Key, int] = {}
    ends = [nodes.setdefault(text, len(nodes)) for row in positives for text in pairs[row]]
    first, second = np.array(ends, dtype=np.int64).reshape(-1, 2).T
    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(nodes), len(nodes)))
    groups = np.full(len(pairs), NOT_POSITIVE)
    groups[positives] = connected_components(links, directed=False)[1][first]
    return groups
