"""A comparison as a paper's figure: each task's learning curves, and under them its grid if it has one."""

from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sloth.errors import SlothError
from sloth.files import replacing
from sloth.reports.comparison import Comparison, ComparisonTable, Entry
from sloth.reports.groups import describe
from sloth.reports.html.svg import PALETTE, shade, styled
from sloth.reports.html.sweep_plots import curve_name, grid_of
from sloth.reports.paper_table import telling_keys
from sloth.reports.wording import clip, metric_name

PANEL = 3.3, 2.6  # inches: a column of a two-column paper
ABREAST = 3


def write_figure(comparison: Comparison, path: Path) -> None:
    tables = [table for table in comparison.tables if not table.is_overall] or comparison.tables
    curves = [table for table in tables if all(curve_name(table) in run.history for run in table.runs)]
    grids = [(table, grid) for table in tables if (grid := grid_of(table))]
    if not (curves or grids):
        raise SlothError(f"These runs have no curve of {tables[0].metric}, and no grid of two keys, to draw.")
    across = min(max(len(curves), len(grids)), ABREAST)
    above, below = (-(-len(panels) // across) for panels in (curves, grids))
    with styled(), matplotlib.rc_context({"pdf.fonttype": 42, "font.size": 9}):  # journals refuse Type 3
        figure = Figure((PANEL[0] * across, PANEL[1] * (above + below)), layout="constrained")
        places, colours = figure.add_gridspec(above + below, across), dict[str, str]()
        for at, table in enumerate(curves):
            _draw_curves(figure.add_subplot(places[at]), table, colours)
        for at, (table, grid) in enumerate(grids, above * across):
            axes = shade(figure.add_subplot(places[at]), *grid[:4], cell_width=2 / len(grid.columns))
            axes.set(title=_title(table), xlabel=grid.across, ylabel=grid.down.replace(", ", ",\n"))
        lines = {str(line.get_label()): line for axes in figure.axes for line in axes.lines}
        if len(lines) > 1:
            figure.legend(lines.values(), lines, loc="upper center", bbox_to_anchor=(0.5, 0))
        with replacing(path) as partial:
            figure.savefig(partial, format=path.suffix[1:].lower(), bbox_inches="tight")


def _draw_curves(axes: Axes, table: ComparisonTable, colours: dict[str, str]) -> None:
    """The mean over seeds, in a band of one standard deviation: of the baseline and the best settings."""
    for row in list(dict.fromkeys([table.baselines[0], *table.rows]))[: len(PALETTE)]:
        curves = [np.array(run.history[curve_name(table)]).T for run in row.group.runs]
        epochs = min((curve[0] for curve in curves), key=max)  # a seed may have stopped early
        values = table.scale * np.array([np.interp(epochs, *curve) for curve in curves])
        mean, spread = values.mean(0), values.std(0, ddof=int(len(values) > 1))
        colour = colours.setdefault(name := _name(table, row), PALETTE[len(colours) % len(PALETTE)])
        axes.plot(epochs, mean, color=colour, label=name, marker="o" if len(epochs) < 15 else "")
        if len(epochs) > 1:
            axes.fill_between(epochs, mean - spread, mean + spread, color=colour, alpha=0.18, linewidth=0)
        else:
            axes.vlines(epochs, mean - spread, mean + spread, color=colour, alpha=0.4, linewidth=4)
    split = curve_name(table).partition("/")[0]
    axes.set(
        title=_title(table).replace("test/", ""),
        xlabel="epoch",
        ylabel=split if split in ("dev", "train") else None,
    )
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.grid(axis="y")


def _name(table: ComparisonTable, row: Entry) -> str:
    return clip(
        describe({key: row.values[key] for key in telling_keys([table]) if key in row.values}) or row.name, 80
    )


def _title(table: ComparisonTable) -> str:
    return f"{clip(table.task, 30)}, {metric_name(table.metric)}" + " × 100" * (table.scale > 1)
