"""Fitting the cheap models that a run must beat, and may be blended with.

`sloth.runtime.baselines` applies them. A new one needs a `Baseline` there, and a `Learner` here.
"""

from sloth.training.baselines.learner import Learner, MajorityLearner
from sloth.training.baselines.ngrams import NgramLearner
from sloth.training.baselines.similarities import SimilarityLearner
from sloth.training.baselines.trees import TreeLearner

__all__ = ["LEARNERS", "Learner"]

# Each has the name of its baseline in `sloth.runtime.baselines.BASELINES`.
LEARNERS: dict[str, Learner] = {
    "majority": MajorityLearner(),
    "ngrams": NgramLearner(),
    "trees": TreeLearner(),
    "similarities": SimilarityLearner(),
}
