"""Scores and losses over the course of training."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from sloth.analysis.comparison import Table
from sloth.analysis.report.svg import GREY, PALETTE, Plot, finish, new_axes
from sloth.analysis.runs import Curve, Run
from sloth.analysis.wording import clip, metric_name

MOST_POINTS = 300
MOST_SETTINGS = 6


def run_curves(run: Run) -> Iterator[Plot]:
    history = run.history
    losses = {name.removeprefix("loss/"): [curve] for name, curve in history.items() if name[:5] == "loss/"}
    if losses:
        if len(losses) == 2:
            losses.pop("total", None)  # it would lie on top of the only term
        axes = _lines(losses)
        values = np.array([value for (curve,) in losses.values() for _, value in curve])
        values = values[np.isfinite(values) & (values > 0)]
        # A regulariser is often a thousandth of the task's loss.
        if values.size and values.max() > 100 * np.quantile(values, 0.2):
            axes.set_yscale("log", nonpositive="mask")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        yield finish(axes, "Training loss", "Each task and term before its weight.")

    # From the history, because a run that failed has curves but no scores.
    for task in dict.fromkeys(name.split("/")[1] for name in history if name.count("/") == 2):
        metric = "accuracy" if f"dev/{task}/accuracy" in history else "pearson"
        names = {split: f"{split}/{task}/{metric}" for split in ("dev", "train")}
        if curves := {split: [history[name]] for split, name in names.items() if name in history}:
            axes = _lines(curves, scale=100)
            caption = "Train is a fixed slice of it."
            if (kept := _best_epoch(run)) is not None:
                axes.axvline(kept, color=GREY, linewidth=0.8, linestyle=":")
                caption += " The dotted line marks the model that was kept."
            yield finish(axes, f"{task}: {metric_name(metric)} × 100", caption)


def sweep_curves(table: Table) -> Iterator[Plot]:
    name = "dev/overall" if len(table.tasks) > 1 else f"dev/{table.task}/{table.metric}"
    rows = list(dict.fromkeys([table.baselines[0], *table.rows]))[:MOST_SETTINGS]
    curves = {row.name: [run.history[name] for run in row.group.runs if name in run.history] for row in rows}
    if curves := {name: seeds for name, seeds in curves.items() if seeds}:
        caption = "A line for each seed."
        if len(rows) < len(table.rows):
            caption += " Only the baseline and the best settings are shown."
        yield finish(_lines(curves, scale=100, legend_columns=1), "Dev score during training", caption)


def _lines(groups: Mapping[str, Sequence[Curve]], scale: float = 1, legend_columns: int = 3) -> Axes:
    legend_height = 0.2 * -(-len(groups) // legend_columns)
    axes = new_axes(2.55 + legend_height, bottom=0.55 + legend_height)
    handles = []
    for curves, colour in zip(groups.values(), cycle(PALETTE)):
        for curve in curves:
            blocks = np.array_split(np.array(curve), min(len(curve), MOST_POINTS))
            epochs, values = np.array([block.mean(axis=0) for block in blocks]).T
            (line,) = axes.plot(epochs, scale * values, color=colour, marker="o" if len(curve) < 15 else "")
        handles.append(line)
    axes.set_xlabel("epoch")
    axes.grid(axis="y")
    labels = [clip(name, 54 // legend_columns) for name in groups]
    axes.figure.legend(
        handles, labels, loc="lower center", ncols=legend_columns, borderaxespad=0, labelspacing=0.4
    )
    return axes


def _best_epoch(run: Run) -> float | None:
    steps = run.history.get("step", [])
    return next((epoch for epoch, step in steps if step == run.metrics.get("best_step")), None)
