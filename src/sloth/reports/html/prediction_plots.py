"""The report's plots of a task's dev predictions: confusion, calibration, coverage, ranks and slices."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.colors import LogNorm

from sloth.reports.coverage import TARGET_ACCURACIES, Curve
from sloth.reports.drawing import BLUE, GREY, INK, REFERENCE_LINE, SHADES
from sloth.reports.html.svg import Plot, heat_map, new_axes, to_plot
from sloth.reports.mistakes import Slice, slices
from sloth.reports.runs.predictions import Predictions
from sloth.reports.wording import metric_name

MAX_CLASSES = 15
MAX_DOTS = 2000
MAX_COVERAGE_POINTS = 200
MAX_CALIBRATION_BINS = 10
MIN_ROWS_PER_BIN = 20


def prediction_plots(predictions: Predictions) -> Iterator[Plot]:
    """Draw the plots that suit the kind of task that the predictions are of."""
    if predictions.queries:
        yield _success_by_rank(predictions.queries.ranks)
    elif not predictions.classes:
        yield _predicted_against_true(predictions.labels, predictions.predicted)
    else:
        if not predictions.has_sets:
            yield _confusion_matrix(predictions.classes, predictions.labels, predictions.predicted)
        if predictions.confidence is not None:
            yield _calibration(predictions.confidence, predictions.is_right)
            yield _accuracy_against_coverage(Curve.of(predictions.confidence, predictions.is_right))
    yield from _scores_by_slice(predictions)


def _success_by_rank(ranks: np.ndarray) -> Plot:
    depths = np.arange(1, max(ranks.max(), 10) + 1)
    answered = np.sort(ranks[ranks > 0]).searchsorted(depths, side="right") / len(ranks)
    axes = new_axes()
    axes.step(depths, 100 * answered, where="post", color=BLUE)
    axes.set(xlabel="results shown", ylabel="queries answered, %", xscale="log", ylim=(0, 102))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    at_1 = answered[0]
    at_10 = answered[9]
    caption = f"{at_1:.0%} of queries have a relevant document first, and {at_10:.0%} in the first ten."
    return to_plot(axes, "Where the answer is", caption)


def _confusion_matrix(names: list[str], labels: np.ndarray, predicted: np.ndarray) -> Plot:
    caption = "Counts, shaded by their share of the true class."
    if len(names) > MAX_CLASSES:
        kept = _most_confused_classes(len(names), labels, predicted)
        caption += f" The {len(kept)} most confused of {len(names)} classes are shown apart."
        new_indices = np.full(len(names), len(kept))  # the other classes share the last index
        new_indices[kept] = range(len(kept))
        names = [*(names[index] for index in kept), "(others)"]
        labels = new_indices[labels]
        predicted = new_indices[predicted]

    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (labels, predicted), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    texts = [[str(count or "") for count in line] for line in counts]
    axes = heat_map(shares, texts, names, names)
    axes.set(xlabel="predicted", ylabel="true")
    return to_plot(axes, "Confusion matrix", caption)


def _most_confused_classes(classes: int, labels: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    is_wrong = labels != predicted
    mistakes = np.bincount(np.concatenate([labels[is_wrong], predicted[is_wrong]]), minlength=classes)
    return np.sort(np.argsort(-mistakes, kind="stable")[: MAX_CLASSES - 1])


def _calibration(confidence: np.ndarray, is_right: np.ndarray) -> Plot:
    bin_count = np.clip(len(is_right) // MIN_ROWS_PER_BIN, 1, MAX_CALIBRATION_BINS)
    bins = np.array_split(np.argsort(confidence), bin_count)
    mean_confidence = 100 * np.array([confidence[rows].mean() for rows in bins])
    accuracy = 100 * np.array([is_right[rows].mean() for rows in bins])
    error = np.average(np.abs(mean_confidence - accuracy), weights=[len(rows) for rows in bins])

    lowest = max(0, min(mean_confidence.min(), accuracy.min()) - 10)
    axes = new_axes()
    axes.plot([lowest, 100], [lowest, 100], **REFERENCE_LINE)
    axes.plot(mean_confidence, accuracy, "o-", color=BLUE)
    axes.set(xlabel="confidence, %", ylabel="accuracy, %")
    caption = f"Bins of equal size; below the line is overconfident. The mean gap is {error:.1f} points."
    return to_plot(axes, "Calibration", caption)


def _accuracy_against_coverage(curve: Curve) -> Plot:
    shown = np.unique(np.linspace(0, len(curve.answered) - 1, MAX_COVERAGE_POINTS).astype(int))
    axes = new_axes()
    axes.plot(100 * curve.answered[shown] / curve.answered[-1], 100 * curve.accuracy[shown], color=BLUE)
    sentences = []
    for target in TARGET_ACCURACIES:
        point = curve.reaching(target)
        if point is None:
            sentences.append(f"No confidence gives {target:.0%} accuracy on enough rows.")
            continue
        axes.plot(100 * point["coverage"], 100 * point["accuracy"], "o", color=INK)
        sentences.append(
            f"For {target:.0%} accuracy, --min-confidence {point['min_confidence']:g} answers "
            f"{point['coverage']:.0%} of rows."
        )
    axes.set(xlabel="rows answered, %", ylabel="accuracy, %", xlim=(0, 102))
    return to_plot(axes, "Accuracy against coverage", " ".join(sentences))


def _predicted_against_true(true: np.ndarray, predicted: np.ndarray) -> Plot:
    axes = new_axes()
    if len(true) <= MAX_DOTS:
        opacity = 0.7 if len(true) < 200 else 0.3
        axes.plot(true, predicted, "o", color=BLUE, alpha=opacity, markeredgewidth=0)
        caption = "A dot for each row."
    else:
        axes.hist2d(true, predicted, bins=30, cmin=1, cmap=SHADES, norm=LogNorm(vmin=0.5))
        caption = "Darker cells hold more rows."
    ends = [true.min(), true.max()]
    axes.plot(ends, ends, **REFERENCE_LINE)
    axes.set(xlabel="true", ylabel="predicted")
    caption += f" The mean absolute error is {np.abs(true - predicted).mean():.3g}."
    return to_plot(axes, "Predicted against true", caption)


def _scores_by_slice(predictions: Predictions) -> Iterator[Plot]:
    slices_by_property: dict[str, list[Slice]] = {}
    for part in slices(predictions):
        slices_by_property.setdefault(part.by, []).append(part)
    if not slices_by_property:
        return

    line_count = sum(1 + len(parts) for parts in slices_by_property.values())  # each has a heading
    axes = new_axes(max(2.7, 0.6 + 0.2 * line_count), left=1.7)
    write_in_margin = partial(axes.text, transform=axes.get_yaxis_transform(), va="center", size=9)
    line = 0
    for heading, parts in slices_by_property.items():
        write_in_margin(-0.67, line, heading, weight="bold")
        line += 1
        for part in parts:
            write_in_margin(-0.62, line, part.name)
            write_in_margin(-0.05, line, f"{part.rows:,}", ha="right", color=GREY)
            axes.plot(100 * np.array(part.interval), [line, line], color=BLUE)
            axes.plot(100 * part.score, line, "o", color=BLUE, markersize=5)
            line += 1
    axes.set(ylim=(line_count - 0.4, -0.6), yticks=[], xlabel=f"{metric_name(predictions.metric)} × 100")
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    yield to_plot(axes, "Scores by slice", "Each slice with its number of rows and its 95% interval.")
