"""Extra loss terms, one in each file. Subclass `Term` to add your own."""

from sloth.losses.term import Step, Term

__all__ = ["Step", "Term"]
