"""Is the new model better? Two models on the same rows, with the rows that changed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sloth.console import log, silenced
from sloth.data.examples import Examples
from sloth.data.scores import RANKING_METRICS, Scores, are_right
from sloth.data.tables import ReadOptions, Source, cell_text
from sloth.errors import SlothError, flag
from sloth.inference.evaluation import Evaluation, evaluate, open_data
from sloth.inference.evaluation.queries import QueryEvaluation
from sloth.inference.evaluation.rows import RowEvaluation
from sloth.inference.search.searcher import Method
from sloth.models.tasks import Task
from sloth.reports.intervals import changes_from_first, scorer
from sloth.runtime.labels import Label, LabelSet, classes_in, for_python

if TYPE_CHECKING:
    from sloth.inference.model import Model

ROUNDING = 1e-6
FURTHER_OFF = 0.2  # of the scale: how much a score must lose to count as broken


def evaluate_against(
    model: "Model",
    old: "Model | None",
    data: Source,
    *,
    options: ReadOptions,
    method: Method,
    rename: Mapping[str, str],
    robustness: bool,
    test: Source | None = None,
    **keys: Any,
) -> Evaluation:
    """`evaluate`, and with an `old` model the comparison of the two. `rename` is then that one's."""
    data = open_data(data, options)
    score: Callable[..., Evaluation] = partial(evaluate, options=options, **keys)
    found = score(model, data, method=method, rename={} if old else rename, robustness=robustness, test=test)
    if old:
        try:
            with silenced(warnings_too=True):  # its messages would be taken for the new one's
                earlier = score(old, data, method=replace(method, index=None), rename=rename)
        except SlothError as error:
            raise SlothError(f"With the old model: {error}") from None
        found.scores["against"] = _compare_models(found, earlier, rename)
    return found


def _compare_models(new: Evaluation, old: Evaluation, rename: Mapping[str, str]) -> Scores:
    """A row of a class that a model lacks counts against it."""
    if isinstance(new, QueryEvaluation) and isinstance(old, QueryEvaluation):
        metric, (ids, texts) = new.scores["metric"], new.judged.collection.queries
        after, before = (each.judged.values[metric] for each in (new, old))
        rows = Examples(ids, [(text,) for text in texts], [1.0] * len(ids))
        changes = _changes(rows, after.tolist(), before.tolist(), after - before)
        return _paired(metric, after, after, before, None) | changes
    if not (isinstance(new, RowEvaluation) and isinstance(old, RowEvaluation)) or _kind(new) != _kind(old):
        raise SlothError("The two models answer different kinds of task, so they cannot be compared.")
    if known := old.scores.get("trained_rows"):
        log.info(f"The old model trained on {known:,} of these rows, so it scores too well.")
    if lacking := old.scores.get("unknown", {}).get("classes"):
        log.warning(
            f"The old model lacks {', '.join(map(str, lacking)):.300}, whose rows count against it. "
            f"If it has one under another name, pass {flag('rename', 'OLD=NEW')}."
        )
    (rows, ours), (their_rows, theirs) = _answered(new), _answered(old)
    earlier = dict(zip(their_rows.ids, renamed(theirs, rename), strict=True))
    both = [row for row, name in enumerate(rows.ids) if name in earlier]
    return compare_answers(
        new.task, rows.take(both), [ours[row] for row in both], [earlier[rows.ids[row]] for row in both]
    )


def compare_answers(task: Task, rows: Examples, new: Sequence[Label], old: Sequence[Label]) -> Scores:
    spec, columns = task.spec, (rows.labels or [], new, old)
    met = (each for column in columns for label in column for each in classes_in(label))
    classes = list(dict.fromkeys(map(cell_text, (*spec.classes, *met)))) if spec.classes else []
    truth, after, before = (_as_array(column, classes, task.has_sets) for column in columns)
    if classes:
        gains = are_right(truth, after).astype(float) - are_right(truth, before)
    else:
        gains = (abs(before - truth) - abs(after - truth)) / (spec.high - spec.low)
    metric = "macro_f1" if task.metric in RANKING_METRICS else task.metric
    found = _paired(metric, truth, after, before, len(classes) or None) | _changes(rows, new, old, gains)
    return found | ({"per_class": _f1_by_class(classes, truth, before, after)} if classes else {})


def renamed(labels: Sequence[Label], rename: Mapping[str, str]) -> list[Label]:
    names = ([rename.get(cell_text(each), each) for each in classes_in(label)] for label in labels)
    return [
        LabelSet(own) if isinstance(label, LabelSet) else own[0]
        for label, own in zip(labels, names, strict=True)
    ]


def _kind(found: RowEvaluation) -> tuple[bool, bool]:
    return found.task.has_classes, found.task.has_sets


def _answered(found: RowEvaluation) -> tuple[Examples, list[Label]]:
    """The rows of unknown classes too, and what `predict` answers."""
    rows, answers = found.examples, found.ensemble.decode(found.answers.estimates)
    if found.unknown and found.unknown_answers:
        more, answers = found.unknown, answers + found.ensemble.decode(found.unknown_answers.estimates)
        rows = Examples(rows.ids + more.ids, rows.texts + more.texts, [*found.labels, *(more.labels or [])])
    return rows, answers


def _paired(
    metric: str, truth: np.ndarray, after: np.ndarray, before: np.ndarray, classes: int | None
) -> Scores:
    scorers = [scorer(metric, truth, each, classes) for each in (before, after)]
    (old, new), ((low, high),) = changes_from_first(scorers, len(truth))
    verdict = "worse" if high < -ROUNDING else "better" if low > ROUNDING else "within noise"
    found = {"metric": metric, "rows": len(truth), "old": old, "new": new, "difference": new - old}
    return found | {"interval": [low, high], "verdict": verdict}


def _changes(rows: Examples, new: Sequence[Label], old: Sequence[Label], gains: np.ndarray) -> Scores:
    columns = {"label": rows.labels or [], "old": old, "new": new}
    broke = [
        {"id": rows.ids[row], "text": list(rows.texts[row])}
        | {name: for_python(own[row]) for name, own in columns.items()}
        for row in np.argsort(gains, kind="stable")[: np.count_nonzero(gains <= -FURTHER_OFF)]
    ]
    return {"fixed": int((gains >= FURTHER_OFF).sum()), "broke": broke}


def _as_array(labels: Sequence[Label], classes: list[str], has_sets: bool) -> np.ndarray:
    places = {name: place for place, name in enumerate(classes)}
    if not has_sets:
        return np.array([places[cell_text(label)] for label in labels] if classes else labels)
    marks = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        marks[row, [places[cell_text(each)] for each in classes_in(label)]] = True
    return marks


def _f1_by_class(classes: list[str], truth: np.ndarray, *answers: np.ndarray) -> dict[str, Scores]:
    def marks(array: np.ndarray, place: int) -> np.ndarray:
        return array == place if array.ndim == 1 else array[:, place]

    found = {}
    for place, name in enumerate(classes):
        real, chosen = marks(truth, place), [marks(each, place) for each in answers]
        old, new = (float(2 * (real & each).sum() / max(real.sum() + each.sum(), 1)) for each in chosen)
        found[name] = {"rows": int(real.sum()), "old": old, "new": new}
    return found
