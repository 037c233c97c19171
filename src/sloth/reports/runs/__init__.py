"""The run folder: writing it, reading it back, and the setting that its config describes."""
