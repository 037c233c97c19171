"""The report's plots of a comparison: the learning curve, the differences, the grid and the dev curves."""

from collections.abc import Iterator

import numpy as np

from sloth.reports.comparison.plotting import curve_name, heat_map_of, rows_to_plot
from sloth.reports.comparison.table import ComparisonTable, Row
from sloth.reports.drawing import AMBER, GREEN, GREY, PALETTE, RED, REFERENCE_LINE
from sloth.reports.html.svg import Plot, curves_by_epoch, heat_map, new_axes, to_plot
from sloth.reports.runs.settings import describe
from sloth.reports.wording import clip, metric_name

VERDICT_COLOURS = {"better": GREEN, "worse": RED, "unclear": AMBER, "needs seeds": AMBER}
MAX_DIFFERENCES = 30
MAX_CURVES = 6
SHOTS = "dataset.shots"


def comparison_plots(table: ComparisonTable) -> Iterator[Plot]:
    """Draw each plot that a comparison's table has the data for."""
    yield from _learning_curve(table)
    yield from _forest_plot(table)
    yield from _grid(table)
    if table.is_dev:
        yield from _dev_curves(table)


def _learning_curve(table: ComparisonTable) -> Iterator[Plot]:
    """Plot the score against the number of train rows, for a sweep over `dataset.shots`."""
    lines = _rows_by_other_keys(table)
    if not lines:
        return

    axes = new_axes()
    for (name, rows), colour in zip(lines.items(), PALETTE, strict=False):
        sizes = [_train_rows(row) for row in rows]
        means = table.scale * np.array([row.mean for row in rows])
        spreads = table.scale * np.array([row.sd or 0 for row in rows])
        axes.errorbar(sizes, means, spreads, marker="o", c=colour, label=clip(name, 40))
    label = metric_name(table.metric)
    if table.scale > 1:
        label += " × 100"
    axes.set(xscale="log", xlabel="train rows", ylabel=label)
    first_line = next(iter(lines.values()))
    ticks = sorted({round(_train_rows(row)) for row in first_line})
    axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
    axes.minorticks_off()
    if len(lines) > 1:
        axes.legend()

    *_, before, last = max(lines.values(), key=lambda rows: rows[-1].mean)
    gain = table.format_score(last.mean - before.mean, "+")
    caption = (
        f"The last step, from {_train_rows(before):,.0f} to {_train_rows(last):,.0f} rows, gave "
        f"{gain} points. Bars are one standard deviation over seeds."
    )
    yield to_plot(axes, "Would more labels help?", caption)


def _rows_by_other_keys(table: ComparisonTable) -> dict[str, list[Row]]:
    """Group the rows that differ only in `dataset.shots` into curves, ordered by training set size."""
    if SHOTS not in table.keys or not all(_train_rows(row) for row in table.rows):
        return {}
    by_name: dict[str, list[Row]] = {}
    for row in sorted(table.rows, key=_train_rows):
        name = describe({key: value for key, value in row.values.items() if key != SHOTS})
        by_name.setdefault(name, []).append(row)
    lines = [(name, rows) for name, rows in by_name.items() if len(rows) > 1]
    return dict(lines[: len(PALETTE)])


def _train_rows(row: Row) -> float:
    return row.mean_of("train_rows") or 0


def _forest_plot(table: ComparisonTable) -> Iterator[Plot]:
    tested = [(row, row.difference) for row in table.rows if row.difference]
    if not tested:
        return
    shown = tested[:MAX_DIFFERENCES]
    axes = new_axes(0.7 + 0.4 * len(shown), left=0.2)
    background = {"facecolor": "white", "linewidth": 0, "pad": 1}
    for line, (row, gain) in enumerate(shown):
        colour = VERDICT_COLOURS.get(row.verdict, GREY)
        axes.plot([table.scale * gain.low, table.scale * gain.high], [line, line], color=colour)
        axes.plot(table.scale * gain.estimate, line, "o", color=colour, markersize=6)
        # The name goes above its line, because it may be as wide as the plot.
        axes.text(
            0, line - 0.25, clip(row.name, 60), transform=axes.get_yaxis_transform(), size=9, bbox=background
        )
    axes.axvline(0, **REFERENCE_LINE)
    axes.set(ylim=(len(shown) - 0.6, -0.8), yticks=[], xlabel="points gained over the baseline")
    axes.spines["left"].set_visible(False)
    caption = "Green and red hold after the correction; amber is undecided; grey is within noise."
    if len(shown) < len(tested):
        caption += f" The best {len(shown)} are shown."
    yield to_plot(axes, "Differences, with 95% intervals", caption)


def _grid(table: ComparisonTable) -> Iterator[Plot]:
    grid = heat_map_of(table)
    if grid is None:
        return
    axes = heat_map(grid.shades, grid.texts, grid.rows, grid.columns)
    axes.set_xlabel(clip(grid.column_key, 40))
    caption = f"Rows: {grid.row_keys}. Shades run from the worst mean to the best, even if that gap is noise."
    yield to_plot(axes, "The grid", caption)


def _dev_curves(table: ComparisonTable) -> Iterator[Plot]:
    name = curve_name(table)
    rows = rows_to_plot(table, MAX_CURVES)
    curves_by_row = {}
    for row in rows:
        curves = [run.history[name] for run in row.runs if name in run.history]
        if curves:
            curves_by_row[row.name] = curves
    if not curves_by_row:
        return
    caption = "A line for each seed."
    if len(rows) < len(table.rows):
        caption += " Only the baseline and the best settings are shown."
    yield to_plot(curves_by_epoch(curves_by_row, table.scale), "Dev score during training", caption)
