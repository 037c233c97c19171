"""Until training/tracking.py takes it from dashboard.py."""

from sloth.analysis.dashboard import tracking_tables

__all__ = ["tracking_tables"]
