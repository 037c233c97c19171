"""The matplotlib style and the drawing steps that the report's plots and a paper's figure share."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

INK = "#1f2933"
GREY = "#66727f"
LIGHT_GREY = "#e1e5ea"
BLUE = "#2563a8"
GREEN = "#1b7f5c"
RED = "#b5402f"
AMBER = "#c07f12"
PALETTE = [BLUE, AMBER, GREEN, RED, "#7a5aa6", "#3a9fb5", "#b0628f", GREY]
SHADES = LinearSegmentedColormap.from_list("shades", ["#f3f7fb", "#8db4dc", "#17457a"])
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": ":"}
MAX_MARKED_POINTS = 14
MIN_FONT_SIZE = 5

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
    "grid.color": LIGHT_GREY,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 9,
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw in sloth's style inside the block, and give the user's matplotlib settings back after it."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(STYLE)  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        yield


def marker_for(points: int) -> str:
    """Return the marker for a curve with this many points: a dot if they are few, and otherwise none."""
    if points <= MAX_MARKED_POINTS:
        return "o"
    return ""


def draw_heat_map(
    axes: Axes,
    shades: np.ndarray,
    texts: list[list[str]],
    rows: list[str],
    columns: list[str],
    cell_width: float,
    rotate_columns: bool = False,
) -> None:
    """Draw a grid of shaded cells, each with its text if that fits.

    Args:
        axes: Where to draw.
        shades: Each cell's shade from 0 to 1, with shape [rows, columns]. NaN leaves a cell blank.
        texts: Each cell's text.
        rows: The label of each row.
        columns: The label of each column.
        cell_width: The width of a cell in inches, which decides the font size.
        rotate_columns: Whether to write the columns' labels vertically.
    """
    axes.pcolormesh(shades, cmap=SHADES, vmin=0, vmax=1, edgecolors="white", linewidth=1)
    longest = max(len(text) for line in texts for text in line)
    font_size = min(10.0, 100 * cell_width / max(longest, 1))
    for (row, column), shade in np.ndenumerate(shades):
        text = texts[row][column]
        if text and font_size >= MIN_FONT_SIZE:
            colour = "white" if shade > 0.65 else INK
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", c=colour, size=font_size)
    axes.set_xticks(np.arange(len(columns)) + 0.5, columns, rotation=90 if rotate_columns else 0, size=9)
    axes.set_yticks(np.arange(len(rows)) + 0.5, rows, size=9)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
