"""Scoring a search or a reranker, and the file that records each query."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from torch import Tensor

from sloth.data.collection import Collection, Hits, groups_of
from sloth.data.examples import Examples
from sloth.data.scores import Scores
from sloth.errors import SlothError
from sloth.search.metrics import WANTED, Judged, judge
from sloth.search.neighbours import top_k
from sloth.search.scorers import Scorer
from sloth.search.searcher import Searcher
from sloth.tables import write_table

WEIGHTS = np.linspace(0, 1, 11)
SMOOTHING = 0.15  # in units of the weight. The exact best on a few dozen queries is mostly luck
FEWEST_QUERIES = 20  # to fit a weight on
SHOWN_CHARS = 1000


def judge_search(collection: Collection, searcher: Searcher) -> Judged:
    return judge(collection, list(searcher.search(collection.queries.texts, WANTED)))


def judge_candidates(collection: Collection, scorer: Scorer) -> Judged:
    """Each query ranks its own."""
    queries, documents = collection.queries.texts, collection.documents.texts
    pairs = [
        (query, documents[at]) for query, own in zip(queries, collection.grades, strict=True) for at in own
    ]
    scores = np.split(scorer.score(pairs), np.cumsum([len(own) for own in collection.grades])[:-1])
    scorer.tell_of_cuts()
    return judge(collection, list(map(Hits, (np.array([*own]) for own in collection.grades), scores)))


def judge_rows(rows: Examples, outputs: Tensor) -> Judged:
    """From `Encoder.for_ranking`."""
    collection = Collection.of(rows)
    if not any(len(own) > 1 for own in collection.grades) and (outputs.ndim == 2 or not collection.grades):
        raise SlothError(
            "To score this ranking, its queries need a relevant document and others, with the label 0."
        )
    row_of = {
        key: row for row, key in enumerate(zip(groups_of(rows), (d for _, d in rows.texts), strict=True))
    }
    documents = collection.documents.texts
    own_rows = [
        [row_of[query, documents[place]] for place in own]
        for query, own in zip(collection.queries.ids, collection.grades, strict=True)
    ]
    if outputs.ndim == 3 and not collection.is_closed:
        any_row = {document: row for (_, document), row in row_of.items()}
        queries = outputs[[own[0] for own in own_rows], 0]
        scores, places = top_k(queries, outputs[[any_row[text] for text in documents], 1], WANTED)
        return judge(collection, list(map(Hits, places.numpy(), scores.numpy())))
    scores = outputs[:, 0] if outputs.ndim == 2 else (outputs[:, 0] * outputs[:, 1]).sum(1)
    found = [
        Hits(np.array([*own]), scores[at].numpy())
        for own, at in zip(collection.grades, own_rows, strict=True)
    ]
    return judge(collection, found)


def fit_bm25_weight(collection: Collection, searcher: Searcher, metric: str) -> float:
    """Of weights that do equally well, the one nearest a half."""
    if len(collection.grades) < FEWEST_QUERIES:
        return 0.5
    blends = list(searcher.blends(collection.queries.texts))
    found = ([blend.hits(weight).best(WANTED) for blend in blends] for weight in WEIGHTS)
    scores = np.array([judge(collection, hits).values[metric].mean() for hits in found])
    nearness = np.exp(-0.5 * ((WEIGHTS[:, None] - WEIGHTS) / SMOOTHING) ** 2)
    smoothed = (nearness @ scores / nearness.sum(1)).round(6)
    return round(float(WEIGHTS[np.lexsort((abs(WEIGHTS - 0.5), -smoothed))[0]]), 1)


def with_intervals(judged: Judged, metric: str, before: Mapping[str, float] | None = None) -> Scores:
    """`before` has the untouched model's main score for each query."""
    from sloth.analysis.intervals import gain_interval, mean_interval

    intervals = {name: ends for name, values in judged.values.items() if (ends := mean_interval(values))}
    scores = judged.scores(metric) | {"intervals": intervals}
    gains = [
        now - before[query] for query, now in judged.by_query(metric).items() if before and query in before
    ]
    if ends := gain_interval(np.array(gains)):
        scores["gain"] = {"mean": float(np.mean(gains)), "interval": ends}
    return scores


def write_queries(path: Path, judged: Judged) -> None:
    """A row for each query: its best document, the one that came first, and its scores."""
    collection, rows = judged.collection, []
    texts = collection.documents.texts
    for query, (own, ranking) in enumerate(zip(collection.grades, judged.rankings, strict=True)):
        rank = next((rank for rank, place in enumerate(ranking, 1) if own.get(place, 0) > 0), None)
        relevant = ranking[rank - 1] if rank else max(own, key=own.__getitem__)
        shown = texts[ranking[0]][:SHOWN_CHARS] if ranking else "", texts[relevant][:SHOWN_CHARS]
        values = (round(float(each[query]), 6) for each in judged.values.values())
        rows.append([collection.queries.ids[query], *shown, collection.queries.texts[query], rank, *values])
    write_table(path, ["id", "prediction", "label", "text1", "rank", *judged.values], rows)
