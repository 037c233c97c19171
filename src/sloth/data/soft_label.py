"""The label of a row that is not one certain class."""

import math
import zlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts


@dataclass(frozen=True)
class SoftLabel:
    """A distribution over classes, which a row is trained on in place of its most likely class.

    Attributes:
        probabilities: The probability of each class that has any. They add up to 1.
        votes: How many annotators chose each class. It is empty if the file gave probabilities.
    """

    probabilities: Mapping[Label, float]
    votes: Mapping[Label, float] = field(default_factory=dict)

    @classmethod
    def of(cls, amounts: Mapping[Label, float], are_votes: bool = False) -> "SoftLabel":
        """Make a label from a positive number for each class, such as its count of votes."""
        total = sum(amounts.values())
        probabilities = {label: amount / total for label, amount in amounts.items()}
        return cls(probabilities, dict(amounts) if are_votes else {})

    @property
    def leaders(self) -> list[Label]:
        """The most likely class, or all those that tie for it."""
        most = max(self.probabilities.values())
        return [label for label, value in self.probabilities.items() if math.isclose(value, most)]

    def most_likely(self, texts: Texts) -> Label:
        """Return the most likely class of the row with these texts.

        A hash of the texts breaks a tie. That favours no class or annotator, and is the same in every run.
        """
        leaders = sorted(self.leaders, key=str)
        return leaders[zlib.crc32(ascii(tuple(texts)).encode()) % len(leaders)]

    def mean_score(self) -> float:
        """Return the mean, where the classes are scores. It is all that a squared error needs."""
        return sum(cast(float, score) * share for score, share in self.probabilities.items())

    def renamed(self, names: Mapping[Label, Label]) -> "SoftLabel":
        """Return the label with some classes under other names. Two that get the same name are merged."""
        return SoftLabel(_renamed(self.probabilities, names), _renamed(self.votes, names))


def _renamed(amounts: Mapping[Label, float], names: Mapping[Label, Label]) -> dict[Label, float]:
    renamed: defaultdict[Label, float] = defaultdict(float)
    for label, amount in amounts.items():
        renamed[names.get(label, label)] += amount
    return dict(renamed)
