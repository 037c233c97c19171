"""Until datasets/columns.py takes it from cells.py."""

from sloth.tables.cells import MAX_DEPTH

__all__ = ["MAX_DEPTH"]
