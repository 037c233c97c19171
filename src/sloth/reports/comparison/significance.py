"""The statistics that say whether a difference is more than noise. See docs/reference-comparisons.md."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit

ALPHA = 0.05


@dataclass(frozen=True)
class SeedScores:
    """One setting's score for each seed, on the real rows and on bootstrap resamples of them.

    Attributes:
        observed: The scores on the real rows, with shape [seeds].
        resampled: The scores with shape [resamples, seeds]. All settings must share the same resamples.
    """

    observed: np.ndarray
    resampled: np.ndarray

    def __sub__(self, other: "SeedScores") -> "SeedScores":
        """Subtract another setting's scores, seed by seed."""
        return SeedScores(self.observed - other.observed, self.resampled - other.resampled)

    @property
    def seeds(self) -> int:
        """The number of seeds."""
        return len(self.observed)

    @property
    def variance(self) -> float:
        """The variance of the score between seeds."""
        return float(self.observed.var(ddof=1))

    @property
    def variance_beyond_bootstrap(self) -> float:
        """The part of the variance between seeds that the bootstrap has not counted.

        Seeds differ partly because each gets different examples right, and resampling covers that part.
        """
        counted = (self.resampled - self.observed).var(axis=1, ddof=1).mean()
        return max(0.0, self.variance - float(counted))


@dataclass(frozen=True)
class Difference:
    """A setting's mean score minus its baseline's, with a 95% interval.

    Attributes:
        estimate: The difference between the means.
        low: The interval's lower end.
        high: Its upper end.
        p: The two-sided p-value, before any correction.
        covers_seeds: Whether a side had several seeds, so that the interval covers their variation.
    """

    estimate: float
    low: float
    high: float
    p: float
    covers_seeds: bool


def difference(setting: SeedScores, baseline: SeedScores, paired: bool = False) -> Difference:
    """Estimate a setting's gain over a baseline, with a 95% t interval that covers examples and seeds.

    Args:
        setting: The setting's scores.
        baseline: The baseline's scores, on the same resamples.
        paired: Whether the two have the same seeds, so that only the spread of each seed's gain counts.
    """
    estimate = float(setting.observed.mean() - baseline.observed.mean())
    resampled_gains = setting.resampled.mean(axis=1) - baseline.resampled.mean(axis=1)
    variance = float(resampled_gains.var(ddof=1))

    if paired:
        sides = [setting - baseline]
    else:
        sides = [setting, baseline]
    sides_with_seeds = [side for side in sides if side.seeds > 1]
    uncertainty = 0.0  # about the variance itself, from having few seeds (Satterthwaite)
    for side in sides_with_seeds:
        weight = 1 / side.seeds
        if len(sides_with_seeds) < len(sides):
            weight += 1  # the other side's single run is taken to vary as much as this side's runs
        variance += weight * side.variance_beyond_bootstrap
        uncertainty += (weight * side.variance) ** 2 / (side.seeds - 1)

    degrees_of_freedom = math.inf
    if uncertainty > 0:
        degrees_of_freedom = max(1.0, variance**2 / uncertainty)
    standard_error = max(math.sqrt(variance), 1e-9)  # runs with the very same predictions have none
    margin = float(stdtrit(degrees_of_freedom, 1 - ALPHA / 2)) * standard_error
    p = 2 * float(stdtr(degrees_of_freedom, -abs(estimate) / standard_error))
    return Difference(estimate, estimate - margin, estimate + margin, p, covers_seeds=bool(sides_with_seeds))


def holm(p_values: Sequence[float]) -> list[float]:
    """Correct p-values by Holm's method, which bounds the chance of any false alarm among them all.

    Args:
        p_values: The p-value of each comparison.

    Returns:
        The corrected values, in the same order.
    """
    corrected = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(np.argsort(p_values)):
        highest = max(highest, (len(p_values) - rank) * p_values[index])
        corrected[index] = min(1.0, highest)
    return corrected


def verdict(gain: Difference, corrected_p: float, sign: int = 1) -> str:
    """Judge a difference between two mean scores in a word or two, such as "better" or "within noise".

    Args:
        gain: The difference from the baseline.
        corrected_p: Its p-value after Holm's correction.
        sign: 1 if higher is better, -1 if lower is, and 0 if that is not known.

    Returns:
        "better", "worse", "differs", "unclear", "needs seeds" or "within noise".
    """
    if gain.p > ALPHA:
        return "within noise"
    if not gain.covers_seeds:
        return "needs seeds"
    if corrected_p > ALPHA:
        return "unclear"
    if sign == 0:
        return "differs"
    if sign * gain.estimate > 0:
        return "better"
    return "worse"
