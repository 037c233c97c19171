"""Laying out the report's plots, and turning them into inline SVG."""

import io
import math
import re
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sloth.reports.drawing import PALETTE, draw_heat_map, marker_for
from sloth.reports.runs.reading import Series
from sloth.reports.wording import clip

MAX_CURVE_POINTS = 300
LEGEND_CHARACTERS = 54  # that fit across a plot
# In inches. Three plots fit side by side on a wide screen, and one is still legible on a phone.
WIDTH = 4.4
RIGHT_MARGIN = 0.2
TOP_MARGIN = 0.1
CHARACTER_WIDTH = 0.075


class Plot(NamedTuple):
    """A finished plot for the report, with its title and caption."""

    title: str
    caption: str
    svg: Markup


def new_axes(height: float = 2.7, left: float = 0.65, bottom: float = 0.5) -> Axes:
    """Make the axes of a new plot. Its margins are fixed, as a layout engine would double a page's time.

    Args:
        height: The plot's height, in inches.
        left: The left margin, in inches.
        bottom: The bottom margin, in inches.
    """
    inner_width = WIDTH - left - RIGHT_MARGIN
    inner_height = height - bottom - TOP_MARGIN
    box = (left / WIDTH, bottom / height, inner_width / WIDTH, inner_height / height)
    axes = Figure(figsize=(WIDTH, height)).add_axes(box)
    axes.locator_params(nbins=5)
    return axes


def to_plot(axes: Axes, title: str, caption: str = "") -> Plot:
    """Render a drawing as SVG that can stand inside the page.

    Args:
        axes: The drawing.
        title: The heading above it.
        caption: The sentences below it.
    """
    text = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)  # type: ignore[union-attr]
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # these ids would repeat from plot to plot
    return Plot(title, caption, Markup(svg))  # matplotlib has escaped the text


def heat_map(shades: np.ndarray, texts: list[list[str]], rows: list[str], columns: list[str]) -> Axes:
    """Draw a heat map in a new plot whose margins fit its labels.

    Args:
        shades: Each cell's shade from 0 to 1, with shape [rows, columns]. NaN leaves a cell blank.
        texts: Each cell's text.
        rows: The label of each row.
        columns: The label of each column.
    """
    rows = [clip(name, 16) for name in rows]
    columns = [clip(name, 16) for name in columns]
    left = 0.45 + CHARACTER_WIDTH * max(map(len, rows))
    cell_width = (WIDTH - left - RIGHT_MARGIN) / len(columns)
    label_width = CHARACTER_WIDTH * max(map(len, columns))
    rotate_columns = label_width > cell_width
    bottom = 0.5
    if rotate_columns:
        bottom += label_width
    axes = new_axes(bottom + max(2.2, 0.19 * len(rows)), left=left, bottom=bottom)
    draw_heat_map(axes, shades, texts, rows, columns, cell_width, rotate_columns)
    return axes


def curves_by_epoch(curves_by_name: Mapping[str, Sequence[Series]], scale: float = 1) -> Axes:
    """Draw curves against the epoch in a new plot, with a legend below it.

    Args:
        curves_by_name: For each entry of the legend, the curves that get its colour.
        scale: What the values are multiplied by.
    """
    labels = [clip(name, LEGEND_CHARACTERS) for name in curves_by_name]
    entry_characters = max(map(len, labels)) + 7  # with its sample of the line
    columns = max(1, LEGEND_CHARACTERS // entry_characters)
    legend_height = 0.2 * math.ceil(len(labels) / columns)
    axes = new_axes(2.55 + legend_height, bottom=0.55 + legend_height)

    handles = []
    for curves, colour in zip(curves_by_name.values(), cycle(PALETTE)):
        lines = [draw_curve(axes, curve, scale, color=colour) for curve in curves]
        handles.append(lines[0])
    axes.set_xlabel("epoch")
    axes.grid(axis="y")
    axes.figure.legend(handles, labels, loc="lower center", ncols=columns, borderaxespad=0, columnspacing=1)
    return axes


def draw_curve(axes: Axes, curve: Series, scale: float, **style: Any) -> Line2D:
    """Draw one curve. A long one is averaged in blocks, to keep the page small.

    Args:
        axes: Where to draw.
        curve: Its (epoch, value) points.
        scale: What the values are multiplied by.
        **style: Options for `Axes.plot`.
    """
    blocks = np.array_split(np.array(curve), min(len(curve), MAX_CURVE_POINTS))
    epochs, values = np.array([block.mean(axis=0) for block in blocks]).T
    (line,) = axes.plot(epochs, scale * values, marker=marker_for(len(curve)), **style)
    return line
