"""Where on a probability yes begins, for each metric."""

import math

import numpy as np

BINS = 512
SMOOTHING = 0.1  # of the logits' spread. The exact best F1 on a few dozen positives is mostly luck


def most_accurate(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """The most accurate threshold, unless its gain over 0.5 is within one standard error."""
    values = np.unique(probabilities)
    candidates = np.concatenate([[0.5], (values[1:] + values[:-1]) / 2])
    negatives, positives = np.sort(probabilities[~truth]), np.sort(probabilities[truth])
    right = negatives.searchsorted(candidates, "right") - positives.searchsorted(candidates, "right")
    best = np.lexsort((abs(candidates - 0.5), -right))[0]
    changed = np.count_nonzero((probabilities > candidates[best]) != (probabilities > 0.5))
    return float(candidates[best]) if right[best] - right[0] > math.sqrt(changed) else 0.5


def best_f1(probabilities: np.ndarray, truth: np.ndarray, of_both_classes: bool = False) -> float:
    """The peak of the smoothed F1; of several, the one nearest 0.5."""
    from scipy.ndimage import gaussian_filter1d
    from scipy.special import expit, logit

    logits = logit(probabilities.clip(1e-15, 1 - 1e-15))
    if truth.all() or not truth.any() or (spread := logits.std()) < 1e-9:
        return 0.5
    span = logits.min() - spread / 2, logits.max() + spread / 2
    edges = np.linspace(*span, BINS + 1)
    misses, rejected = (
        gaussian_filter1d(
            np.histogram(logits[side], BINS, span)[0].astype(float),
            SMOOTHING * spread / (edges[1] - edges[0]),
        ).cumsum()
        for side in (truth, ~truth)
    )
    hits, errors = misses[-1] - misses, misses + rejected[-1] - rejected
    f1 = hits / (2 * hits + errors) + of_both_classes * rejected / (2 * rejected + errors)
    return float(expit(edges[1:][np.lexsort((abs(edges[1:]), -f1.round(9)))[0]]))
