"""Until commands/compare.py takes it from comparison.py."""

from sloth.analysis.comparison import baseline_folders

__all__ = ["baseline_folders"]
