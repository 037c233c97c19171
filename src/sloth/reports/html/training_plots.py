"""The report's plots of how a run's training went: losses, scores, learning rate and gradient norm."""

import re
from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from sloth.reports.drawing import GREY, PALETTE
from sloth.reports.html.svg import Plot, curves_by_epoch, draw_curve, to_plot
from sloth.reports.runs.reading import GRADIENT_NORM, Run, Series
from sloth.reports.wording import metric_name


def training_plots(run: Run) -> Iterator[Plot]:
    """Plot each kind of curve that a run's history.csv has."""
    yield from _training_losses(run)
    yield from _dev_losses(run)
    yield from _scores(run)
    if "lr" in run.history:
        axes = curves_by_epoch({"backbone": [run.history["lr"]]})
        axes.yaxis.set_major_formatter(lambda rate, _: _format_learning_rate(rate))
        axes.set_ylim(bottom=0)
        yield to_plot(axes, "Learning rate")
    if GRADIENT_NORM in run.history:
        axes = curves_by_epoch({"all trained weights": [run.history[GRADIENT_NORM]]})
        _use_log_scale_if_wide(axes, [run.history[GRADIENT_NORM]])
        yield to_plot(axes, "Gradient norm", "Before clipping.")


def main_plots(run: Run) -> Iterator[Plot]:
    """Plot only a run's training losses and its scores."""
    yield from _training_losses(run)
    yield from _scores(run)


def _format_learning_rate(rate: float) -> str:
    if rate == 0:
        return "0"
    return f"{rate:.1e}".replace("e-0", "e-")


def _dev_metrics(run: Run) -> list[tuple[str, str]]:
    """List the task and metric of each dev curve. A run that failed has curves, but no scores to list."""
    matches = [re.fullmatch("dev/(.+)/(.+)", name) for name in run.history]
    return [(match[1], match[2]) for match in matches if match]


def _training_losses(run: Run) -> Iterator[Plot]:
    # Tasks come first, so that each has the colour that its scores have.
    task_losses = [f"loss/{task}" for task, _ in _dev_metrics(run)]
    candidates = dict.fromkeys([*task_losses, *run.history])
    names = [name for name in candidates if name.startswith("loss/") and name in run.history]
    if len(names) == 2:
        names = [name for name in names if name != "loss/total"]  # it would lie on top of the only term
    if not names:
        return
    axes = curves_by_epoch({name.removeprefix("loss/"): [run.history[name]] for name in names})
    _use_log_scale_if_wide(axes, [run.history[name] for name in names])
    yield to_plot(axes, "Training loss", "Each task and term before its weight.")


def _use_log_scale_if_wide(axes: Axes, curves: Sequence[Series]) -> None:
    """Use a log scale if the values span orders of magnitude, as a task's loss and a regulariser often do."""
    values = np.array([value for curve in curves for _, value in curve if 0 < value < np.inf])
    if values.size and values.max() > 100 * np.quantile(values, 0.2):
        axes.set_yscale("log", nonpositive="mask")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()


def _dev_losses(run: Run) -> Iterator[Plot]:
    curves = {
        task: [run.history[f"dev/{task}/loss"]] for task, metric in _dev_metrics(run) if metric == "loss"
    }
    if curves:
        axes = curves_by_epoch(curves)
        _mark_best_step(axes, run)
        yield to_plot(
            axes, "Dev loss", "Each task's own loss. The dotted line marks the model that was kept."
        )


def _scores(run: Run) -> Iterator[Plot]:
    logged = _dev_metrics(run)
    main_metrics = {task: metric for task, metric in logged if metric in ("accuracy", "pearson")}
    main_metrics |= {task: run.main_metric(task) for task in run.tasks}
    shown = [(task, metric) for task, metric in logged if main_metrics.get(task) == metric]
    if not shown:
        return

    curves = {
        f"{task} {metric_name(metric)}": [run.history[f"dev/{task}/{metric}"]] for task, metric in shown
    }
    axes = curves_by_epoch(curves, scale=100)
    for (task, metric), colour in zip(shown, cycle(PALETTE)):
        train_curve = run.history.get(f"train/{task}/{metric}")
        if train_curve:
            draw_curve(axes, train_curve, 100, color=colour, ls="--", linewidth=1, markerfacecolor="white")
    _mark_best_step(axes, run)
    caption = "Solid is dev, dashed a slice of train. The dotted line marks the model that was kept."
    yield to_plot(axes, "Scores × 100", caption)


def _mark_best_step(axes: Axes, run: Run) -> None:
    for epoch, step in run.history.get("step", []):
        if step == run.metrics.get("best_step"):
            axes.axvline(epoch, color=GREY, linewidth=1, linestyle=":")
            return
