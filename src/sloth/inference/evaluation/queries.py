"""Scoring a search or a reranker query by query, and the file that records each."""

from collections.abc import Set
from pathlib import Path

import numpy as np

from sloth.data.collection import Collection, Hits
from sloth.data.examples import Examples
from sloth.data.ranking_metrics import HITS_NEEDED, RankingScores, score_rankings
from sloth.data.scores import Scores
from sloth.data.tables import write_table
from sloth.errors import SlothError, flag
from sloth.inference.loading import LoadedModels
from sloth.inference.search.scorers import Scorer
from sloth.inference.search.searcher import Searcher, SearchOptions
from sloth.models.tasks import make_task
from sloth.models.tasks.ranking import Ranking
from sloth.runtime.calibration import Calibration
from sloth.runtime.task_spec import TaskSpec

WEIGHTS = np.linspace(0, 1, 11)
SMOOTHING = 0.15  # in units of the weight. The exact best on a few dozen queries is mostly luck
FEWEST_QUERIES = 20  # to fit a weight on
SHOWN_CHARS = 1000


class QueryEvaluation:
    def __init__(
        self,
        model: LoadedModels,
        task: str | None,
        spec: TaskSpec,
        collection: Collection,
        method: SearchOptions,
        calibrate: bool,
        untouched: Scores | None,
    ) -> None:
        """`task` is the model's, and `spec` the data's: any model of pairs can be scored as a ranker."""
        self.spec, metric, fitted = spec, make_task(spec).metric, {}
        if not collection.is_closed:
            searcher = model.searcher(collection.documents.texts, task, method)
            self.judged = score_rankings(
                collection, list(searcher.search(collection.queries.texts, HITS_NEEDED))
            )
            if calibrate:
                fitted["bm25_weight"] = _fit_bm25_weight(collection, searcher, metric)
                model.only.spec.calibration[spec.name] = Calibration.model_validate(fitted)
        elif method.flags:
            raise SlothError(
                "Each query of this file has judged candidates of its own, so there is no corpus to search. "
                f"Leave out {flag('hybrid', True)}, {flag('rerank', 'MODEL')} and {flag('index', 'DIR')}."
            )
        else:
            self.judged = _judge_candidates(collection, model.ranker(task))
        before = untouched["by_query"] if untouched else {}
        self.scores: Scores = _with_intervals(self.judged, metric, before) | fitted
        if isinstance(own := model[0].tasks.get(spec.name), Ranking):
            self.scores |= own.added_ranking_scores(self.judged)

    @property
    def examples(self) -> Examples:
        return self.judged.collection.as_examples()

    def write(self, run: Path, split: str = "dev", seen: Set[str] | None = None) -> None:
        """A row for each query: its best document, the one that came first, and its scores."""
        (collection, rankings, values), rows = self.judged, []
        queries, texts = collection.queries, collection.documents.texts
        for query, (own, ranking) in enumerate(zip(collection.grades, rankings, strict=True)):
            rank = next((rank for rank, place in enumerate(ranking, 1) if own.get(place, 0) > 0), None)
            relevant = ranking[rank - 1] if rank else max(own, key=own.__getitem__, default=None)
            shown = (
                "" if place is None else texts[place][:SHOWN_CHARS]
                for place in (next(iter(ranking), None), relevant)
            )
            scores = (round(float(each[query]), 6) for each in values.values())
            rows.append([queries.ids[query], *shown, queries.texts[query], rank, *scores])
        path = run / "predictions" / f"{self.spec.name}-{split}.csv"
        header = ["id", "prediction", "label", "text1", "rank", *values]
        if collection.group_ids:
            header.append("group")
            rows = [[*row, group_id] for row, group_id in zip(rows, collection.group_ids, strict=True)]
        write_table(path, header, rows)


def _judge_candidates(collection: Collection, scorer: Scorer) -> RankingScores:
    """Each query ranks its own."""
    queries, documents = collection.queries.texts, collection.documents.texts
    pairs = [
        (query, documents[at]) for query, own in zip(queries, collection.grades, strict=True) for at in own
    ]
    scores = np.split(scorer.score(pairs), np.cumsum([len(own) for own in collection.grades])[:-1])
    scorer.log_truncation()
    return score_rankings(
        collection, list(map(Hits, (np.array([*own]) for own in collection.grades), scores))
    )


def _fit_bm25_weight(collection: Collection, searcher: Searcher, metric: str) -> float:
    """Of weights that do equally well, the one nearest a half."""
    if len(collection.grades) < FEWEST_QUERIES:
        return 0.5
    blends = list(searcher.hybrid_candidates(collection.queries.texts))
    found = ([blend.hits(weight).best(HITS_NEEDED) for blend in blends] for weight in WEIGHTS)
    scores = np.array([score_rankings(collection, hits).values[metric].mean() for hits in found])
    nearness = np.exp(-0.5 * ((WEIGHTS[:, None] - WEIGHTS) / SMOOTHING) ** 2)
    smoothed = (nearness @ scores / nearness.sum(1)).round(6)
    return round(float(WEIGHTS[np.lexsort((abs(WEIGHTS - 0.5), -smoothed))[0]]), 1)


def _with_intervals(judged: RankingScores, metric: str, before: dict[str, float]) -> Scores:
    """`before` has the untouched model's main score for each query."""
    from sloth.reports.intervals import gain_interval, mean_interval

    group_ids = judged.collection.group_ids
    intervals = {name: mean_interval(values, group_ids) for name, values in judged.values.items()}
    scores = judged.scores(metric) | {"intervals": {name: ends for name, ends in intervals.items() if ends}}

    gains = [now - before[query] for query, now in judged.by_query(metric).items() if query in before]
    if group_ids:
        queries = zip(judged.by_query(metric), group_ids, strict=True)
        group_ids = [group_id for query, group_id in queries if query in before]
    ends = gain_interval(np.array(gains), group_ids)
    if ends:
        scores["gain"] = {"mean": float(np.mean(gains)), "interval": ends}
    return scores
