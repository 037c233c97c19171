"""One run as pictures: the course of its training, and its dev predictions."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import cycle, groupby

import numpy as np
from matplotlib.colors import LogNorm

from sloth.reports.coverage import TARGETS, Curve
from sloth.reports.html import svg
from sloth.reports.html.svg import BLUE, GREY, GUIDE, INK, PALETTE, SHADES, Plot, finish, new_axes
from sloth.reports.mistakes import slices
from sloth.reports.runs.predictions import Predictions
from sloth.reports.runs.reading import Run
from sloth.reports.wording import metric_name

MOST_CLASSES = 15
MOST_DOTS = 2000
CALIBRATION_BINS = 10


def run_curves(run: Run) -> Iterator[Plot]:
    yield from _losses(run)
    yield from _scores(run)
    if "lr" in run.history:
        axes = svg.curves_by_epoch({"backbone": [run.history["lr"]]})
        axes.yaxis.set_major_formatter(lambda rate, _: f"{rate:.1e}".replace("e-0", "e-") if rate else "0")
        axes.set_ylim(bottom=0)
        yield finish(axes, "Learning rate")


def _losses(run: Run) -> Iterator[Plot]:
    # Tasks first, so that each has the colour that its scores have.
    order = [*(f"loss/{name.split('/')[1]}" for name in run.history if name.count("/") == 2), *run.history]
    names = [name for name in dict.fromkeys(order) if name.startswith("loss/") and name in run.history]
    if len(names) == 2:
        names = [name for name in names if name != "loss/total"]  # it would lie on top of the only term
    if not names:
        return
    axes = svg.curves_by_epoch({name.removeprefix("loss/"): [run.history[name]] for name in names})
    values = np.array([value for name in names for _, value in run.history[name] if 0 < value < np.inf])
    # A regulariser is often a thousandth of the task's loss.
    if values.size and values.max() > 100 * np.quantile(values, 0.2):
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
    yield finish(axes, "Training loss", "Each task and term before its weight.")


def _scores(run: Run) -> Iterator[Plot]:
    # From the history, because a run that failed has curves but no scores.
    logged = [found.groups() for name in run.history if (found := re.fullmatch("dev/(.+)/(.+)", name))]
    mains = {task: metric for task, metric in logged if metric in ("accuracy", "pearson")}
    mains |= {task: run.main_metric(task) for task in run.tasks}
    shown = [(task, metric) for task, metric in logged if mains.get(task) == metric]
    names = {f"{task}/{metric}": f"{task} {metric_name(metric)}" for task, metric in shown}
    if not names:
        return
    curves = {label: [run.history[f"dev/{name}"]] for name, label in names.items()}
    axes = svg.curves_by_epoch(curves, scale=100)
    for name, colour in zip(names, cycle(PALETTE)):
        if curve := run.history.get(f"train/{name}"):
            svg.draw_curve(axes, curve, 100, color=colour, ls="--", linewidth=1, markerfacecolor="white")
    for epoch, step in run.history.get("step", []):
        if step == run.metrics.get("best_step"):
            axes.axvline(epoch, color=GREY, linewidth=1, linestyle=":")
            break
    caption = "Solid is dev, dashed a slice of train. The dotted line marks the model that was kept."
    yield finish(axes, "Scores × 100", caption)


def task_plots(predictions: Predictions) -> Iterator[Plot]:
    if predictions.queries:
        yield _found_by_rank(predictions.queries.ranks)
    elif not predictions.classes:
        yield _predicted_against_true(predictions)
    else:
        if not predictions.has_sets:
            yield _confusion(predictions.classes, predictions.labels, predictions.predicted)
        if predictions.confidence is not None:
            yield _calibration(predictions.confidence, predictions.is_right)
            yield _declining(Curve.of(predictions.confidence, predictions.is_right))
    yield from _by_slice(predictions)


def _found_by_rank(ranks: np.ndarray) -> Plot:
    depths = np.arange(1, max(ranks.max(), 10) + 1)
    found = np.sort(ranks[ranks > 0]).searchsorted(depths, side="right") / len(ranks)
    axes = new_axes()
    axes.step(depths, 100 * found, where="post", color=BLUE)
    axes.set(xlabel="results shown", ylabel="queries answered, %", xscale="log", ylim=(0, 102))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")
    caption = (
        f"{found[0]:.0%} of queries have a relevant document first, and {found[9]:.0%} in the first ten."
    )
    return finish(axes, "Where the answer is", caption)


def _confusion(names: list[str], labels: np.ndarray, predicted: np.ndarray) -> Plot:
    caption = "Counts, shaded by their share of the true class."
    if len(names) > MOST_CLASSES:
        wrong = labels != predicted
        mistakes = np.bincount([*labels[wrong], *predicted[wrong], *range(len(names))])
        kept = np.sort(np.argsort(-mistakes, kind="stable")[: MOST_CLASSES - 1])
        position = np.full(len(names), len(kept))
        position[kept] = range(len(kept))
        caption += f" The {len(kept)} most confused of {len(names)} classes are shown apart."
        names = [*(names[i] for i in kept), "(others)"]
        labels, predicted = position[labels], position[predicted]
    counts = np.zeros((len(names), len(names)), dtype=int)
    np.add.at(counts, (labels, predicted), 1)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes = svg.shaded_grid(shares, [[str(n or "") for n in line] for line in counts], names, names)
    axes.set(xlabel="predicted", ylabel="true")
    return finish(axes, "Confusion matrix", caption)


def _calibration(confidence: np.ndarray, correct: np.ndarray) -> Plot:
    bins = np.array_split(np.argsort(confidence), np.clip(len(correct) // 20, 1, CALIBRATION_BINS))
    claimed, achieved = 100 * np.array([(confidence[rows].mean(), correct[rows].mean()) for rows in bins]).T
    error = np.average(np.abs(claimed - achieved), weights=[len(rows) for rows in bins])
    lowest = max(0, min(claimed.min(), achieved.min()) - 10)
    axes = new_axes()
    axes.plot([lowest, 100], [lowest, 100], **GUIDE)
    axes.plot(claimed, achieved, "o-", color=BLUE)
    axes.set(xlabel="confidence, %", ylabel="accuracy, %")
    caption = f"Bins of equal size; below the line is overconfident. The mean gap is {error:.1f} points."
    return finish(axes, "Calibration", caption)


def _declining(curve: Curve) -> Plot:
    shown = np.unique(np.linspace(0, len(curve.answered) - 1, MOST_DOTS // 10).astype(int))
    axes = new_axes()
    axes.plot(100 * curve.answered[shown] / curve.answered[-1], 100 * curve.accuracy[shown], color=BLUE)
    sentences = []
    for target in TARGETS:
        if point := curve.reaching(target):
            axes.plot(100 * point["coverage"], 100 * point["accuracy"], "o", color=INK)
            sentences.append(
                f"For {target:.0%} accuracy, --min-confidence {point['min_confidence']:g} answers "
                f"{point['coverage']:.0%} of rows."
            )
        else:
            sentences.append(f"No confidence gives {target:.0%} accuracy on enough rows.")
    axes.set(xlabel="rows answered, %", ylabel="accuracy, %", xlim=(0, 102))
    return finish(axes, "Accuracy against coverage", " ".join(sentences))


def _predicted_against_true(predictions: Predictions) -> Plot:
    true, predicted = predictions.labels, predictions.predicted
    axes = new_axes()
    if len(true) <= MOST_DOTS:
        opacity = 0.7 if len(true) < 200 else 0.3
        axes.plot(true, predicted, "o", color=BLUE, alpha=opacity, markeredgewidth=0)
        caption = "A dot for each row."
    else:
        axes.hist2d(true, predicted, bins=30, cmin=1, cmap=SHADES, norm=LogNorm(vmin=0.5))
        caption = "Darker cells hold more rows."
    ends = [true.min(), true.max()]
    axes.plot(ends, ends, **GUIDE)
    axes.set(xlabel="true", ylabel="predicted")
    caption += f" The mean absolute error is {np.abs(true - predicted).mean():.3g}."
    return finish(axes, "Predicted against true", caption)


def _by_slice(predictions: Predictions) -> Iterator[Plot]:
    ways = {by: list(parts) for by, parts in groupby(slices(predictions), lambda part: part.by)}
    if not ways:
        return
    lines = sum(1 + len(parts) for parts in ways.values())
    axes = new_axes(max(2.7, 0.6 + 0.2 * lines), left=1.7)
    in_margin = partial(axes.text, transform=axes.get_yaxis_transform(), va="center", size=9)
    line = 0
    for by, parts in ways.items():
        in_margin(-0.67, line, by, weight="bold")
        for part in parts:
            line += 1
            in_margin(-0.62, line, part.name)
            in_margin(-0.05, line, f"{part.rows:,}", ha="right", color=GREY)
            axes.plot(100 * np.array(part.interval), [line, line], color=BLUE)
            axes.plot(100 * part.score, line, "o", color=BLUE, markersize=5)
        line += 1
    axes.set(ylim=(lines - 0.4, -0.6), yticks=[], xlabel=f"{metric_name(predictions.metric)} × 100")
    axes.spines["left"].set_visible(False)
    axes.grid(axis="x")
    yield finish(axes, "Scores by slice", "Each slice with its number of rows and its 95% interval.")
