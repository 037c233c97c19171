"""The run folder: writing it, reading it, and what it records of its origin."""
