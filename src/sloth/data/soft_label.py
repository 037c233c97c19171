"""The label of a row that is not one certain class."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from sloth.runtime.labels import Label


@dataclass(frozen=True)
class SoftLabel:
    """A distribution over classes, which a row is trained on in place of its most likely class.

    Attributes:
        probabilities: The probability of each class that has any. They add up to 1.
        votes: How many annotators chose each class. It is empty if the file gave probabilities.
    """

    probabilities: Mapping[Label, float]
    votes: Mapping[Label, float] = field(default_factory=dict)

    def renamed(self, names: Mapping[Label, Label]) -> "SoftLabel":
        """Return the label with some classes under other names. Two that get the same name are merged."""
        return SoftLabel(_renamed(self.probabilities, names), _renamed(self.votes, names))


def _renamed(amounts: Mapping[Label, float], names: Mapping[Label, Label]) -> dict[Label, float]:
    renamed: defaultdict[Label, float] = defaultdict(float)
    for label, amount in amounts.items():
        renamed[names.get(label, label)] += amount
    return dict(renamed)
