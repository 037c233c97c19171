"""Until its users take these from reading.py."""

from sloth.runs.reading import SAVED_FILES, records_of

__all__ = ["SAVED_FILES", "records_of"]
