"""Each query's scores, by trec_eval. Of documents that tie, the less relevant counts as first."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sloth.data.collection import Collection, Hits
from sloth.data.scores import QUERY_METRICS, Scores

DEPTH = 100  # of a ranking of the whole corpus
WANTED = DEPTH + 2  # one may be the query itself, and one shows whether the last is tied


class Judged(NamedTuple):
    collection: Collection
    rankings: list[list[int]]  # for each query, the places of its documents
    values: dict[str, np.ndarray]  # each metric's, for each query

    def scores(self, metric: str) -> Scores:
        means = {name: float(values.mean()) for name, values in self.values.items()}
        size = {} if self.collection.is_closed else {"documents": len(self.collection.documents.texts)}
        return {"metric": metric, **means, "rows": len(self.rankings), **size}

    def by_query(self, metric: str) -> dict[str, float]:
        return dict(zip(self.collection.queries.ids, self.values[metric].tolist(), strict=True))


def judge(collection: Collection, found: Sequence[Hits]) -> Judged:
    import ir_measures

    rankings = [_ranking(collection, query, hits) for query, hits in enumerate(found)]
    # trec_eval would break ties by the documents' ids, so it is given none.
    run = {
        str(query): {str(place): -float(rank) for rank, place in enumerate(ranking)}
        for query, ranking in enumerate(rankings)
        if ranking
    }
    judgements = {
        str(query): {str(place): max(grade, 0) for place, grade in own.items()}
        for query, own in enumerate(collection.grades)
    }
    names = {
        ir_measures.nDCG @ 10: "ndcg@10",
        ir_measures.RR: "mrr",
        ir_measures.RR @ 10: "mrr@10",
        ir_measures.AP: "map",
        ir_measures.R @ 1: "recall@1",
        ir_measures.R @ 10: "recall@10",
        ir_measures.R @ 100: "recall@100",
    }
    values = {name: np.zeros(len(rankings)) for name in QUERY_METRICS}
    for each in ir_measures.iter_calc(list(names), judgements, run):
        values[names[each.measure]][int(each.query_id)] = each.value
    return Judged(collection, rankings, values)


def _ranking(collection: Collection, query: int, hits: Hits) -> list[int]:
    grades = collection.grades[query]
    ranked = sorted(
        (-score, grades.get(place, 0), place)
        for place, score in zip(hits.places.tolist(), hits.scores.tolist(), strict=True)
        if collection.is_closed or not collection.is_the_query(query, place)
    )
    if len(ranked) > DEPTH and not collection.is_closed:  # which of a tie made the cut is down to their order
        ranked = [each for each in ranked if each[0] < ranked[DEPTH][0]]
    return [place for *_, place in ranked]
