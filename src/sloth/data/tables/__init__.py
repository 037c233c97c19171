"""Rows and named columns, from whatever the user has and into whatever they want."""

from sloth.data.tables.cells import cell_text, escape_cell, unescape_cell
from sloth.data.tables.opening import names_in, open_table
from sloth.data.tables.table import DETECT, Cell, ReadOptions, Row, Source, Table, count_of
from sloth.data.tables.writing import write_table

__all__ = [
    "DETECT",
    "Cell",
    "ReadOptions",
    "Row",
    "Source",
    "Table",
    "cell_text",
    "count_of",
    "escape_cell",
    "names_in",
    "open_table",
    "unescape_cell",
    "write_table",
]
