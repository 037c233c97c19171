"""Matplotlib figures as inline SVG, all in one style."""

import io
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import cycle
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sloth.reports.runs.reading import Series
from sloth.reports.wording import clip

INK, GREY, RULE = "#1f2933", "#66727f", "#e1e5ea"
BLUE, GREEN, RED, AMBER = "#2563a8", "#1b7f5c", "#b5402f", "#c07f12"
PALETTE = [BLUE, AMBER, GREEN, RED, "#7a5aa6", "#3a9fb5", "#b0628f", GREY]
SHADES = LinearSegmentedColormap.from_list("shades", ["#f3f7fb", "#8db4dc", "#17457a"])
GUIDE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}  # a line to judge the data by
MOST_POINTS = 300  # of a curve
WIDTH = 4.4  # inches: three abreast on a wide screen, and still legible alone on a phone

STYLE = {
    "svg.fonttype": "none",  # the browser draws the text, so any script shows
    "svg.hashsalt": "sloth",  # the same run gives the same page
    "text.parse_math": False,  # a label may hold `$`
    "font.size": 10,
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": GREY,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "grid.color": RULE,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


class Plot(NamedTuple):
    title: str
    caption: str
    svg: Markup


@contextmanager
def styled() -> Iterator[None]:
    """Draw inside this. It sets aside the user's matplotlibrc, and puts it back."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        yield


def new_axes(height: float = 2.7, left: float = 0.65, bottom: float = 0.5) -> Axes:
    """Margins are in inches, and fixed: a layout engine would double the time a page takes."""
    box = (left / WIDTH, bottom / height, (WIDTH - left - 0.2) / WIDTH, (height - bottom - 0.1) / height)
    axes = Figure(figsize=(WIDTH, height)).add_axes(box)
    axes.locator_params(nbins=5)
    return axes


def finish(axes: Axes, title: str, caption: str = "") -> Plot:
    text = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    axes.figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)  # type: ignore[union-attr]
    svg = text.getvalue()
    svg = svg[svg.index("<svg") :]
    svg = re.sub(r'<g id="[^"]*"', "<g", svg)  # they would repeat from plot to plot
    return Plot(title, caption, Markup(svg))  # matplotlib has escaped the text


def shaded_grid(shades: np.ndarray, texts: list[list[str]], rows: list[str], columns: list[str]) -> Axes:
    """Cells shaded from 0 to 1 (NaN is blank), with their texts where there is room."""
    rows, columns = ([clip(name, 16) for name in names] for names in (rows, columns))
    left = 0.45 + 0.075 * max(map(len, rows))
    cell_width = (WIDTH - left - 0.2) / len(columns)
    label_width = 0.075 * max(map(len, columns))
    upright = label_width > cell_width
    bottom = 0.5 + (label_width if upright else 0)
    axes = new_axes(bottom + max(2.2, 0.19 * len(rows)), left=left, bottom=bottom)
    return shade(axes, shades, texts, rows, columns, cell_width, upright)


def shade(
    axes: Axes,
    shades: np.ndarray,
    texts: list[list[str]],
    rows: list[str],
    columns: list[str],
    cell_width: float,
    upright: bool = False,
) -> Axes:
    axes.pcolormesh(shades, cmap=SHADES, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    longest = max(len(text) for line in texts for text in line)
    size = min(10.0, 100 * cell_width / max(longest, 1))
    for (row, column), depth in np.ndenumerate(shades):
        if (text := texts[row][column]) and size >= 5:
            colour = "white" if depth > 0.65 else INK
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", c=colour, size=size)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90 if upright else 0, size=9)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows, size=9)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    return axes


def curves_by_epoch(groups: Mapping[str, Sequence[Series]], scale: float = 1) -> Axes:
    labels = [clip(name, 54) for name in groups]
    columns = 54 // (max(map(len, labels)) + 7) or 1
    legend_height = 0.2 * math.ceil(len(labels) / columns)
    axes = new_axes(2.55 + legend_height, bottom=0.55 + legend_height)
    lines = [
        [draw_curve(axes, curve, scale, color=colour) for curve in curves]
        for curves, colour in zip(groups.values(), cycle(PALETTE))
    ]
    axes.set_xlabel("epoch")
    axes.grid(axis="y")
    handles = [first for first, *_ in lines]
    axes.figure.legend(handles, labels, loc="lower center", ncols=columns, borderaxespad=0, columnspacing=1)
    return axes


def draw_curve(axes: Axes, curve: Series, scale: float, **style: Any) -> Line2D:
    blocks = np.array_split(np.array(curve), min(len(curve), MOST_POINTS))
    epochs, values = np.array([block.mean(axis=0) for block in blocks]).T
    return axes.plot(epochs, scale * values, marker="o" if len(curve) < 15 else "", **style)[0]
