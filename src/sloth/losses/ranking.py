"""The task loss of a ranking: each query must prefer its document to its negatives and the batch's others."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional as F

from sloth.data.collection import grades_of
from sloth.data.examples import Dataset, Examples, plain
from sloth.data.labels.kinds import kind_named
from sloth.losses.in_batch import CROSS_ENCODER_NEGATIVES, on_device_of, sample_negatives, softmax_loss
from sloth.losses.term import Step

TextKey = Hashable  # equal for texts that are the same
Gather = Callable[[Tensor], Tensor]  # stacks a tensor from every process, with its gradient


class Judgement(NamedTuple):
    """One row of a ranking: a query, a document, and whether the document answers the query."""

    query: TextKey
    document: TextKey
    is_positive: bool


class Positives:
    """The texts that are known to match each text, which must never serve as its negatives.

    Matches are not chained: queries that share one answer need not share all.

    Args:
        rows: The judgements to learn the matches from.
    """

    def __init__(self, rows: Iterable[Judgement]) -> None:
        self._matches: defaultdict[TextKey, set[TextKey]] = defaultdict(set)
        for row in rows:
            if row.is_positive:
                self._matches[row.query].add(row.document)
                self._matches[row.document].add(row.query)

    def negatives(self, queries: Sequence[TextKey], documents: Sequence[TextKey]) -> np.ndarray:
        """Mark the documents that can be negatives for each query, counting a repeated document once."""
        columns = _first_indices(documents)
        is_negative = np.zeros((len(queries), len(documents)), dtype=bool)
        is_negative[:, list(columns.values())] = True
        for row, query in enumerate(queries):
            excluded = columns.keys() & self._matches.get(query, set())
            if query in columns:
                excluded.add(query)
            is_negative[row, [columns[key] for key in excluded]] = False
        return is_negative


class RankingLoss:
    """Multiple negatives ranking loss over (query, document) rows, with in-batch and given negatives.

    Args:
        scale: What the scores are multiplied by. None chooses it by the kind of model.
        datasets: The training data, from which each query's known positives are collected.
        gather: With several processes, a function that stacks a tensor from all of them.
    """

    def __init__(self, scale: float | None, datasets: list[Dataset], gather: Gather | None = None) -> None:
        self.scale = scale
        self.gather = gather
        self.rows = {
            dataset.name: _judgements(dataset.train)
            for dataset in datasets
            if kind_named(dataset.task.kind).has_queries
        }
        self.positives = {name: Positives(rows) for name, rows in self.rows.items()}

    def __call__(self, step: Step) -> Tensor:
        """Compute the loss of one batch, in which each positive row is an anchor with its own softmax."""
        rows = self._batch_rows(step)
        anchors = [index for index, row in enumerate(rows) if row.is_positive]
        if step.layout.is_siamese:
            scores, positives = self._siamese_scores(step, rows, anchors)
        else:
            scores = self._cross_encoder_scores(step, rows, anchors)
            positives = anchors
        return softmax_loss(step, scores, anchors, positives, self.scale)

    def _batch_rows(self, step: Step) -> list[Judgement]:
        batch = step.batch
        if batch.split == "train" and batch.dataset in self.rows:
            return [self.rows[batch.dataset][example] for example in batch.examples]

        # With a user's own loader, only the batch can show which texts are the same.
        assert batch.targets is not None
        grades: Sequence[Any] = batch.labels or batch.targets.tolist()
        return [
            Judgement(_hash_tokens(query), _hash_tokens(document), grade > 0)
            for (query, document), grade in zip(batch.rows, grades, strict=True)
        ]

    def _negatives(self, step: Step, anchors: list[Judgement], candidates: list[Judgement]) -> np.ndarray:
        if step.batch.split == "train" and step.batch.dataset in self.positives:
            positives = self.positives[step.batch.dataset]
        else:
            positives = Positives(candidates)
        return positives.negatives([row.query for row in anchors], [row.document for row in candidates])

    def _siamese_scores(
        self, step: Step, rows: list[Judgement], anchors: list[int]
    ) -> tuple[Tensor, list[int]]:
        """Score each anchor's query against every document by cosine, and list the positives' columns."""
        vectors = step.encoder.normalized_embeddings(step.batch.task, step.vectors)
        queries = vectors[0::2][on_device_of(vectors, anchors)]  # [anchors, width]
        documents = vectors[1::2]  # [rows, width]
        candidates = rows
        first_column = 0
        if self.gather and step.encoder.training:
            documents, candidates, first_column = _gather_documents(self.gather, documents, rows)

        positives = [first_column + anchor for anchor in anchors]
        is_candidate = self._negatives(step, [rows[anchor] for anchor in anchors], candidates)
        is_candidate[range(len(anchors)), positives] = True
        with torch.autocast(vectors.device.type, enabled=False):
            cosines = queries @ documents.T  # [anchors, documents]
        return cosines.where(on_device_of(cosines, is_candidate), -torch.inf), positives

    def _cross_encoder_scores(self, step: Step, rows: list[Judgement], anchors: list[int]) -> Tensor:
        """Score each anchor's query against its own rows, and against a few other documents of the batch."""
        is_negative = self._negatives(step, [rows[anchor] for anchor in anchors], rows)
        first_row_of_document = _first_indices([row.document for row in rows])
        rows_of_query: defaultdict[TextKey, dict[TextKey, int]] = defaultdict(dict)
        for index, row in enumerate(rows):
            rows_of_query[row.query][row.document] = index

        # The clean pass has scored a query's own negatives already.
        is_scored = np.zeros_like(is_negative)
        for anchor_index, anchor in enumerate(anchors):
            for document, index in rows_of_query[rows[anchor].query].items():
                column = first_row_of_document[document]
                is_scored[anchor_index, index] = is_negative[anchor_index, column]
                is_negative[anchor_index, column] = False

        # Any other negative costs a forward pass, so they only top the query's own ones up.
        is_sampled = sample_negatives(is_negative, CROSS_ENCODER_NEGATIVES - is_scored.sum(1, keepdims=True))
        is_scored[range(len(anchors)), anchors] = True
        scores = step.outputs[:, 0].where(on_device_of(step.outputs, is_scored), -torch.inf)

        anchor_indices, columns = np.nonzero(is_sampled)
        if len(columns):
            query_rows = [anchors[index] for index in anchor_indices]
            sampled_scores = step.encoder.score_pairs(step.batch, step.vectors, query_rows, columns.tolist())
            scores[on_device_of(scores, anchor_indices), on_device_of(scores, columns)] = sampled_scores
        return scores


