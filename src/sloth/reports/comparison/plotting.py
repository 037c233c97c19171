"""What the plots of a comparison show: a table's learning curves, and its grid of two or more keys."""

from typing import NamedTuple

import numpy as np

from sloth.reports.comparison.table import ComparisonTable, Row
from sloth.reports.runs.settings import format_value, value_order

MAX_GRID_SIDE = 30


class HeatMap(NamedTuple):
    """A grid search's mean scores, laid out by the values of its keys.

    Attributes:
        shades: For each cell, 0 for the worst mean up to 1 for the best, and NaN if it has no run.
        texts: Each cell's mean as text.
        rows: The label of each row.
        columns: The label of each column.
        row_keys: The keys whose values label the rows, joined by commas.
        column_key: The key whose values label the columns.
    """

    shades: np.ndarray
    texts: list[list[str]]
    rows: list[str]
    columns: list[str]
    row_keys: str
    column_key: str


def heat_map_of(table: ComparisonTable) -> HeatMap | None:
    """Lay out a table as a grid, with the key that has the most values across and the other keys down.

    Args:
        table: The table of a sweep.

    Returns:
        The grid, or None if there is none: with one key, in a random search, or if the keys move together.
    """
    keys = [key for key in table.keys if not key.endswith(".code")]
    if len(keys) < 2:
        return None
    column_key = max(
        reversed(keys), key=lambda key: len({format_value(row.values, key) for row in table.rows})
    )
    row_keys = [key for key in keys if key != column_key]

    means = {}
    for row in table.rows:
        line = tuple(format_value(row.values, key) for key in row_keys)
        means[line, format_value(row.values, column_key)] = row.mean
    lines = sorted({line for line, _ in means}, key=lambda line: [value_order(cell) for cell in line])
    columns = sorted({column for _, column in means}, key=value_order)

    is_mostly_empty = len(means) < len(lines) * len(columns) / 2
    has_shared_cells = len(means) < len(table.rows)
    has_one_cell_per_line = len(means) == len(lines)
    is_too_large = max(len(lines), len(columns)) > MAX_GRID_SIDE
    if is_mostly_empty or has_shared_cells or has_one_cell_per_line or is_too_large:
        return None

    grid = np.array([[means.get((line, column), np.nan) for column in columns] for line in lines])
    shades = (grid - np.nanmin(grid)) / (np.nanmax(grid) - np.nanmin(grid) or 1)
    if table.lower_is_better:
        shades = 1 - shades
    texts = [["" if np.isnan(mean) else table.format_score(mean) for mean in line] for line in grid]
    return HeatMap(
        shades, texts, [", ".join(line) for line in lines], columns, ", ".join(row_keys), column_key
    )


def curve_name(table: ComparisonTable) -> str:
    """Return the column of history.csv that follows a dev table's metric during training."""
    if table.is_overall:
        return "dev/overall"
    if table.metric in table.runs[0].history:
        return table.metric
    split, _, metric = table.metric.rpartition("/")
    if split != "train":
        split = "dev"  # a test score has no curve of its own
    return f"{split}/{table.task}/{metric}"


def rows_to_plot(table: ComparisonTable, limit: int) -> list[Row]:
    """Return the baseline and then the best settings, up to `limit` rows in all."""
    return list(dict.fromkeys([table.baselines[0], *table.rows]))[:limit]
