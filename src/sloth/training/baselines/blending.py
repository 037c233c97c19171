"""Choosing the weights of a blend on held-out rows. Few weights are fitted, since the rows may be few."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sloth.data.examples import Examples
from sloth.data.scores import normalized_score
from sloth.models.tasks import ClassTask, Task
from sloth.models.tasks.calibration import fit_temperature
from sloth.runtime.calibration import ENCODER, Blend
from sloth.training.baselines.held_out import held_out_scores

STEPS = 10  # a part's share is a multiple of a tenth
LEAST_GAIN = 0.01  # the share by which each part beside the encoder must lower the loss


class ScoredBlend(NamedTuple):
    """A blend, and how it does on the held-out rows.

    Attributes:
        blend: The weights, which also calibrate each part.
        shares: The parts' shares, which add up to 1.
        loss: The held-out loss, with a penalty for each part beside the encoder.
        shortfall: How far its score is below that of the best single part, or 0.
    """

    blend: Blend
    shares: dict[str, float]
    loss: float
    shortfall: float = 0.0


class Blender:
    """Searches a grid for the best weights with which to mix the encoder's and the baselines' outputs.

    Args:
        task: The task that the parts answer.
        rows: Labelled rows that no part was trained on.
        outputs: Each part's [rows, task.size] outputs, by its name. One of them is the encoder.
    """

    def __init__(self, task: Task, rows: Examples, outputs: Mapping[str, Tensor]) -> None:
        self.task = task
        self.labels = rows.labels or []
        self.outputs = outputs
        self.targets = task.targets(self.labels)
        self.has_cells = np.array([task.spec.has_cells(row) for row in rows.texts])
        self.temperatures = {name: self._fit_temperature(logits) for name, logits in outputs.items()}

    def best(self, scores_to_reach: Mapping[str, float]) -> ScoredBlend:
        """Find the blend with the lowest loss among those that score as well as each model alone.

        Args:
            scores_to_reach: The normalized scores of the single parts, by name.

        Returns:
            That blend or, if there is none, the one that comes closest. Where it has trees, it has a second
            set of weights for rows that give the trees nothing to read.
        """
        text_parts = [name for name in self.outputs if name != "trees"]
        text_scores = {name: score for name, score in scores_to_reach.items() if name != "trees"}
        text_blend = self._search(text_parts, text_scores, text_weights=None)
        if "trees" not in self.outputs:
            return text_blend
        return self._search(list(self.outputs), scores_to_reach, text_blend.blend.weights)

    def _search(
        self, parts: list[str], scores_to_reach: Mapping[str, float], text_weights: dict[str, float] | None
    ) -> ScoredBlend:
        score_to_reach = max(scores_to_reach.values())
        # The majority class only joins where nothing else is as good as it. Otherwise, one of its many blends
        # might reach another model's score by luck, and would then give nearly every row the same answer.
        searches = [[name for name in parts if name != "majority"]]
        if "majority" in parts and scores_to_reach.get("majority") == score_to_reach:
            searches.append(parts)

        tried = []
        for names in searches:
            candidates = [self._calibrated(shares, text_weights) for shares in _grid(names)]
            for candidate in sorted(candidates, key=_lowest_loss_then_most_encoder):
                scores = held_out_scores(self.task, self._mix(candidate.blend), self.labels)
                shortfall = score_to_reach - normalized_score(scores)
                if shortfall <= 0:
                    return candidate
                tried.append(candidate._replace(shortfall=shortfall))
        return min(tried, key=lambda candidate: candidate.shortfall)

    def _calibrated(self, shares: dict[str, float], text_weights: dict[str, float] | None) -> ScoredBlend:
        """Turn each model's share of a blend into a weight, by calibrating each one and then their sum."""

        def make_blend(weights: dict[str, float]) -> Blend:
            if text_weights and "trees" in weights:
                return Blend(weights=weights, text_weights=text_weights)
            return Blend(weights=weights, text_weights=weights)

        weights = {name: share * (1 / self.temperatures[name]) for name, share in shares.items()}
        temperature = self._fit_temperature(self._mix(make_blend(weights)))
        blend = make_blend({name: weight / temperature for name, weight in weights.items()})

        outputs = self._mix(blend)
        if isinstance(self.task, ClassTask):
            loss = self.task.log_loss(outputs, self.targets, 1.0)
        else:
            loss = self.task.loss(outputs, self.targets).item()
        # A loss that so few rows cannot tell from none is a tie, which the encoder wins: it knows more words.
        loss = max(loss, 2 / self.targets.numel())
        baseline_count = len(shares.keys() - {ENCODER})
        penalty = baseline_count * max(2 / len(outputs), LEAST_GAIN)
        return ScoredBlend(blend, shares, loss * (1 + penalty))

    def _mix(self, blend: Blend) -> Tensor:
        return torch.from_numpy(blend.mix(self.outputs, self.has_cells))

    def _fit_temperature(self, outputs: Tensor) -> float:
        if isinstance(self.task, ClassTask):
            return fit_temperature(self.task, outputs, self.labels)
        return 1.0


def _lowest_loss_then_most_encoder(candidate: ScoredBlend) -> tuple[float, float]:
    return candidate.loss, -candidate.shares.get(ENCODER, 0)


def _grid(names: Sequence[str]) -> Iterator[dict[str, float]]:
    """Yield every way to divide 1 among the named models in equal steps, leaving out zero shares."""
    for counts in product(range(STEPS + 1), repeat=len(names)):
        if sum(counts) == STEPS:
            yield {name: count / STEPS for name, count in zip(names, counts, strict=True) if count}
