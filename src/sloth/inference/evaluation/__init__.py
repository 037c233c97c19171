"""Scoring a saved model on labelled rows: for the end of a run, `Model.evaluate` and `sloth evaluate`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from sloth.console import log
from sloth.data.collection import Collection
from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets import beir
from sloth.data.datasets.from_tables import read_examples, read_ranking
from sloth.data.examples import Examples
from sloth.data.labels.kinds import kind_named
from sloth.data.scores import Scores
from sloth.data.tables import DETECT, ReadOptions, Source, Table, open_table
from sloth.errors import SlothError, flag
from sloth.inference.evaluation.labels import Relabelled, read_labelled
from sloth.inference.evaluation.queries import QueryEvaluation
from sloth.inference.evaluation.rows import RowEvaluation
from sloth.inference.loading import LoadedModels
from sloth.inference.search.searcher import PLAIN_SEARCH, SearchOptions
from sloth.runtime.predictor import Reading
from sloth.runtime.task_spec import TaskSpec

Evaluation = RowEvaluation | QueryEvaluation  # both have `spec`, `examples`, `scores` and `write`


def evaluate(
    model: LoadedModels,
    data: Source | Examples,
    task: str | None = None,
    *,
    text: Sequence[str] | None = None,
    label: str | None = None,
    options: ReadOptions = DETECT,
    kind: str | None = None,
    split: str = "test",
    method: SearchOptions = PLAIN_SEARCH,
    labels: Sequence[str] | None = None,
    min_confidence: float | None = None,
    robustness: bool = False,
    rename: Mapping[str, str] | None = None,
    test: Source | None = None,
    calibrate: bool = False,
    reading: Reading | None = None,
    untouched: Scores | None = None,
) -> Evaluation:
    """Score a table, a `split` of a BEIR folder, or rows that are read already. `test` is only predicted.

    The last three are for the end of a run: whether to fit the model's calibration on these rows, its
    outputs for them if they are known, and a ranker's scores before training.
    """
    data = open_data(data, options)
    if spec := _ranking_task(model, data, kind or method.kind, task, names_label=bool(label or labels)):
        if test or labels or robustness or min_confidence is not None:
            raise _not_for_a_ranking()
        spec, collection = _read_collection(data, spec, split, text, label, options)
        method = replace(method, exact=True)
        return QueryEvaluation(model, task, spec, collection, method, calibrate, untouched)

    ensemble = model.ensemble(task, 1 if isinstance(text, str) else len(text or ()), labels)
    ensemble.check_min_confidence(min_confidence)
    spec, unknown, test_rows = ensemble.spec, None, None
    if not isinstance(data, Examples):
        data, unknown = _read_rows(data, spec, text, label, options, rename or {})
    if test:
        test_rows = read_examples(test, spec, labelled=False, text=text, options=options.for_another_file())
    found = RowEvaluation(ensemble, data, min_confidence, calibrate, reading, test_rows, unknown)
    if robustness:
        from sloth.inference.evaluation.robustness import measure_robustness

        found.scores["robustness"] = measure_robustness(ensemble, data)
    return found


def open_data(data: Source | Examples, options: ReadOptions) -> Source | Examples:
    """So that it can be looked at twice, though it be a pipe."""
    return data if isinstance(data, Examples) or beir.is_beir(data) else open_table(data, options)


def describe_dev_sets(dev_sets: Mapping[TaskSpec, Examples]) -> dict[str, Any]:
    """The keys of metrics.json that say what was scored."""
    return {
        "tasks": {spec.name: asdict(spec) for spec in dev_sets},
        "dev_checksums": {spec.name: dev.checksum() for spec, dev in dev_sets.items()},
    }


def _ranking_task(
    model: LoadedModels, data: Any, kind: str | None, task: str | None, names_label: bool
) -> TaskSpec | None:
    """None if the model is to be scored row by row. The task has no columns where the file must show them."""
    if kind not in (None, beir.TASK.kind):
        raise SlothError(f"A model is scored as its own kind of task, or with {flag('kind', 'ranking')}.")
    own = [spec for name, spec in model.task_specs.items() if task in (None, name)]
    if found := next((spec for spec in own if kind_named(spec.kind).has_queries), None):
        return found
    if beir.is_beir(data):
        return replace(beir.TASK, text_columns=())
    is_ranking, may_rank = bool(kind), not names_label and any(map(_has_no_scale, own))
    if may_rank and not kind and isinstance(data, Table):
        with suppress(SlothError):  # the usual reading will say what is wrong
            table = ExampleTable.infer(data, None, None, DETECT)
            is_ranking = table.label is None and table.poses_ranking(None)
    return replace(beir.TASK, name="file", text_columns=()) if is_ranking else None


def _has_no_scale(spec: TaskSpec) -> bool:
    """As a checkpoint's cosine, or a reranker's logit."""
    return spec.is_pair and spec.activation == "identity"


def _not_for_a_ranking() -> SlothError:
    if flag("test", True) == "--test":  # the command asks, not Python
        return SlothError("--test, --labels, --robustness and --min-confidence are not for a ranking.")
    return SlothError("labels, robustness and min_confidence are not for a ranking.")


def _read_rows(
    data: Source,
    spec: TaskSpec,
    text: Sequence[str] | None,
    label: str | None,
    options: ReadOptions,
    rename: Mapping[str, str],
) -> Relabelled:
    try:
        return read_labelled(
            ExampleTable.for_task(data, spec, text, options).find_label(spec, label), spec, rename
        )
    except SlothError as error:
        if not _has_no_scale(spec):
            raise
        raise SlothError(f"{error} Or, to score it by query, pass {flag('kind', 'ranking')}.") from None


def _read_collection(
    data: Any, spec: TaskSpec, split: str, text: Sequence[str] | None, label: str | None, options: ReadOptions
) -> tuple[TaskSpec, Collection]:
    if isinstance(data, Examples):
        return spec, Collection.of(data)
    if beir.is_beir(data):
        read, collection = beir.TASK, beir.BeirFolder(data).collection(split)
    else:
        read, examples = read_ranking(data, spec.text_columns, text, label, options)
        read, collection = replace(read, name=spec.name), Collection.of(examples)
    if not collection.is_closed:
        documents, queries = len(collection.documents.texts), len(collection.grades)
        log.info(f"Searching {documents:,} documents for {queries:,} queries.")
    return replace(read, metric=spec.metric), collection
