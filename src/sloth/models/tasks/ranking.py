"""Which documents answer a query. A score means something only beside the query's other scores."""

import random
from collections.abc import Callable, Sequence, Set
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from sloth.data.collection import NEGATIVE, Collection, Hits, grades_of, groups_of
from sloth.data.examples import Examples, plain
from sloth.data.scores import QUERY_METRICS, Scores
from sloth.data.splitting import group_by
from sloth.errors import SlothError, dataset_key
from sloth.models.tasks.late import F, Step, Tensor, torch
from sloth.models.tasks.regression import Regression
from sloth.models.tasks.task import TOP_SCORE
from sloth.runtime.calibration import Calibration
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

MOST_DEV_QUERIES = 2000  # enough for an interval of a point or so
QUERIES_AT_ONCE = 256
DEPTH = 100  # of a ranking of the whole corpus
WANTED = DEPTH + 2  # one may be the query itself, and one shows whether the last is tied


class Ranking(Regression):
    """Its labels are grades. A row of its table may hold several: see datasets/ranking_tables.py."""

    has_queries = True
    default_text_columns = ("query", "document")
    metric_names = QUERY_METRICS
    start_bias = 0.0
    cosine_scale = 1.0

    def __init__(self, spec: TaskSpec) -> None:
        super().__init__(replace(spec, low=0.0, high=TOP_SCORE, activation="identity"))

    def read_label(self, label: Any) -> Label:
        if label is None:
            return 1
        if not (isinstance(label, int | float) and label >= NEGATIVE and label % 1 == 0):
            raise SlothError(
                f"The label {label!r} is no grade: 0 for irrelevant, or a whole number above it."
            )
        return int(label)

    def read_labels(self, labels: Sequence[Any]) -> list[Label]:
        return list(map(self.read_label, labels))

    @classmethod
    def requirements(cls, spec: TaskSpec) -> dict[str, bool]:
        return {"a query and a document as its text_columns": spec.is_pair} | super().requirements(spec)

    def conflict(self, labels: Sequence[Label]) -> bool:
        return len(set(labels)) > 1

    def summary(self) -> str:
        return "ranking (each {} is a query, and each {} a document)".format(*self.spec.text_columns)

    def split(
        self,
        examples: Examples,
        dev_fraction: float,
        seed: int,
        evens_out: bool = True,
        among: Set[int] | None = None,
    ) -> tuple[Examples, Examples]:
        queries = [plain(query) for query, _ in examples.texts]
        answered = sorted({queries[row] for row, grade in enumerate(grades_of(examples)) if grade > 0})
        if len(answered) < 4:
            raise SlothError(
                f"Only {len(answered)} different queries have a relevant document, too few to split into "
                f"train and dev. Add rows, or give a dev file with {dataset_key('dev', 'FILE')}."
            )
        count = min(max(round(dev_fraction * len(answered)), 2), MOST_DEV_QUERIES, len(answered) - 2)
        if among is not None:
            answered = sorted({queries[row] for row in among}.intersection(answered))
            if (count := min(count, len(answered) // 2)) < 2:
                raise SlothError("Too few of the queries can be held out.")
        held = set(random.Random(seed).sample(answered, count))
        train, dev = ([row for row, each in enumerate(queries) if (each in held) == side] for side in (0, 1))
        return examples.take(train), examples.take(dev)

    @staticmethod
    def scored_unit(row: Texts) -> Texts:
        return row[:1]

    def can_score(self, examples: Examples) -> bool:
        return any(grade > 0 for grade in grades_of(examples))

    def draws(self, examples: Examples) -> Sequence[tuple[int, Sequence[int]]]:
        grades, found = grades_of(examples), []
        for rows in group_by(groups_of(examples)):
            negatives = [row for row in rows if grades[row] <= 0]
            found += [(row, negatives) for row in rows if grades[row] > 0]
        return found

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return F.binary_cross_entropy_with_logits(outputs[:, 0], (targets > 0).float())

    def batch_loss(self, step: Step) -> Tensor:
        """A query must prefer its document to its negatives and the batch's."""
        return step.ranking_loss(step) if step.ranking_loss else super().batch_loss(step)

    def distillation_loss(self, outputs: Tensor, estimates: Tensor, temperature: float) -> Tensor:
        """One minus the correlation, since a reranker's logits and a cosine share no scale."""
        ours, theirs = (each[:, 0] - each.mean() for each in (outputs, estimates))
        return 1 - torch.cosine_similarity(ours, theirs, dim=0)

    def score(self, rows: Examples, outputs: Tensor, calibration: Calibration | None) -> Scores:
        """`outputs` are from `Encoder.for_ranking`: each row's score, or the directions of its two texts."""
        collection, are_scores = Collection.of(rows), outputs.ndim == 2
        if not collection.grades or (are_scores and all(len(own) < 2 for own in collection.grades)):
            raise SlothError(
                "To score this ranking, its queries need a relevant document and others, with the label 0."
            )
        judged = judge(collection, _hits(collection, rows, outputs))
        return judged.scores(self.metric) | self.added_to(judged) | {"by_query": judged.by_query(self.metric)}

    def added_to(self, judged: "Judged") -> Scores:
        """torchmetrics' retrieval metrics. A relevant document that was not found comes last."""
        if not self.added:
            return {}
        cells = [
            (query, rank, grades.get(place, 0) > 0)
            for query, grades in enumerate(judged.collection.grades)
            for rank, place in enumerate(dict.fromkeys([*judged.rankings[query], *grades]), 1)
        ]
        queries, ranks, truth = torch.tensor(cells).unbind(1)
        return self.added_scores(1 / ranks.double(), truth, indexes=queries)

    def describe(self, quote: Callable[[object], str], calibration: Calibration | None) -> str:
        return "a score that is higher the better the second text answers the first"


def _hits(collection: Collection, rows: Examples, outputs: Tensor) -> list[Hits]:
    documents, keys = collection.documents.texts, zip(groups_of(rows), rows.texts, strict=True)
    row_of = {(query, document): row for row, (query, (_, document)) in enumerate(keys)}
    own_rows = [
        [row_of[query, documents[place]] for place in own]
        for query, own in zip(collection.queries.ids, collection.grades, strict=True)
    ]
    if outputs.ndim == 2 or collection.is_closed:
        scores = outputs[:, 0] if outputs.ndim == 2 else (outputs[:, 0] * outputs[:, 1]).sum(1)
        candidates = zip(collection.grades, own_rows, strict=True)
        return [Hits(np.array([*own]), scores[at].numpy()) for own, at in candidates]
    any_row = {document: row for (_, document), row in row_of.items()}
    vectors, found = outputs[[any_row[text] for text in documents], 1], list[Hits]()
    for queries in outputs[[own[0] for own in own_rows], 0].split(QUERIES_AT_ONCE):
        scores, places = (queries @ vectors.T).topk(min(WANTED, len(vectors)))
        found += map(Hits, places.numpy(), scores.numpy())
    return found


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
    """Each query's scores, by trec_eval. Of documents that tie, the less relevant counts as first."""
    import ir_measures

    rankings = [_ranking(collection, query, hits) for query, hits in enumerate(found)]
    # trec_eval would break ties by the documents' ids, so it is given none.
    run = {}
    for query, (ranking, grades) in enumerate(zip(rankings, collection.grades, strict=True)):
        # No metric looks past the last judged document.
        if depth := max((rank for rank, place in enumerate(ranking, 1) if place in grades), default=0):
            run[str(query)] = {str(place): -float(rank) for rank, place in enumerate(ranking[:depth])}
    judgements = {
        str(query): {str(place): max(grade, 0) for place, grade in own.items()}
        for query, own in enumerate(collection.grades)
    }
    for query, lost in enumerate(collection.lost):
        judgements[str(query)] |= {f"lost {number}": max(grade, 0) for number, grade in enumerate(lost)}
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
    grades, (places, scores) = collection.grades[query], hits
    order = np.lexsort((places, np.array([grades.get(place, 0) for place in places.tolist()]), -scores))
    if not collection.is_closed:
        for place in collection.copies_of(query, places.tolist()):
            order = order[places[order] != place]
        if len(order) > DEPTH:  # which of a tie made the cut is down to their order
            order = order[scores[order] > scores[order[DEPTH]]]
    return places[order].tolist()
