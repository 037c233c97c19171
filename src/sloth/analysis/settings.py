"""Until store/starting.py takes it from wording.py."""

from sloth.analysis.wording import show

__all__ = ["show"]