def _gather_documents(
    gather: Gather, documents: Tensor, rows: list[Judgement]
) -> tuple[Tensor, list[Judgement], int]:
    """Collect the document vectors and rows of all processes, and find where this process's own begin."""
    sizes = gather(on_device_of(documents, [len(rows)])).flatten().tolist()

    def gather_rows(matrix: Tensor) -> Tensor:
        padded = F.pad(matrix, (0, 0, 0, max(sizes) - len(rows)))  # all must send the same shape
        return torch.cat([part[:size] for part, size in zip(gather(padded), sizes, strict=True)])

    all_documents = gather_rows(documents)
    all_rows = gather_rows(on_device_of(documents, np.array(rows))).tolist()
    return all_documents, [Judgement(*row) for row in all_rows], sum(sizes[: distributed.get_rank()])


def _judgements(examples: Examples) -> list[Judgement]:
    """Turn a ranking's rows into judgements, numbering the texts so that copies get the same number."""
    texts = dict.fromkeys(text for row in examples.texts for text in row)
    numbers: dict[str, int] = {}
    keys = {text: numbers.setdefault(plain(text), len(numbers)) for text in texts}
    return [
        Judgement(keys[query], keys[document], grade > 0)
        for (query, document), grade in zip(examples.texts, grades_of(examples), strict=True)
    ]


def _first_indices(keys: Sequence[TextKey]) -> dict[TextKey, int]:
    indices: dict[TextKey, int] = {}
    for index, key in enumerate(keys):
        indices.setdefault(key, index)
    return indices


def _hash_tokens(ids: np.ndarray) -> int:
    """Hash a text's token ids to an integer that fits in a tensor and is the same in every process."""
    return int.from_bytes(hashlib.blake2b(ids.tobytes(), digest_size=7).digest())
