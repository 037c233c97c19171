"""Rows and named columns, from whatever the user has and into whatever they want."""

from sloth.data.tables.cells import cell_text, unescape_cell
from sloth.data.tables.opening import open_table
from sloth.data.tables.table import Cell, ReadOptions, Row, Source, Table, setting
from sloth.data.tables.writing import write_table

__all__ = [
    "Cell",
    "ReadOptions",
    "Row",
    "Source",
    "Table",
    "cell_text",
    "open_table",
    "setting",
    "unescape_cell",
    "write_table",
]
