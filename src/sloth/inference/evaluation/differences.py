"""Comparing two models' answers for the same rows, with a paired bootstrap interval."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from sloth.data.examples import Examples
from sloth.data.scores import RANKING_METRICS, Scores, are_right
from sloth.data.tables import cell_text
from sloth.models.tasks import Task
from sloth.reports.intervals import CLASS_METRICS, changes_from_first, scorer
from sloth.runtime.labels import Class, Label, LabelSet, classes_in, for_python

ROUNDING = 1e-6
LEAST_CHANGE = 0.2  # of the scale: how far a score's error must move for its row to count as fixed or broken


def compare_answers(
    task: Task, rows: Examples, new: Sequence[Label], old: Sequence[Label], old_classes: Collection[Class]
) -> Scores:
    """Compare the answers of a new model with those of an old one.

    The old model gets every row of a class that it lacks wrong, which can hide a loss on the classes that
    it has. So where the two models' classes differ, the shared ones are judged by themselves too.

    Args:
        task: The new model's task, whose main metric is compared.
        rows: The labelled rows.
        new: The new model's answer for each row.
        old: The old model's answers, under the new model's names for the classes.
        old_classes: The old model's classes, under those names.

    Returns:
        What `paired_difference` and `changed_rows` give, and each class's F1 under `per_class`. Where the
        classes differ, `shared` has the paired difference on the shared ones and `verdict_on_all` the
        verdict on all of them. The `verdict` is then `worse` if either of the two is.
    """
    labels = rows.labels or []
    metric = task.metric
    if metric in RANKING_METRICS:  # which need probabilities, and these are answers
        metric = "macro_f1"

    if not task.has_classes:
        y_true = np.array(labels)
        after = np.array(new)
        before = np.array(old)
        gains = (abs(before - y_true) - abs(after - y_true)) / (task.spec.high - task.spec.low)
        return paired_difference(metric, rows, y_true, after, before) | changed_rows(rows, new, old, gains)

    mentioned = [name for label in (*labels, *new, *old) for name in classes_in(label)]
    classes = list(dict.fromkeys(map(cell_text, (*task.spec.classes, *mentioned))))
    y_true, after, before = (_one_hot(column, classes) for column in (labels, new, old))
    gains = are_right(y_true, after).astype(float) - are_right(y_true, before)

    if task.has_sets:
        comparison = paired_difference(metric, rows, y_true, after, before, len(classes))
    else:
        indices = [one_hot.argmax(1) for one_hot in (y_true, after, before)]
        # A class that only the rows or the old model have makes more than two, with no positive one.
        is_binary = task.label_kind.is_binary and len(classes) == 2
        comparison = paired_difference(
            metric, rows, indices[0], indices[1], indices[2], len(classes), is_binary
        )
    comparison |= changed_rows(rows, new, old, gains)
    comparison["per_class"] = _f1_by_class(classes, y_true, after, before)

    new_names = set(map(cell_text, task.spec.classes))
    old_names = set(map(cell_text, old_classes))
    if new_names != old_names:
        is_shared = np.array([name in new_names and name in old_names for name in classes])
        shared = _on_shared_classes(metric, rows, (y_true, after, before), is_shared, task.has_sets)
        if shared:
            comparison["shared"] = shared
            comparison["verdict_on_all"] = comparison["verdict"]
            if shared["verdict"] == "worse":
                comparison["verdict"] = "worse"
    return comparison


def paired_difference(
    metric: str,
    rows: Examples,
    y_true: np.ndarray,
    after: np.ndarray,
    before: np.ndarray,
    class_count: int | None = None,
    is_binary: bool = False,
) -> Scores:
    """Score two models on the same resamples of the rows.

    Args:
        metric: The name of a metric that can be resampled.
        rows: The rows that were answered.
        y_true: Their labels, as scores, class indices or one-hot rows.
        after: The new model's answers, in the same form.
        before: The old model's answers.
        class_count: The number of classes, if there are any.
        is_binary: Whether an F1 is that of the second class, rather than a mean over the classes.

    Returns:
        The `old` and `new` scores, their `difference` with its 95% `interval`, and a `verdict`: `better`,
        `worse` or `within noise`.
    """
    scorers = [
        scorer(metric, y_true, answers, class_count, is_binary=is_binary) for answers in (before, after)
    ]
    (old, new), ((low, high),) = changes_from_first(scorers, len(rows), rows.group_ids)
    if high < -ROUNDING:
        verdict = "worse"
    elif low > ROUNDING:
        verdict = "better"
    else:
        verdict = "within noise"
    return {
        "metric": metric,
        "rows": len(rows),
        "old": old,
        "new": new,
        "difference": new - old,
        "interval": [low, high],
        "verdict": verdict,
    }


def changed_rows(rows: Examples, new: Sequence[Label], old: Sequence[Label], gains: np.ndarray) -> Scores:
    """Count the rows that the new model fixed, and list those that it broke.

    Args:
        rows: The labelled rows.
        new: The new model's answers.
        old: The old model's answers.
        gains: For each row, how much better the new answer is, from -1 to 1.

    Returns:
        The number `fixed`, and under `broke` a record of each broken row, the worst first.
    """
    labels = rows.labels or []
    broken_count = np.count_nonzero(gains <= -LEAST_CHANGE)
    broken = [
        {
            "id": rows.ids[row],
            "text": list(rows.texts[row]),
            "label": for_python(labels[row]),
            "old": for_python(old[row]),
            "new": for_python(new[row]),
        }
        for row in np.argsort(gains, kind="stable")[:broken_count]
    ]
    return {"fixed": int(np.count_nonzero(gains >= LEAST_CHANGE)), "broke": broken}


def rename_labels(labels: Sequence[Label], rename: Mapping[str, str]) -> list[Label]:
    """Replace the old names of classes with the new ones.

    Args:
        labels: Classes, or sets of them.
        rename: The new name of each renamed class.

    Returns:
        The labels, in the same order.
    """
    renamed: list[Label] = []
    for label in labels:
        names = [rename.get(cell_text(name), name) for name in classes_in(label)]
        if isinstance(label, LabelSet):
            renamed.append(LabelSet(names))
        else:
            renamed.append(names[0])
    return renamed


def _on_shared_classes(
    metric: str, rows: Examples, one_hots: Sequence[np.ndarray], is_shared: np.ndarray, has_sets: bool
) -> Scores | None:
    """Compare two models' scores on only the classes that both of them have."""
    kept = list(range(len(rows)))
    if not has_sets:
        kept = np.flatnonzero(one_hots[0][:, is_shared].any(1)).tolist()
    if not (kept and is_shared.any()):
        return None

    if metric in CLASS_METRICS:
        # An answer outside the shared classes is a miss, and adds no class of its own to a macro mean.
        y_true, after, before = (one_hot[kept][:, is_shared] for one_hot in one_hots)
        class_count = int(is_shared.sum())
    else:
        y_true, after, before = (one_hot[kept].argmax(1) for one_hot in one_hots)
        class_count = len(is_shared)
    return paired_difference(metric, rows.take(kept), y_true, after, before, class_count)


def _one_hot(labels: Sequence[Label], classes: list[str]) -> np.ndarray:
    indices = {name: index for index, name in enumerate(classes)}
    one_hot = np.zeros((len(labels), len(classes)), bool)
    for row, label in enumerate(labels):
        one_hot[row, [indices[cell_text(name)] for name in classes_in(label)]] = True
    return one_hot


def _f1_by_class(
    classes: list[str], y_true: np.ndarray, after: np.ndarray, before: np.ndarray
) -> dict[str, Scores]:
    def f1(answers: np.ndarray) -> list[float]:
        hits = (y_true & answers).sum(0)
        return (2 * hits / np.maximum(y_true.sum(0) + answers.sum(0), 1)).tolist()

    columns = zip(classes, y_true.sum(0).tolist(), f1(before), f1(after), strict=True)
    return {name: {"rows": rows, "old": old, "new": new} for name, rows, old, new in columns}
