"""The version of sloth."""

__version__ = "0.1.0"
