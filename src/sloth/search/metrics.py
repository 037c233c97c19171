from sloth.tasks.ranking import WANTED, Judged, judge  # noqa: F401  # SHIM
