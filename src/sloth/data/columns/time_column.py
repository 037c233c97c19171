"""A column of dates, read as numbers that put the rows in order."""

import math
import re
import warnings
from collections.abc import Sequence

import numpy as np

from sloth.data.tables import Row, Table, cell_text
from sloth.errors import SlothError

NUMBER = re.compile(r"-?\d+(\.\d+)?")
YEAR_FIRST = re.compile(r"\d{4}\D")
NO_DATE = {"", "nat", "nan"}
ISO_EXAMPLE = "such as 2025-03-31 or 2025-03-31 14:05"


def read_times(table: Table, rows: Sequence[Row], position: int) -> list[float]:
    """Read a column of dates, or of numbers such as years or Unix times.

    Args:
        table: The table.
        rows: Its rows.
        position: The column.

    Returns:
        A number for each row that is higher for later rows. A row without a date counts as the earliest.

    Raises:
        SlothError: If the column is empty, a cell is no date, or day and month cannot be told apart.
    """
    name = table.columns[position]
    cells = [cell_text(row[position]) for row in rows]
    values = [cell for cell in dict.fromkeys(cells) if cell.casefold() not in NO_DATE]
    if not values:
        raise SlothError(f"The time column {name} of {table.name} is empty. Fill it in, or name another.")

    if all(NUMBER.fullmatch(value) for value in values):
        times = np.array(values, dtype=float)
    else:
        readings = _readings(values)
        complete = [reading for reading in readings if not np.isnan(reading).any()]
        if not complete:
            best = min(readings, key=lambda reading: np.isnan(reading).sum())
            cell = values[np.isnan(best).argmax()]
            raise SlothError(
                f"Row {cells.index(cell) + 1:,} of {table.name} has {cell!r:.60} in the time column {name}, "
                f"which cannot be read as a date like the others. Write all dates one way, {ISO_EXAMPLE}."
            )
        times = complete[0]
        if any(not np.array_equal(times.argsort(), reading.argsort()) for reading in complete):
            raise SlothError(
                f"The dates in the column {name} of {table.name} may have the day or the month first. "
                f"Write them with the year first, {ISO_EXAMPLE}."
            )
    time_of = dict(zip(values, times.tolist(), strict=True))
    return [time_of.get(cell, -math.inf) for cell in cells]


def _readings(values: list[str]) -> list[np.ndarray]:
    """Return the dates in seconds under each format that they may have, with NaN where one does not fit."""
    import pandas as pd
    from pandas.tseries.api import guess_datetime_format

    formats = ["ISO8601"]
    orders = [False] if YEAR_FIRST.match(values[0]) else [False, True]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # pandas warns when a date fits only the other order
        formats += filter(None, (guess_datetime_format(values[0], dayfirst=order) for order in orders))
    if len(formats) == 1:
        # pandas does not guess years of two digits.
        short_date = re.fullmatch(r"\d\d?([./-])\d\d?\1\d\d( \d\d?:\d\d)?", values[0])
        if short_date:
            clock = " %H:%M" if short_date[2] else ""
            formats += [
                short_date[1].join(parts) + clock for parts in (["%m", "%d", "%y"], ["%d", "%m", "%y"])
            ]

    readings = []
    for date_format in dict.fromkeys(formats):
        dates = pd.to_datetime(values, format=date_format, utc=True, errors="coerce")
        readings.append((dates - pd.Timestamp(0, tz="UTC")).total_seconds().to_numpy())
    return readings
