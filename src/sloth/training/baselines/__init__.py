"""Cheap models that a fit must beat, and may be blended with. A new one is a file, and its line here."""

from sloth.training.baselines.baseline import Baseline, Majority
from sloth.training.baselines.combined import EARLIER, Combined
from sloth.training.baselines.ngrams import Ngrams
from sloth.training.baselines.trees import Trees

__all__ = ["BASELINES", "Baseline", "Majority", "Ngrams", "Trees"]

BASELINES: dict[str, type[Baseline]] = {
    "majority": Majority,
    "ngrams": Ngrams,
    "trees": Trees,
    EARLIER: Combined,
}
