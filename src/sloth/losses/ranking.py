"""A ranking's own loss, MNRL: a query must prefer its document to its negatives and to the batch's others."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from sloth.data.batch import to_device
from sloth.data.collection import grades_of
from sloth.data.examples import Dataset, plain
from sloth.data.labels.kinds import kind_named
from sloth.losses.term import Step

Key = Hashable  # equal for texts that are the same
Gather = Callable[[Tensor], Tensor]

# A cross-encoder pays a forward pass for each negative, and its scores are logits already.
CROSS_NEGATIVES = 3
COSINE_SCALE = 20.0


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


class RankingLoss:
    """A known positive of a query, or a copy of one, is never its negative."""

    def __init__(self, scale: float | None, datasets: list[Dataset], gather: Gather | None = None) -> None:
        """`gather` stacks a tensor from every process, with its gradient."""
        self.scale, self.gather = scale, gather
        self.rows: dict[str, list[Graded]] = {}
        for dataset in (each for each in datasets if kind_named(each.task.kind).has_queries):
            numbers: dict[str, int] = {}
            texts = dict.fromkeys(text for row in dataset.train.texts for text in row)
            keys = {text: numbers.setdefault(plain(text), len(numbers)) for text in texts}
            rows = zip(dataset.train.texts, grades_of(dataset.train), strict=True)
            self.rows[dataset.name] = [Graded(keys[a], keys[b], grade > 0) for (a, b), grade in rows]
        self.positives = {name: Positives(rows) for name, rows in self.rows.items()}

    def __call__(self, step: Step) -> Tensor:
        rows = self._rows_of(step)
        anchors = [place for place, row in enumerate(rows) if row.is_positive]
        grid_of = self._by_vectors if step.layout.is_siamese else self._by_pairs
        return preferring(step, *grid_of(step, rows, anchors), self.scale)

    def _rows_of(self, step: Step) -> list[Graded]:
        batch = step.batch
        if batch.split == "train" and batch.dataset in self.rows:
            return [self.rows[batch.dataset][example] for example in batch.examples]
        # A user's own loader: only the batch can show which texts are the same.
        assert batch.targets is not None
        grades: Sequence[Any] = batch.labels or batch.targets.tolist()
        return [
            Graded(_number(query), _number(document), grade > 0)
            for (query, document), grade in zip(batch.rows, grades, strict=True)
        ]

    def _negatives(self, step: Step, queries: list[Graded], rows: list[Graded]) -> np.ndarray:
        known = self.positives.get(step.batch.dataset) if step.batch.split == "train" else None
        return (known or Positives(rows)).negatives(
            [q.query for q in queries], [row.document for row in rows]
        )

    def _by_vectors(self, step: Step, rows: list[Graded], anchors: list[int]) -> tuple[Tensor, list[int]]:
        """Every document is a candidate, those of the other processes too."""
        sides = step.encoder.directions(step.batch.task, step.vectors)
        documents, everyone, start = sides[1::2], rows, 0
        if self.gather and step.encoder.training:
            gather, sizes = self.gather, self.gather(beside(sides, [len(rows)])).flatten().tolist()

            def of_all(own: Tensor) -> Tensor:
                stacked = gather(F.pad(own, (0, 0, 0, max(sizes) - len(rows))))
                return torch.cat([part[:size] for part, size in zip(stacked, sizes, strict=True)])

            documents, start = of_all(documents), sum(sizes[: distributed.get_rank()])
            everyone = list(map(Graded._make, of_all(beside(sides, np.array(rows))).tolist()))
        own = [start + anchor for anchor in anchors]
        counts = self._negatives(step, [rows[anchor] for anchor in anchors], everyone)
        counts[range(len(own)), own] = True
        with torch.autocast(sides.device.type, enabled=False):
            cosines = sides[0::2][beside(sides, anchors)] @ documents.T
        return cosines.where(beside(cosines, counts), -torch.inf), own

    def _by_pairs(self, step: Step, rows: list[Graded], anchors: list[int]) -> tuple[Tensor, list[int]]:
        """A query's own rows have been read. Any other negative costs a pass, so only a few are drawn."""
        is_negative = self._negatives(step, [rows[anchor] for anchor in anchors], rows)
        first = {row.document: place for place, row in reversed(list(enumerate(rows)))}
        places: defaultdict[Key, dict[Key, int]] = defaultdict(dict)
        for place, row in enumerate(rows):
            places[row.query][row.document] = place
        is_read = np.zeros_like(is_negative)
        for line, anchor in enumerate(anchors):
            for document, place in places[rows[anchor].query].items():
                is_read[line, place] = is_negative[line, first[document]]
                is_negative[line, first[document]] = False
        is_drawn = at_most(is_negative, CROSS_NEGATIVES - is_read.sum(1, keepdims=True))
        is_read[range(len(anchors)), anchors] = True
        grid = step.outputs[:, 0].where(beside(step.outputs, is_read), -torch.inf)
        lines, columns = np.nonzero(is_drawn)
        if len(lines):
            grid[beside(grid, lines), beside(grid, columns)] = step.encoder.score_pairs(
                step.batch, step.vectors, [anchors[line] for line in lines], columns.tolist()
            )
        return grid, anchors


def preferring(step: Step, grid: Tensor, own: Sequence[int], scale: float | None) -> Tensor:
    """`grid` is [queries, documents], with minus infinity where a document is no candidate."""
    grid = grid * (scale or (COSINE_SCALE if step.layout.is_siamese else 1.0))
    return F.cross_entropy(grid, beside(grid, own)) if len(own) else grid.sum()


def beside(tensor: Tensor, values: np.ndarray | Sequence[int]) -> Tensor:
    """Indices or a mask, on its device."""
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=np.int64)
    return to_device(torch.from_numpy(np.ascontiguousarray(array)), tensor.device)


def at_most(is_negative: np.ndarray, count: Any) -> np.ndarray:
    """A random `count` of each row's negatives."""
    priority = np.where(is_negative, torch.rand(is_negative.shape).numpy(), np.inf)
    return is_negative & (priority.argsort(axis=1).argsort(axis=1) < count)


def _number(ids: np.ndarray) -> int:
    """The same in every process, and so fit to be sent in a tensor."""
    return int.from_bytes(hashlib.blake2b(ids.tobytes(), digest_size=7).digest())
