"""Scores and losses over the course of training."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sloth.analysis.comparison import Standings
from sloth.analysis.report.svg import GREY, PALETTE, Plot, finish, new_axes
from sloth.analysis.wording import clip, metric_name
from sloth.runs.reading import Run, Series

MOST_POINTS = 300
MOST_SETTINGS = 6


def run_curves(run: Run) -> Iterator[Plot]:
    yield from _losses(run)
    yield from _scores(run)
    if "lr" in run.history:
        axes = _lines({"backbone": [run.history["lr"]]})
        axes.yaxis.set_major_formatter(lambda rate, _: f"{rate:.1e}".replace("e-0", "e-") if rate else "0")
        axes.set_ylim(bottom=0)
        yield finish(axes, "Learning rate")


def sweep_curves(table: Standings) -> Iterator[Plot]:
    name = "dev/overall" if table.is_overall else f"dev/{table.task}/{table.metric}"
    rows = list(dict.fromkeys([table.baselines[0], *table.rows]))[:MOST_SETTINGS]
    curves = {row.name: [run.history[name] for run in row.group.runs if name in run.history] for row in rows}
    if curves := {name: seeds for name, seeds in curves.items() if seeds}:
        caption = "A line for each seed."
        if len(rows) < len(table.rows):
            caption += " Only the baseline and the best settings are shown."
        yield finish(_lines(curves, scale=100), "Dev score during training", caption)


def _losses(run: Run) -> Iterator[Plot]:
    # Tasks first, so that each has the colour that its scores have.
    order = [*(f"loss/{name.split('/')[1]}" for name in run.history if name.count("/") == 2), *run.history]
    names = [name for name in dict.fromkeys(order) if name.startswith("loss/") and name in run.history]
    if len(names) == 2:
        names = [name for name in names if name != "loss/total"]  # it would lie on top of the only term
    if not names:
        return
    axes = _lines({name.removeprefix("loss/"): [run.history[name]] for name in names})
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
    names = {
        f"{task}/{metric}": f"{task} {metric_name(metric)}"
        for task, metric in logged
        if mains.get(task) == metric
    }
    if not names:
        return
    axes = _lines({label: [run.history[f"dev/{name}"]] for name, label in names.items()}, scale=100)
    for name, colour in zip(names, cycle(PALETTE)):
        if curve := run.history.get(f"train/{name}"):
            _draw(axes, curve, 100, color=colour, linestyle="--", linewidth=1, markerfacecolor="white")
    for epoch, step in run.history.get("step", []):
        if step == run.metrics.get("best_step"):
            axes.axvline(epoch, color=GREY, linewidth=1, linestyle=":")
            break
    caption = "Solid is dev, dashed a slice of train. The dotted line marks the model that was kept."
    yield finish(axes, "Scores × 100", caption)


def _lines(groups: Mapping[str, Sequence[Series]], scale: float = 1) -> Axes:
    labels = [clip(name, 54) for name in groups]
    columns = 54 // (max(map(len, labels)) + 7) or 1
    legend_height = 0.2 * math.ceil(len(labels) / columns)
    axes = new_axes(2.55 + legend_height, bottom=0.55 + legend_height)
    lines = [
        [_draw(axes, curve, scale, color=colour) for curve in curves]
        for curves, colour in zip(groups.values(), cycle(PALETTE))
    ]
    axes.set_xlabel("epoch")
    axes.grid(axis="y")
    handles = [first for first, *_ in lines]
    axes.figure.legend(handles, labels, loc="lower center", ncols=columns, borderaxespad=0, columnspacing=1)
    return axes


def _draw(axes: Axes, curve: Series, scale: float, **style: Any) -> Line2D:
    blocks = np.array_split(np.array(curve), min(len(curve), MOST_POINTS))
    epochs, values = np.array([block.mean(axis=0) for block in blocks]).T
    return axes.plot(epochs, scale * values, marker="o" if len(curve) < 15 else "", **style)[0]
