"""A comparison as a figure for a paper: each task's learning curves, and under them any grid's heat maps."""

import math
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sloth.errors import SlothError
from sloth.files import replacing
from sloth.reports.comparison.paper_table import distinguishing_keys
from sloth.reports.comparison.plotting import HeatMap, curve_name, heat_map_of, rows_to_plot
from sloth.reports.comparison.table import Comparison, ComparisonTable, Row
from sloth.reports.drawing import PALETTE, draw_heat_map, marker_for, styled
from sloth.reports.runs.settings import describe
from sloth.reports.wording import clip, metric_name

PANEL_WIDTH = 3.3  # inches: a column of a two-column paper
PANEL_HEIGHT = 2.6
MAX_PANELS_ACROSS = 3
PAPER_STYLE = {"pdf.fonttype": 42, "font.size": 9}  # journals refuse Type 3 fonts


def write_figure(comparison: Comparison, path: Path) -> None:
    """Draw a comparison's curves and heat maps, and save them as one figure.

    Args:
        comparison: A comparison with at least one table.
        path: The file to write, whose suffix chooses PDF or SVG.

    Raises:
        SlothError: If the runs have neither curves nor a grid.
    """
    tables = [table for table in comparison.tables if not table.is_overall] or comparison.tables
    tables_with_curves = [table for table in tables if _has_curves(table)]
    heat_maps = {}
    for table in tables:
        heat_map = heat_map_of(table)
        if heat_map:
            heat_maps[table] = heat_map
    if not (tables_with_curves or heat_maps):
        raise SlothError(f"These runs have no curve of {tables[0].metric}, and no grid of two keys, to draw.")

    columns = min(max(len(tables_with_curves), len(heat_maps)), MAX_PANELS_ACROSS)
    curve_rows = math.ceil(len(tables_with_curves) / columns)
    rows = curve_rows + math.ceil(len(heat_maps) / columns)
    with styled(), matplotlib.rc_context(PAPER_STYLE):  # type: ignore[arg-type]
        figure = Figure((PANEL_WIDTH * columns, PANEL_HEIGHT * rows), layout="constrained")
        panels = figure.add_gridspec(rows, columns)
        colours: dict[str, str] = {}  # by setting, so that each has one colour in every panel
        for index, table in enumerate(tables_with_curves):
            _draw_curves(figure.add_subplot(panels[index]), table, colours)
        for index, (table, heat_map) in enumerate(heat_maps.items(), start=curve_rows * columns):
            _draw_grid(figure.add_subplot(panels[index]), table, heat_map)

        lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
        if len(lines) > 1:
            figure.legend(lines.values(), lines, loc="upper center", bbox_to_anchor=(0.5, 0))
        with replacing(path) as partial:
            figure.savefig(partial, format=path.suffix[1:].lower(), bbox_inches="tight")


def _has_curves(table: ComparisonTable) -> bool:
    return table.is_dev and all(curve_name(table) in run.history for run in table.runs)


def _draw_curves(axes: Axes, table: ComparisonTable, colours: dict[str, str]) -> None:
    """Draw the baseline's and the best settings' mean curves, each in a band of one standard deviation."""
    for row in rows_to_plot(table, len(PALETTE)):
        curves = [np.array(run.history[curve_name(table)]).T for run in row.runs]  # each is [2, points]
        epochs = min((curve[0] for curve in curves), key=max)  # a seed may have stopped early
        values = table.scale * np.array([np.interp(epochs, *curve) for curve in curves])  # [seeds, points]
        mean = values.mean(0)
        spread = np.zeros_like(mean)
        if len(values) > 1:
            spread = values.std(0, ddof=1)

        name = _legend_name(table, row)
        colour = colours.setdefault(name, PALETTE[len(colours) % len(PALETTE)])
        axes.plot(epochs, mean, color=colour, label=name, marker=marker_for(len(epochs)))
        if len(epochs) > 1:
            axes.fill_between(epochs, mean - spread, mean + spread, color=colour, alpha=0.18, linewidth=0)
        else:
            axes.vlines(epochs, mean - spread, mean + spread, color=colour, alpha=0.4, linewidth=4)

    axes.set(title=_title(table).replace("test/", ""), xlabel="epoch")
    split = curve_name(table).partition("/")[0]
    if split in ("dev", "train"):
        axes.set_ylabel(split)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.grid(axis="y")


def _draw_grid(axes: Axes, table: ComparisonTable, heat_map: HeatMap) -> None:
    cell_width = 2 / len(heat_map.columns)
    draw_heat_map(axes, heat_map.shades, heat_map.texts, heat_map.rows, heat_map.columns, cell_width)
    axes.set(title=_title(table), xlabel=heat_map.column_key, ylabel=heat_map.row_keys.replace(", ", ",\n"))


def _legend_name(table: ComparisonTable, row: Row) -> str:
    values = {key: row.values[key] for key in distinguishing_keys([table]) if key in row.values}
    return clip(row.label or describe(values) or row.name, 80)


def _title(table: ComparisonTable) -> str:
    title = f"{clip(table.subject, 30)}, {metric_name(table.metric)}"
    if table.scale > 1:
        title += " × 100"
    return title
