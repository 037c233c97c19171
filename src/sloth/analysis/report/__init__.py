"""A run or a sweep on one self-contained HTML page."""

from sloth.analysis.report.page import write_report

__all__ = ["write_report"]
