"""Rows and named columns, from whatever the user has and into whatever they want."""

# ruff: noqa: F401
from sloth.data.tables.reading import names_in, open_table
from sloth.data.tables.table import DETECT, Additions, ReadOptions, Row, Source, Table, count_of
from sloth.data.tables.writing import check_can_extend, write_extended, write_table
from sloth.runtime.cells import Cell, cell_text, escape_cell, unescape_cell
