"""The version of sloth."""

__version__ = "0.4.0"
