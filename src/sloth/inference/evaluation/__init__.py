"""Scoring a saved model on labelled data, for `Model.evaluate` and `sloth evaluate`.

Scoring never changes the model. The end of a run calibrates it first, and then uses the same two classes.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets import beir
from sloth.data.datasets.from_tables import read_examples
from sloth.data.datasets.scored_files import LabelledRows, read_collection, read_labelled
from sloth.data.examples import Examples
from sloth.data.labels.kinds import kind_named
from sloth.data.tables import DETECT, ReadOptions, Source, Table, open_table
from sloth.errors import SlothError, flag
from sloth.inference.evaluation.queries import QueryEvaluation
from sloth.inference.evaluation.robustness import measure_robustness
from sloth.inference.evaluation.rows import RowEvaluation
from sloth.inference.loading import LoadedModels
from sloth.inference.search.searcher import PLAIN_SEARCH, SearchOptions
from sloth.runtime.task_spec import TaskSpec

Evaluation = RowEvaluation | QueryEvaluation  # both have `spec`, `examples`, `scores` and `write`


def evaluate(
    model: LoadedModels,
    data: Source,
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
) -> Evaluation:
    """Read labelled data, and score a model on it row by row or, for a ranking, query by query.

    Args:
        model: The model or ensemble.
        data: A labelled file, a table in memory or a BEIR folder.
        task: The task, if the model has several.
        text: The text columns, if they are not named as in training.
        label: The label column, if it is not named as in training.
        options: How to read the file.
        kind: `ranking` scores a model of pairs query by query, whatever it was trained as.
        split: Which judgements of a BEIR folder to read.
        method: How to search, for a ranking.
        labels: Class names for an embedding model to choose among.
        min_confidence: Also report the coverage and the accuracy of the answers above this confidence.
        robustness: Whether to score the model on noisy copies of the texts too.
        rename: The data's name for some of the model's classes.
        test: A further file, which is only predicted when the evaluation is written.

    Returns:
        The scores, with each row's or query's result.

    Raises:
        SlothError: If the data cannot be read or does not suit the task, or an option does not suit it.
    """
    data = open_data(data, options)
    ranking = _ranking_task(model, data, kind or method.kind, task, names_label=bool(label or labels))
    if ranking:
        if test or labels or robustness or min_confidence is not None:
            raise _not_for_a_ranking_error()
        spec, collection = read_collection(data, ranking, options, split=split, text=text, label=label)
        return QueryEvaluation(model, task, spec, collection, method)

    text_count = len(text or ())
    if isinstance(text, str):
        text_count = 1
    ensemble = model.ensemble(task, text_count, labels)
    ensemble.check_min_confidence(min_confidence)
    rows = _read_rows(data, ensemble.spec, text, label, options, rename or {})
    test_rows = None
    if test:
        test_options = options.for_another_file()
        test_rows = read_examples(test, ensemble.spec, labelled=False, text=text, options=test_options)

    evaluation = RowEvaluation(
        ensemble, rows.known, unknown=rows.unknown, min_confidence=min_confidence, test=test_rows
    )
    if robustness:
        evaluation.scores["robustness"] = measure_robustness(ensemble, rows.known)
    return evaluation


def open_data(data: Source, options: ReadOptions) -> Source:
    """Open a table so that it can be read more than once, even from a pipe. A BEIR folder stays a path."""
    if beir.is_beir(data):
        return data
    return open_table(data, options)


def describe_dev_sets(dev_sets: Mapping[TaskSpec, Examples]) -> dict[str, Any]:
    """Build the entries of metrics.json that say which tasks and rows a run was scored on."""
    return {
        "tasks": {spec.name: asdict(spec) for spec in dev_sets},
        "dev_checksums": {spec.name: dev.checksum() for spec, dev in dev_sets.items()},
    }


def _ranking_task(
    model: LoadedModels, data: Source, kind: str | None, task: str | None, names_label: bool
) -> TaskSpec | None:
    """Return the ranking task to score the data as, or None if it is to be scored row by row.

    A task that is not the model's own has no text columns, so that the data's are inferred.
    """
    if kind not in (None, beir.TASK.kind):
        raise SlothError(f"A model is scored as its own kind of task, or with {flag('kind', 'ranking')}.")
    specs = [spec for name, spec in model.task_specs.items() if task in (None, name)]
    for spec in specs:
        if kind_named(spec.kind).has_queries:
            return spec
    if beir.is_beir(data):
        return replace(beir.TASK, text_columns=())

    may_rank = not names_label and any(map(_gives_unscaled_scores, specs))
    if kind or (may_rank and _poses_ranking(data)):
        return replace(beir.TASK, name="file", text_columns=())
    return None


def _poses_ranking(data: Source) -> bool:
    """Tell whether a table has no labels, and holds matching pairs or negatives."""
    if isinstance(data, Table):
        with suppress(SlothError):  # reading it row by row will say what is wrong
            table = ExampleTable.infer(data, None, None, DETECT)
            return table.label is None and table.poses_ranking(None)
    return False


def _gives_unscaled_scores(spec: TaskSpec) -> bool:
    """Tell whether a task scores pairs on no fixed scale, as a cosine or a reranker's logit does."""
    return spec.is_pair and spec.activation == "identity"


def _not_for_a_ranking_error() -> SlothError:
    is_command_line = flag("test", True) == "--test"
    if is_command_line:
        return SlothError("--test, --labels, --robustness and --min-confidence are not for a ranking.")
    return SlothError("labels, robustness and min_confidence are not for a ranking.")


def _read_rows(
    data: Source,
    spec: TaskSpec,
    text: Sequence[str] | None,
    label: str | None,
    options: ReadOptions,
    rename: Mapping[str, str],
) -> LabelledRows:
    try:
        table = ExampleTable.for_task(data, spec, text, options).find_label(spec, label)
        return read_labelled(table, spec, rename)
    except SlothError as error:
        if not _gives_unscaled_scores(spec):
            raise
        raise SlothError(f"{error} Or, to score it by query, pass {flag('kind', 'ranking')}.") from None
