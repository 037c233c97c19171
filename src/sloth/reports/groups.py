"""The earlier home of `describe`, which `training.sweep` still imports from here."""

from sloth.reports.runs.settings import describe

__all__ = ["describe"]
