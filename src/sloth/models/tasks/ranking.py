"""Learning which documents answer a query."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.data.collection import Collection, Hits, grades_of, query_ids_of
from sloth.data.examples import Examples
from sloth.data.ranking_metrics import HITS_NEEDED, RankingScores, score_rankings
from sloth.data.scores import Scores
from sloth.data.splits.grouping import group_by
from sloth.errors import SlothError
from sloth.models.tasks.regression import Regression
from sloth.models.tasks.task import Draw, TrainingStep

QUERIES_AT_ONCE = 256


class Ranking(Regression):
    """The task of scoring (query, document) pairs, so that a query's relevant documents come first.

    In training, a query must prefer its document to its negatives and to the rest of the batch.
    """

    start_bias = 0.0
    cosine_scale = 1.0

    def draws(self, examples: Examples) -> list[Draw]:
        grades = grades_of(examples)
        draws: list[Draw] = []
        for rows in group_by(query_ids_of(examples)):
            negatives = [row for row in rows if grades[row] <= 0]
            draws += [(row, negatives) for row in rows if grades[row] > 0]
        return draws

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs[:, 0], (targets > 0).float())

    def batch_loss(self, step: TrainingStep) -> Tensor:
        if step.ranking_loss is None:
            return super().batch_loss(step)
        return step.ranking_loss(step)

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        """Compute one minus the correlation between the student's scores and the teacher's.

        A reranker's logits and a cosine share no scale, so their differences would mean nothing.
        """
        student = outputs[:, 0] - outputs.mean()
        teacher = estimates[:, 0] - estimates.mean()
        return 1 - torch.cosine_similarity(student, teacher, dim=0)

    def score_queries(self, rows: Examples, outputs: Tensor) -> Scores:
        """Score a split during training, by ranking the documents for each of its queries.

        Args:
            rows: The split's graded pairs.
            outputs: A cross-encoder's scores, [rows, 1], or a siamese model's normalized embeddings of the
                query and the document, [rows, 2, width].

        Returns:
            The mean of each metric over the queries, and in `by_query` the main metric of each.

        Raises:
            SlothError: If there is nothing to rank.
        """
        collection = Collection.of(rows)
        has_rivals = any(len(grades) > 1 for grades in collection.grades)
        if not collection.grades or (_are_scores(outputs) and not has_rivals):
            raise SlothError(
                "To score this ranking, its queries need a relevant document and others, with the label 0."
            )
        ranked = score_rankings(collection, _hits(collection, rows, outputs))
        scores = ranked.scores(self.metric) | self.added_ranking_scores(ranked)
        scores["by_query"] = ranked.by_query(self.metric)
        return scores

    def added_ranking_scores(self, ranked: RankingScores) -> Scores:
        """Compute the user's retrieval metrics on rankings. A judged document that was missed comes last."""
        if not self.added:
            return {}
        entries = []
        for query, grades in enumerate(ranked.collection.grades):
            documents = dict.fromkeys([*ranked.rankings[query], *grades])
            for rank, document in enumerate(documents, start=1):
                entries.append((query, rank, grades.get(document, 0) > 0))
        queries, ranks, is_relevant = torch.tensor(entries).unbind(1)
        return self.added_scores(1 / ranks.double(), is_relevant, indexes=queries)


def _are_scores(outputs: Tensor) -> bool:
    """Return whether the outputs are a score for each pair, rather than its two embeddings."""
    return outputs.ndim == 2


def _hits(collection: Collection, rows: Examples, outputs: Tensor) -> list[Hits]:
    """Score each query's own candidates, or search all documents if the rows and the model allow that."""
    documents = collection.documents.texts
    row_of_pair = {}
    for row, (query, (_, document)) in enumerate(zip(query_ids_of(rows), rows.texts, strict=True)):
        row_of_pair[query, document] = row
    rows_by_query = [
        [row_of_pair[query, documents[index]] for index in grades]
        for query, grades in zip(collection.queries.ids, collection.grades, strict=True)
    ]

    if not _are_scores(outputs) and not collection.is_closed:
        row_of_document = {document: row for (_, document), row in row_of_pair.items()}
        query_vectors = outputs[[query_rows[0] for query_rows in rows_by_query], 0]
        document_vectors = outputs[[row_of_document[document] for document in documents], 1]
        return _nearest_documents(query_vectors, document_vectors)

    scores = outputs[:, 0]
    if not _are_scores(outputs):
        scores = (outputs[:, 0] * outputs[:, 1]).sum(1)
    return [
        Hits(np.array(list(grades)), scores[query_rows].numpy())
        for grades, query_rows in zip(collection.grades, rows_by_query, strict=True)
    ]


def _nearest_documents(query_vectors: Tensor, document_vectors: Tensor) -> list[Hits]:
    hits: list[Hits] = []
    for block in query_vectors.split(QUERIES_AT_ONCE):
        scores, indices = (block @ document_vectors.T).topk(min(HITS_NEEDED, len(document_vectors)))
        hits += map(Hits, indices.numpy(), scores.numpy())
    return hits
