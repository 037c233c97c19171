"""A comparison as pictures: the differences, the grid, and the curves."""

from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sloth.reports.comparison import ComparisonTable, Entry
from sloth.reports.groups import by_value, cell_of, describe
from sloth.reports.html import svg
from sloth.reports.html.svg import AMBER, GREEN, GREY, GUIDE, PALETTE, RED, Plot, finish, new_axes
from sloth.reports.wording import clip, metric_name

VERDICT_COLOURS = {"better": GREEN, "worse": RED, "unclear": AMBER, "needs seeds": AMBER}
MOST_LINES = 30
MOST_CURVES = 6
SHOTS = "dataset.shots"


def comparison_plots(table: ComparisonTable) -> Iterator[Plot]:
    for plots in (_learning_curve, _forest, _heat_map, _dev_curves):
        yield from plots(table)


def _learning_curve(table: ComparisonTable) -> Iterator[Plot]:
    """A line for each setting of the other keys."""
    if SHOTS not in table.keys or not all(_train_rows(row) for row in table.rows):
        return
    by_name: dict[str, list[Entry]] = {}
    for row in sorted(table.rows, key=_train_rows):
        name = describe({key: value for key, value in row.values.items() if key != SHOTS})
        by_name.setdefault(name, []).append(row)
    lines = dict([(name, rows) for name, rows in by_name.items() if len(rows) > 1][: len(PALETTE)])
    if not lines:
        return
    axes = new_axes()
    for (name, rows), colour in zip(lines.items(), PALETTE, strict=False):
        sizes, means, spreads = np.array([(_train_rows(row), row.mean, row.sd or 0) for row in rows]).T
        axes.errorbar(
            sizes, table.scale * means, table.scale * spreads, marker="o", c=colour, label=clip(name, 40)
        )
    ticks = sorted({round(_train_rows(row)) for row in next(iter(lines.values()))})
    axes.set(
        xscale="log", xlabel="train rows", ylabel=metric_name(table.metric) + " × 100" * (table.scale > 1)
    )
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    if len(lines) > 1:
        axes.legend()
    *_, before, last = max(lines.values(), key=lambda rows: rows[-1].mean)
    caption = (
        f"The last step, from {_train_rows(before):,.0f} to {_train_rows(last):,.0f} rows, gave "
        f"{table.show(last.mean - before.mean, '+')} points. Bars are one standard deviation over seeds."
    )
    yield finish(axes, "Would more labels help?", caption)


def _train_rows(row: Entry) -> float:
    return fmean(run.metrics.get("train_rows", 0) for run in row.group.runs)


def _forest(table: ComparisonTable) -> Iterator[Plot]:
    tested = [(row, row.difference) for row in table.rows if row.difference]
    if not tested:
        return
    shown = tested[:MOST_LINES]
    axes = new_axes(0.7 + 0.4 * len(shown), left=0.2)
    for line, (row, found) in enumerate(shown):
        colour = VERDICT_COLOURS.get(row.verdict, GREY)
        axes.plot([table.scale * found.low, table.scale * found.high], [line, line], color=colour)
        axes.plot(table.scale * found.estimate, line, "o", color=colour, markersize=6)
        # Above its line, because a name may be as wide as the plot.
        backing = {"facecolor": "white", "linewidth": 0, "pad": 1}
        place = axes.get_yaxis_transform()
        axes.text(0, line - 0.25, clip(row.name, 60), transform=place, size=9, bbox=backing)
    axes.axvline(0, **GUIDE)
    axes.set(ylim=(len(shown) - 0.6, -0.8), yticks=[], xlabel="points gained over the baseline")
    axes.spines["left"].set_visible(False)
    caption = "Green and red hold after the correction; amber is undecided; grey is within noise."
    if len(shown) < len(tested):
        caption += f" The best {len(shown)} are shown."
    yield finish(axes, "Differences, with 95% intervals", caption)


class Grid(NamedTuple):
    shades: np.ndarray  # from 0 for the worst mean to 1 for the best
    texts: list[list[str]]
    rows: list[str]
    columns: list[str]
    down: str  # the keys of the rows
    across: str


def grid_of(table: ComparisonTable) -> Grid | None:
    """The key with the most values runs across, and the combinations of the others run down."""
    if len(keys := [key for key in table.keys if not key.endswith(".code")]) < 2:
        return None
    cells = [({key: cell_of(row.values, key) for key in keys}, row.mean) for row in table.rows]
    across = max(keys[::-1], key=lambda key: len({own[key] for own, _ in cells}))
    down = [key for key in keys if key != across]
    means = {(tuple(own[key] for key in down), own[across]): mean for own, mean in cells}
    lines = sorted({line for line, _ in means}, key=lambda line: [by_value(cell) for cell in line])
    columns = sorted({column for _, column in means}, key=by_value)
    is_sparse = len(means) < max(len(lines) * len(columns) / 2, len(cells)) or len(means) == len(lines)
    if is_sparse or max(len(lines), len(columns)) > MOST_LINES:
        return None  # a random search, or keys that move together: no grid to show

    grid = np.array([[means.get((line, column), np.nan) for column in columns] for line in lines])
    shades = (grid - np.nanmin(grid)) / (np.nanmax(grid) - np.nanmin(grid) or 1)
    texts = [["" if np.isnan(mean) else table.show(mean) for mean in line] for line in grid]
    rows = [", ".join(line) for line in lines]
    return Grid(1 - shades if table.is_error else shades, texts, rows, columns, ", ".join(down), across)


def _heat_map(table: ComparisonTable) -> Iterator[Plot]:
    if grid := grid_of(table):
        axes = svg.shaded_grid(*grid[:4])
        axes.set_xlabel(clip(grid.across, 40))
        caption = f"Rows: {grid.down}. Shades run from the worst mean to the best, even if that gap is noise."
        yield finish(axes, "The grid", caption)


def curve_name(table: ComparisonTable) -> str:
    """Of the table's metric, in history.csv."""
    if table.is_overall:
        return "dev/overall"
    if table.metric in table.runs[0].history:
        return table.metric
    split, _, metric = table.metric.rpartition("/")
    return f"{'train' if split == 'train' else 'dev'}/{table.task}/{metric}"


def _dev_curves(table: ComparisonTable) -> Iterator[Plot]:
    name = curve_name(table)
    rows = list(dict.fromkeys([table.baselines[0], *table.rows]))[:MOST_CURVES]
    curves = {row.name: [run.history[name] for run in row.group.runs if name in run.history] for row in rows}
    if curves := {name: seeds for name, seeds in curves.items() if seeds}:
        caption = "A line for each seed."
        if len(rows) < len(table.rows):
            caption += " Only the baseline and the best settings are shown."
        yield finish(svg.curves_by_epoch(curves, table.scale), "Dev score during training", caption)
