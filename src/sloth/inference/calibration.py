"""Fitting a classifier's temperature and decision threshold on dev."""

import math

import numpy as np
from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn import functional as F

from sloth.inference.manifest import Calibration
from sloth.tasks import Classification

# A small dev set with no mistakes would otherwise drive the temperature to zero.
TEMPERATURES = (0.25, 10.0)


def calibrate(task: Classification, probabilities: Tensor, targets: Tensor) -> tuple[Calibration, Tensor]:
    """The calibration for a model that gave these probabilities, and what it makes of them."""
    logits = probabilities.clamp(min=1e-300).log()
    best = minimize_scalar(
        lambda log_temperature: F.cross_entropy(logits / math.exp(log_temperature), targets).item(),
        bounds=np.log(TEMPERATURES),
        method="bounded",
    )
    temperature = math.exp(best.x)
    calibrated = (logits / temperature).softmax(-1)
    threshold = _threshold(calibrated[:, 1].numpy(), targets.numpy()) if task.spec.kind == "binary" else 0.5
    return Calibration(temperature=temperature, threshold=threshold), calibrated


def _threshold(probabilities: np.ndarray, targets: np.ndarray) -> float:
    """The most accurate one, unless its gain over 0.5 is within one standard error."""
    values = np.unique(probabilities)
    candidates = np.concatenate([[0.5], (values[1:] + values[:-1]) / 2])
    negatives, positives = (np.sort(probabilities[targets == side]) for side in (0, 1))
    right = negatives.searchsorted(candidates, "right") - positives.searchsorted(candidates, "right")
    best = np.lexsort((abs(candidates - 0.5), -right))[0]
    changed = np.count_nonzero((probabilities > candidates[best]) != (probabilities > 0.5))
    return float(candidates[best]) if right[best] - right[0] > math.sqrt(changed) else 0.5
