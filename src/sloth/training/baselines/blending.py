"""Weighing a model's parts on held-out rows. Few weights are fitted, since the rows may be few."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from torch import Tensor

from sloth.data.examples import Examples
from sloth.data.scores import Scores, normalized_score
from sloth.models.tasks import ClassTask, Task
from sloth.runtime.calibration import ENCODER, Blend
from sloth.runtime.labels import Label

STEPS = 10  # a part's share is a multiple of a tenth
LEAST_GAIN = 0.01  # in loss, for each further part


class Weighed(NamedTuple):
    blend: Blend
    shares: dict[str, float]  # which add up to 1. The blend's weights also calibrate each part
    loss: float
    shortfall: float  # of its score, below the best part's


def held_out_scores(task: Task, outputs: Tensor, labels: Sequence[Label]) -> Scores:
    """As the end of a run scores its model."""
    estimates = task.estimate(outputs, task.calibrate(outputs, labels))
    return task.metrics(estimates, labels, task.held_out_choices(estimates, labels)) | {"rows": len(labels)}


class Blender:
    """`outputs` are each part's for the `rows`."""

    def __init__(self, task: Task, rows: Examples, outputs: Mapping[str, Tensor]) -> None:
        self.task, self.labels, self.outputs = task, rows.labels or [], outputs
        self.targets = task.targets(self.labels)
        self.has_cells = task.with_cells(rows.texts)
        self.scales = {name: 1 / self._temperature(own) for name, own in outputs.items()}

    def best(self, to_reach: Mapping[str, float]) -> Weighed:
        """The lowest loss, among the blends that score as well as each part in `to_reach`."""
        of_texts = [name for name in self.outputs if name != "trees"]
        bare = self._search(of_texts, [score for name, score in to_reach.items() if name != "trees"], None)
        if "trees" not in self.outputs:
            return bare
        return self._search(list(self.outputs), list(to_reach.values()), bare.blend.weights)

    def _search(self, names: list[str], to_reach: list[float], bare: dict[str, float] | None) -> Weighed:
        tried = []
        # The majority class only joins where nothing else is as good as it.
        for parts in dict.fromkeys([tuple(name for name in names if name != "majority"), tuple(names)]):
            for each in sorted((self._weigh(shares, bare) for shares in _grid(parts)), key=_preference):
                score = self._score(each.blend.mix(self.outputs, self.has_cells))
                tried.append(each._replace(shortfall=max(max(to_reach) - score, 0.0)))
                if not tried[-1].shortfall:
                    return tried[-1]
        return min(tried, key=lambda each: each.shortfall)

    def _weigh(self, shares: dict[str, float], bare: dict[str, float] | None) -> Weighed:
        def blend_of(weights: dict[str, float]) -> Blend:
            return Blend(weights=weights, text_weights=bare if bare and "trees" in weights else weights)

        weights = {name: share * self.scales[name] for name, share in shares.items()}
        temperature = self._temperature(blend_of(weights).mix(self.outputs, self.has_cells))
        blend = blend_of({name: weight / temperature for name, weight in weights.items()})
        outputs, task = blend.mix(self.outputs, self.has_cells), self.task
        if isinstance(task, ClassTask):
            loss = task.log_loss(outputs, self.targets, 1.0)
        else:
            loss = task.loss(outputs, self.targets).item()
        # A loss that so few rows cannot tell from none is a tie, which the encoder wins: it knows more words.
        loss = max(loss, 2 / self.targets.numel())
        further = len(shares.keys() - {ENCODER})
        return Weighed(blend, shares, loss * (1 + further * max(2 / len(outputs), LEAST_GAIN)), 0.0)

    def _score(self, outputs: Tensor) -> float:
        return normalized_score(held_out_scores(self.task, outputs, self.labels))

    def _temperature(self, outputs: Tensor) -> float:
        return self.task.fit_temperature(outputs, self.labels) if isinstance(self.task, ClassTask) else 1.0


def _preference(each: Weighed) -> tuple[float, float]:
    return each.loss, -each.shares.get(ENCODER, 0)


def _grid(names: Sequence[str]) -> Iterator[dict[str, float]]:
    for counts in product(range(STEPS + 1), repeat=len(names)):
        if sum(counts) == STEPS:
            yield {name: count / STEPS for name, count in zip(names, counts, strict=True) if count}
