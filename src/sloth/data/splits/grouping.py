"""Which rows must stay on the same side of a split."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from sloth.data.examples import Examples, plain
from sloth.data.splits.near_duplicates import cluster_near_duplicates, connected_components
from sloth.runtime.rows import Texts

Groups = list[list[int]]  # sets of rows, by their indices
Keys = Sequence[
    Hashable | None
]  # one for each row. Rows with the same key are linked, and None links nothing


def group_by(keys: Iterable[Hashable]) -> Groups:
    """Return the indices that share each key, in the order in which the keys first appear."""
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return list(groups.values())


def near_duplicate_keys(rows: Sequence[Texts], strata: Sequence[Hashable] | None = None) -> Keys:
    """Return a key for each row that is equal for near-duplicates, and None for a row without text.

    Args:
        rows: Single texts, or pairs. Pairs are near-duplicates if both their texts are, in either order.
        strata: For each row, its class or band of scores.
    """
    if not rows:
        return []
    width = len(rows[0])
    text_strata = None
    if strata is not None:
        text_strata = [stratum for stratum in strata for _ in range(width)]
    clusters = cluster_near_duplicates([text for row in rows for text in row], text_strata)
    keys = np.sort(clusters.reshape(len(rows), width), axis=1).tolist()
    return [tuple(key) if any(row) else None for key, row in zip(keys, rows, strict=True)]


class RowLinks:
    """Finds the rows that a split must not separate: duplicates, and those that share a text or a group.

    Args:
        examples: The rows. Those of a ranking are compared by their queries, as queries may share documents.
        strata: For each row, its class or band of scores.
        finds_near_duplicates: False to link exact copies only.
    """

    def __init__(
        self, examples: Examples, strata: Sequence[Hashable] | None = None, finds_near_duplicates: bool = True
    ) -> None:
        self.examples = examples
        self.strata = strata
        self.finds_near_duplicates = finds_near_duplicates

    def groupings(self, keeps_groups: bool = True) -> Iterator[Groups]:
        """Yield ways to group the rows that must stay in one split, from the strictest to the loosest.

        Rows that share a text come first, then near-duplicates, then exact copies, and then each row alone.

        Args:
            keeps_groups: Whether the rows of one group stay together in all of them.
        """
        always: list[Keys] = []
        if keeps_groups and self.examples.group_ids:
            always.append(self.examples.group_ids)
        if self.examples.queries:
            always.append(self._plain_rows)

        near = [self.near_duplicates] if self.finds_near_duplicates else []
        yield self._linked_by([*always, *near], shares_texts=True)
        if near and len(self._plain_rows[0]) > 1:
            yield self._linked_by([*always, *near])
        copies: Keys = self._plain_rows
        if self.finds_near_duplicates:
            copies = [row if any(row) else None for row in self._plain_rows]
        yield self._linked_by([*always, copies])
        yield self._linked_by(always)

    @cached_property
    def near_duplicates(self) -> Keys:
        """A key for each row that is equal for near-duplicates."""
        if not self.examples.queries:
            return near_duplicate_keys(self.examples.texts, self.strata)
        # A query counts once, however many candidates it has.
        queries = list(dict.fromkeys(row[:1] for row in self.examples.texts))
        key_of = dict(zip(queries, near_duplicate_keys(queries), strict=True))
        return [key_of[row[:1]] for row in self.examples.texts]

    @cached_property
    def _plain_rows(self) -> list[Texts]:
        if self.examples.queries:
            return [(plain(row[0]),) for row in self.examples.texts]
        return [tuple(sorted(map(plain, row))) for row in self.examples.texts]

    def _linked_by(self, key_columns: Sequence[Keys], shares_texts: bool = False) -> Groups:
        """Join rows by any chain of equal keys, and if asked, of shared texts."""
        linked_rows: list[int] = []  # each row, followed by the first one that it is linked to
        for keys in key_columns:
            _add_links(enumerate(keys), linked_rows)
        if shares_texts:
            texts = ((row, text or None) for row, own in enumerate(self._plain_rows) for text in own)
            _add_links(texts, linked_rows)
        links = np.array(linked_rows, dtype=int).reshape(-1, 2)
        return group_by(connected_components(links, len(self.examples)).tolist())


def _add_links(keyed_rows: Iterable[tuple[int, Hashable | None]], linked_rows: list[int]) -> None:
    first_row: dict[Hashable, int] = {}
    for row, key in keyed_rows:
        if key is None:
            continue
        first = first_row.setdefault(key, row)
        if first != row:
            linked_rows += (row, first)
