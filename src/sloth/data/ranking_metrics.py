"""The metrics of a ranking, such as nDCG and MRR, as trec_eval computes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sloth.data.collection import Collection, Hits
from sloth.data.scores import QUERY_METRICS, Scores

DEPTH = 100  # of a ranking of the whole corpus
HITS_NEEDED = DEPTH + 2  # one may be the query itself, and one shows whether the last is tied


class RankingScores(NamedTuple):
    """The rankings of a collection's queries, with their metrics.

    Attributes:
        collection: The queries, the documents and their grades.
        rankings: For each query, the indices of its documents, the best first.
        values: For each metric, its value for each query.
    """

    collection: Collection
    rankings: list[list[int]]
    values: dict[str, np.ndarray]

    def scores(self, metric: str) -> Scores:
        """Average each metric over the queries, and name `metric` as the main one."""
        scores: Scores = {"metric": metric}
        scores |= {name: float(values.mean()) for name, values in self.values.items()}
        scores["rows"] = len(self.rankings)
        if not self.collection.is_closed:
            scores["documents"] = len(self.collection.documents.texts)
        return scores

    def by_query(self, metric: str) -> dict[str, float]:
        """Return one metric's value for each query, by the query's id."""
        return dict(zip(self.collection.queries.ids, self.values[metric].tolist(), strict=True))


def score_rankings(collection: Collection, hits: Sequence[Hits]) -> RankingScores:
    """Rank each query's hits, and compute the ranking's metrics.

    Of documents that tie, the less relevant counts as first, so a model gains nothing from ties.

    Args:
        collection: The queries, the documents and their grades.
        hits: For each query, its scored documents: its own candidates, or the best `HITS_NEEDED` of all.

    Returns:
        The rankings, and each of `QUERY_METRICS` for each query.
    """
    import ir_measures  # slow to import, and only rankings need it

    metric_names = {
        ir_measures.nDCG @ 10: "ndcg@10",
        ir_measures.RR: "mrr",
        ir_measures.RR @ 10: "mrr@10",
        ir_measures.AP: "map",
        ir_measures.R @ 1: "recall@1",
        ir_measures.R @ 10: "recall@10",
        ir_measures.R @ 100: "recall@100",
    }
    rankings = [_rank(collection, query, query_hits) for query, query_hits in enumerate(hits)]
    values = {name: np.zeros(len(rankings)) for name in QUERY_METRICS}
    for result in ir_measures.iter_calc(list(metric_names), _qrels(collection), _run(collection, rankings)):
        values[metric_names[result.measure]][int(result.query_id)] = result.value
    return RankingScores(collection, rankings, values)


def _rank(collection: Collection, query: int, hits: Hits) -> list[int]:
    documents, scores = hits
    grades = np.array([collection.grades[query].get(document, 0) for document in documents.tolist()])
    order = np.lexsort((documents, grades, -scores))
    if not collection.is_closed:
        for copy in collection.copies_of(query, documents.tolist()):
            order = order[documents[order] != copy]
        if len(order) > DEPTH:  # which documents of a tie made the cut is an accident, so none of them counts
            order = order[scores[order] > scores[order[DEPTH]]]
    return documents[order].tolist()


def _qrels(collection: Collection) -> dict[str, dict[str, int]]:
    """Give the grades in trec_eval's form, including those of documents that the corpus lacks."""
    qrels = {}
    for query, grades in enumerate(collection.grades):
        qrels[str(query)] = {str(document): max(grade, 0) for document, grade in grades.items()}
    for query, lost in enumerate(collection.lost):
        qrels[str(query)] |= {f"lost {number}": max(grade, 0) for number, grade in enumerate(lost)}
    return qrels


def _run(collection: Collection, rankings: list[list[int]]) -> dict[str, dict[str, float]]:
    """Give the rankings in trec_eval's form. They have no ties, which it would break by document id."""
    run = {}
    for query, (ranking, grades) in enumerate(zip(rankings, collection.grades, strict=True)):
        # No metric looks past the last judged document.
        depth = max((rank for rank, document in enumerate(ranking, start=1) if document in grades), default=0)
        if depth > 0:
            run[str(query)] = {str(document): -float(rank) for rank, document in enumerate(ranking[:depth])}
    return run
