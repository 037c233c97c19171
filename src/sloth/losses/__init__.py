"""The loss terms that a training step can add to its task's loss, one in each file.

`reg=` chooses regularisers, such as SMART's two terms, and `aux=` chooses auxiliary losses, such as MNRL.
To add your own, subclass `Term`.
"""

from sloth.data.examples import Dataset, Examples
from sloth.losses.term import Step, Term

__all__ = ["Dataset", "Examples", "Step", "Term"]
