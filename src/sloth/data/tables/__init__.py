"""Reading tables from any file format or Python object, and writing them. It knows nothing of learning."""

# ruff: noqa: F401
from sloth.data.tables.extending import check_can_extend, write_extended
from sloth.data.tables.reading import names_in, open_table
from sloth.data.tables.table import DETECT, Additions, ReadOptions, Row, Source, Table, count_of
from sloth.data.tables.writing import write_table
from sloth.runtime.cells import Cell, cell_text, escape_cell, unescape_cell
