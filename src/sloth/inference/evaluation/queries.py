"""Scoring a search or a reranker query by query, and the file that records each query's result."""

from collections.abc import Mapping, Set
from dataclasses import replace
from pathlib import Path

import numpy as np

from sloth.console import log
from sloth.data.collection import Collection, Hits
from sloth.data.examples import Examples
from sloth.data.labels.kinds import make_label_kind
from sloth.data.ranking_metrics import HITS_NEEDED, RankingScores, score_rankings
from sloth.data.scores import Scores
from sloth.data.tables import write_table
from sloth.errors import SlothError, flag
from sloth.inference.evaluation.rows import predictions_path
from sloth.inference.loading import LoadedModels
from sloth.inference.search.scorers import Scorer
from sloth.inference.search.searcher import PLAIN_SEARCH, Searcher, SearchOptions
from sloth.models.tasks.ranking import Ranking
from sloth.reports.intervals import gain_interval, mean_interval
from sloth.runtime.task_spec import TaskSpec

MAX_WRITTEN_CHARACTERS = 1000  # of a document


class QueryEvaluation:
    """A model's ranking for each query of a collection, and their scores.

    Any model of pairs can be scored as a ranker, whatever it was trained as.

    Args:
        model: The model or ensemble.
        task: The model's task that scores a pair, if it has several.
        spec: The ranking task as the data poses it.
        collection: The queries, documents and judgements.
        method: How to search. The search is always exact.

    Attributes:
        searcher: What searched the corpus, or None where each query ranks its own candidates.
        ranked: Each query's ranking and metrics.
        scores: The mean of each metric with its interval, as metrics.json stores them.

    Raises:
        SlothError: If the model cannot score a pair, or `method` needs a corpus and there is none.
    """

    def __init__(
        self,
        model: LoadedModels,
        task: str | None,
        spec: TaskSpec,
        collection: Collection,
        method: SearchOptions = PLAIN_SEARCH,
    ) -> None:
        self.spec = spec
        self.metric = make_label_kind(spec).metric
        self.searcher: Searcher | None = None
        if not collection.is_closed:
            documents = collection.documents.texts
            queries = collection.queries.texts
            log.info(f"Searching {len(documents):,} documents for {len(queries):,} queries.")
            self.searcher = model.searcher(documents, task, replace(method, exact=True))
            self.ranked = score_rankings(collection, list(self.searcher.search(queries, HITS_NEEDED)))
        elif method.flags:
            raise SlothError(
                "Each query of this file has judged candidates of its own, so there is no corpus to search. "
                f"Leave out {flag('hybrid', True)}, {flag('rerank', 'MODEL')} and {flag('index', 'DIR')}."
            )
        else:
            self.ranked = _rank_candidates(collection, model.ranker(task))

        self.scores: Scores = self.ranked.scores(self.metric) | {"intervals": self._intervals()}
        trained_task = model[0].tasks.get(task or spec.name)
        if isinstance(trained_task, Ranking):
            self.scores |= trained_task.added_ranking_scores(self.ranked)

    @property
    def examples(self) -> Examples:
        """The collection as rows, one for each judgement."""
        return self.ranked.collection.as_examples()

    def _intervals(self) -> dict[str, list[float]]:
        intervals = {}
        for name, values in self.ranked.values.items():
            interval = mean_interval(values, self.ranked.collection.group_ids)
            if interval:
                intervals[name] = interval
        return intervals

    def gain_over(self, before: Mapping[str, float]) -> Scores | None:
        """Compare the main metric with another model's, query by query.

        Args:
            before: The other model's value for each query, by the query's id.

        Returns:
            The `mean` gain with its 95% `interval`, or None if the two share too few queries.
        """
        now = self.ranked.by_query(self.metric)
        gains = np.array([value - before[query] for query, value in now.items() if query in before])
        group_ids = self.ranked.collection.group_ids
        if group_ids:
            group_ids = [group_id for query, group_id in zip(now, group_ids, strict=True) if query in before]
        interval = gain_interval(gains, group_ids)
        if not interval:
            return None
        return {"mean": float(gains.mean()), "interval": interval}

    def write(self, run: Path, split: str = "dev", train_texts: Set[str] | None = None) -> None:
        """Write each query's result to a run's `predictions/TASK-SPLIT.csv`.

        Args:
            run: The run's folder.
            split: The name of the split.
            train_texts: Not used. It lets a caller treat this class as it does `RowEvaluation`.
        """
        self.write_answers(predictions_path(run, self.spec.name, split))

    def write_answers(self, path: Path) -> None:
        """Write a row for each query: the document that came first, its best relevant one, and its scores."""
        collection, rankings, values = self.ranked
        header = ["id", "prediction", "label", "text1", "rank", *values]
        if collection.group_ids:
            header.append("group")

        def text_of(document: int | None) -> str:
            if document is None:
                return ""
            return collection.documents.texts[document][:MAX_WRITTEN_CHARACTERS]

        rows = []
        for query, (grades, ranking) in enumerate(zip(collection.grades, rankings, strict=True)):
            rank = _rank_of_first_relevant(ranking, grades)
            relevant = max(grades, key=grades.__getitem__, default=None)
            if rank:
                relevant = ranking[rank - 1]
            first = next(iter(ranking), None)
            queries = collection.queries
            row = [queries.ids[query], text_of(first), text_of(relevant), queries.texts[query], rank]
            row += [round(float(by_query[query]), 6) for by_query in values.values()]
            if collection.group_ids:
                row.append(collection.group_ids[query])
            rows.append(row)
        write_table(path, header, rows)


def _rank_of_first_relevant(ranking: list[int], grades: Mapping[int, int]) -> int | None:
    for rank, document in enumerate(ranking, start=1):
        if grades.get(document, 0) > 0:
            return rank
    return None


def _rank_candidates(collection: Collection, scorer: Scorer) -> RankingScores:
    """Order each query's own judged documents, and score those rankings."""
    documents = collection.documents.texts
    pairs = [
        (query, documents[index])
        for query, grades in zip(collection.queries.texts, collection.grades, strict=True)
        for index in grades
    ]
    ends = np.cumsum([len(grades) for grades in collection.grades])
    scores_by_query = np.split(scorer.score(pairs), ends[:-1])
    scorer.log_truncation()
    hits = [
        Hits(np.array(list(grades)), scores)
        for grades, scores in zip(collection.grades, scores_by_query, strict=True)
    ]
    return score_rankings(collection, hits)
