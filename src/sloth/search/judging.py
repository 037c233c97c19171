"""`sloth evaluate` and `Model.evaluate` for a search or a reranker."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sloth.console import log
from sloth.data.collection import Collection
from sloth.data.examples import TaskSpec
from sloth.datasets.beir import TASK, BeirFolder, is_beir
from sloth.datasets.example_table import ExampleTable
from sloth.datasets.from_tables import read_ranking
from sloth.errors import SlothError, flag
from sloth.inference.predictor import Predictor
from sloth.search.evaluation import judge_candidates, judge_search
from sloth.search.metrics import Judged
from sloth.search.scorers import Reranker, ranker_of, scorer_of
from sloth.search.searcher import RERANKED, Searcher
from sloth.tables import DETECT, ReadOptions, open_table


@dataclass(frozen=True)
class Method:
    """How to search, beside the model."""

    hybrid: bool = False
    reranker: Reranker | None = None
    reranked: int = RERANKED
    index: Path | None = None

    @property
    def kind(self) -> str | None:
        """Asking for any of these says that the data is a ranking."""
        return "ranking" if self.hybrid or self.reranker or self.index else None


def opened(data: Any, options: ReadOptions) -> Any:
    """So that it can be looked at twice, though it be a pipe."""
    return data if _is_folder(data) else open_table(data, options)


def ranking_task(
    predictors: Sequence[Predictor], data: Any, kind: str | None, task: str | None, names_label: bool
) -> TaskSpec | None:
    """None if the model is to be scored row by row. The task has no columns where the file must show them."""
    if kind not in (None, "ranking"):
        raise SlothError(f"A model is scored as its own kind of task, or with {flag('kind', 'ranking')}.")
    own = [each.spec for each in predictors[0].encoder.tasks.values() if task in (None, each.spec.name)]
    if found := next((spec for spec in own if spec.ranks), None):
        return found
    if _is_folder(data):
        return replace(TASK, text_columns=())
    if not (kind or names_label) and any(map(_has_no_scale, own)):
        with suppress(SlothError):  # the usual reading will say what is wrong
            loaded = ExampleTable.infer(data, None, None, DETECT)
            kind = "ranking" if loaded.label is None and loaded.poses_ranking(None) else None
    return replace(TASK, name="file", text_columns=()) if kind else None


@contextmanager
def suggesting_a_ranking(spec: TaskSpec) -> Iterator[None]:
    """Around reading a file row by row."""
    try:
        yield
    except SlothError as error:
        if not _has_no_scale(spec):
            raise
        raise SlothError(f"{error} Or, to score it by query, pass {flag('kind', 'ranking')}.") from None


def _has_no_scale(spec: TaskSpec) -> bool:
    """As a checkpoint's cosine, or a reranker's logit."""
    return spec.is_pair and spec.activation == "identity"


def judge_data(
    predictors: Sequence[Predictor],
    spec: TaskSpec,
    data: Any,
    method: Method,
    *,
    task: str | None,
    split: str,
    text: Sequence[str] | None,
    label: str | None,
    options: ReadOptions,
) -> tuple[TaskSpec, Judged]:
    if _is_folder(data):
        spec, collection = replace(TASK, metric=spec.metric), BeirFolder(data).collection(split)
    else:
        read, examples = read_ranking(data, spec.text_columns, text, label, options)
        spec, collection = replace(read, name=spec.name, metric=spec.metric), Collection.of(examples)
    if not collection.is_closed:
        documents, scorer = collection.documents.texts, scorer_of(predictors, task)
        log.info(f"Searching {len(documents):,} documents for {len(collection.grades):,} queries.")
        return spec, judge_search(collection, Searcher(documents, scorer, **vars(method)))
    if method.kind:
        raise SlothError(
            "Each query of this file has judged candidates of its own, so there is no corpus to search. "
            f"Leave out {flag('hybrid', True)}, {flag('rerank', 'MODEL')} and {flag('index', 'DIR')}."
        )
    return spec, judge_candidates(collection, ranker_of(predictors, task))


def _is_folder(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and is_beir(os.fspath(data))
