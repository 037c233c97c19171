"""Scoring a model on a labelled file, and comparing it with an older model on the same rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sloth.console import log, silenced
from sloth.data.examples import Examples
from sloth.data.scores import Scores
from sloth.data.tables import ReadOptions, Source, cell_text
from sloth.errors import SlothError, flag
from sloth.inference.evaluation import Evaluation, evaluate, open_data
from sloth.inference.evaluation.differences import (
    changed_rows,
    compare_answers,
    paired_difference,
    rename_labels,
)
from sloth.inference.evaluation.queries import QueryEvaluation
from sloth.inference.evaluation.rows import RowEvaluation
from sloth.inference.loading import LoadedModels
from sloth.inference.search.searcher import SearchOptions
from sloth.runtime.labels import Label


def evaluate_against(
    model: LoadedModels,
    old: LoadedModels | None,
    data: Source,
    *,
    options: ReadOptions,
    method: SearchOptions,
    rename: Mapping[str, str],
    robustness: bool,
    test: Source | None = None,
    **keys: Any,
) -> Evaluation:
    """Score a model, and compare it with an older one if that is given.

    Args:
        model: The model to score.
        old: The model to compare it with, or None. Each model reads its own columns of the data.
        data: A labelled file, a table in memory or a BEIR folder.
        options: How to read the file.
        method: How to search, where the task is a ranking.
        rename: The data's name for some classes of `old` or, without one, of `model`.
        robustness: Whether to score `model` on perturbed texts too.
        test: A further file, which `model` only predicts.
        **keys: The other arguments of `evaluate`, for both models.

    Returns:
        The evaluation of `model`. With an old model, its scores hold the comparison under `against`.

    Raises:
        SlothError: If either model cannot be scored on the data, or their kinds of task differ.
    """
    table = open_data(data, options)
    keys["options"] = options
    if old is None:
        return evaluate(model, table, method=method, rename=rename, robustness=robustness, test=test, **keys)

    evaluation = evaluate(model, table, method=method, robustness=robustness, test=test, **keys)
    try:
        with silenced(warnings_too=True):  # its messages would be taken for the new model's
            old_rename = _without_merges(rename, old)
            old_evaluation = evaluate(
                old, table, method=replace(method, index=None), rename=old_rename, **keys
            )
    except SlothError as error:
        raise SlothError(f"With the old model: {error}") from None

    if isinstance(evaluation, QueryEvaluation) and isinstance(old_evaluation, QueryEvaluation):
        evaluation.scores["against"] = _compare_queries(evaluation, old_evaluation)
    elif (
        isinstance(evaluation, RowEvaluation)
        and isinstance(old_evaluation, RowEvaluation)
        and _kind(evaluation) == _kind(old_evaluation)
    ):
        evaluation.scores["against"] = _compare_rows(evaluation, old_evaluation, rename)
    else:
        raise SlothError("The two models answer different kinds of task, so they cannot be compared.")
    return evaluation


def _without_merges(rename: Mapping[str, str], model: LoadedModels) -> dict[str, str]:
    """Reduce a renaming of classes to one that merges none, as reading the file needs.

    The answers are merged afterwards.
    """
    tasks = [task for member in model for task in member.spec.tasks]
    classes = {cell_text(name) for task in tasks for name in task.classes}
    taken = classes - rename.keys()
    one_to_one = {}
    for old_name, new_name in rename.items():
        if new_name not in taken or old_name not in classes:  # an unknown class is for `evaluate` to refuse
            one_to_one[old_name] = new_name
            taken.add(new_name)
    return one_to_one


def _kind(evaluation: RowEvaluation) -> tuple[bool, bool]:
    return evaluation.task.has_classes, evaluation.task.has_sets


def _compare_queries(new: QueryEvaluation, old: QueryEvaluation) -> Scores:
    metric = new.scores["metric"]
    ids, texts = new.ranked.collection.queries
    queries = Examples(
        ids, [(text,) for text in texts], [1.0] * len(ids), group_ids=new.ranked.collection.group_ids
    )
    after = new.ranked.values[metric]
    before = old.ranked.values[metric]
    changes = changed_rows(queries, after.tolist(), before.tolist(), after - before)
    return paired_difference(metric, queries, after, after, before) | changes


def _compare_rows(new: RowEvaluation, old: RowEvaluation, rename: Mapping[str, str]) -> Scores:
    """Compare the rows that both models answered. A row of a class that a model lacks counts against it."""
    trained_rows = old.scores.get("trained_rows")
    if trained_rows:
        log.info(f"The old model trained on {trained_rows:,} of these rows, so it scores too well.")
    lacking = old.scores.get("unknown", {}).get("classes")
    if lacking:
        log.warning(
            f"The old model lacks {', '.join(map(str, lacking)):.300}, whose rows count against it. "
            f"If it has one under another name, pass {flag('rename', 'OLD=NEW')}."
        )

    rows, new_answers = _all_answers(new)
    old_rows, old_answers = _all_answers(old)
    old_by_id = dict(zip(old_rows.ids, rename_labels(old_answers, rename), strict=True))
    in_both = [row for row, row_id in enumerate(rows.ids) if row_id in old_by_id]
    return compare_answers(
        new.task,
        rows.take(in_both),
        [new_answers[row] for row in in_both],
        [old_by_id[rows.ids[row]] for row in in_both],
        [rename.get(cell_text(name), name) for name in old.spec.classes],
    )


def _all_answers(evaluation: RowEvaluation) -> tuple[Examples, list[Label]]:
    """List every row, including those of classes that the model lacks, with what `predict` answers."""
    rows = evaluation.examples
    answers = evaluation.ensemble.decode(evaluation.answers.estimates)
    if evaluation.unknown and evaluation.unknown_answers:
        rows = Examples.concatenate([rows, evaluation.unknown])
        answers = answers + evaluation.ensemble.decode(evaluation.unknown_answers.estimates)
    return rows, answers
