"""Until sweep.py takes it from summary.py."""

from sloth.analysis.summary import sweep_table as ranked_table

__all__ = ["ranked_table"]
