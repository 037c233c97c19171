"""Is a difference more than noise? docs/comparing.md gives the method in words."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


@dataclass(frozen=True)
class SeedScores:
    """One setting's scores: a column for each seed."""

    observed: np.ndarray  # (seeds,)
    resampled: np.ndarray  # (resamples, seeds); every setting's come from the same resamples

    def __sub__(self, other: "SeedScores") -> "SeedScores":
        return SeedScores(self.observed - other.observed, self.resampled - other.resampled)

    @property
    def seeds(self) -> int:
        return len(self.observed)

    @property
    def spread(self) -> float:
        """The variance between seeds."""
        return float(self.observed.var(ddof=1))

    @property
    def spread_beyond_bootstrap(self) -> float:
        """Seeds differ partly because each gets different examples right, which the bootstrap has counted."""
        counted = (self.resampled - self.observed).var(axis=1, ddof=1).mean()
        return max(0.0, self.spread - float(counted))


@dataclass(frozen=True)
class Difference:
    estimate: float
    low: float
    high: float
    p: float  # two-sided, before any correction
    covers_seeds: bool


def difference(setting: SeedScores, baseline: SeedScores, paired: bool = False) -> Difference:
    """The setting's mean minus the baseline's, with a 95% t interval over examples and seeds.

    If `paired`, the two have the same seeds, and only the spread of the gains seed by seed counts.
    """
    estimate = float(setting.observed.mean() - baseline.observed.mean())
    variance = float((setting.resampled.mean(axis=1) - baseline.resampled.mean(axis=1)).var(ddof=1))

    sides = [setting - baseline] if paired else [setting, baseline]
    repeated = [side for side in sides if side.seeds > 1]
    uncertainty = 0.0  # about the variance itself, from having few seeds (Satterthwaite)
    for side in repeated:
        # A lone run shows no spread, so it is taken to vary as much as the other side's runs.
        share = 1 / side.seeds + (len(repeated) < len(sides))
        variance += share * side.spread_beyond_bootstrap
        uncertainty += (share * side.spread) ** 2 / (side.seeds - 1)
    freedom = max(1.0, variance**2 / uncertainty) if uncertainty > 0 else math.inf

    error = max(math.sqrt(variance), 1e-9)  # runs with the very same predictions have none
    margin = float(stdtrit(freedom, 1 - ALPHA / 2)) * error
    p = 2 * float(stdtr(freedom, -abs(estimate) / error))
    return Difference(estimate, estimate - margin, estimate + margin, p, covers_seeds=bool(repeated))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false alarm among them all is at most the threshold."""
    corrected, highest = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        corrected[index] = min(1.0, highest)
    return corrected


def verdict(found: Difference, corrected_p: float, sign: int = 1) -> str:
    """`sign` is that of a change for the better, or 0 if that is not known."""
    if found.p > ALPHA:
        return "within noise"
    if not found.covers_seeds:
        return "needs seeds"
    if corrected_p > ALPHA:
        return "unclear"
    return "differs" if not sign else "better" if sign * found.estimate > 0 else "worse"
