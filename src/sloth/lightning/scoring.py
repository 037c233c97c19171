"""Scores over entire splits. A mean over batches or processes would be wrong for a correlation or an F1."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning.utilities import CombinedLoader
from torch import Tensor, distributed
from torch.utils.data import DistributedSampler

from sloth.data.batch import Batch
from sloth.data.examples import Examples
from sloth.data.scores import Scores, figures, overall
from sloth.models.encoders import Encoder
from sloth.models.heads import PrototypeHead
from sloth.models.tasks.calibration import fit_calibration
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts

SplitScores = dict[str, dict[str, Scores]]  # by split, then task


class Answers(NamedTuple):
    """What evaluation keeps of a batch."""

    split: str
    task: str
    examples: Sequence[int]
    labels: Sequence[Label]
    texts: Sequence[Texts]
    queries: Sequence[str]
    outputs: Tensor

    @classmethod
    def of(cls, batch: Batch, outputs: Tensor) -> "Answers":
        return cls(batch.split, batch.task, batch.examples, batch.labels, batch.texts, batch.queries, outputs)


class OwnLoaders:
    """Gives the batches of a user's own loaders the split and the row numbers that ours come with."""

    def __init__(self) -> None:
        self._numbers: defaultdict[str, list[int]] = defaultdict(list)  # of each task's loaders
        self._rows_read: Counter[int] = Counter()

    def placed(self, batch: Batch, split: str, number: int, loaders: Any) -> Batch:
        if number not in (numbers := self._numbers[batch.task]):
            numbers.append(number)
        if place := numbers.index(number):
            split = f"{split}{place + 1}"
        start = self._rows_read[number]
        self._rows_read[number] = stop = start + len(batch.rows)
        combined = loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)
        sampler = getattr(combined.flattened[number], "sampler", None)
        if not isinstance(sampler, DistributedSampler):
            return batch._replace(split=split)
        # It deals the rows out in turn, and starts again from the first to give all processes as many.
        size = len(sampler.dataset)  # type: ignore[arg-type]
        dealt = [(sampler.rank + row * sampler.num_replicas) % size for row in range(start, stop)]
        return batch._replace(split=split, examples=dealt)


def from_all_processes(own: list[Any], processes: int) -> list[Any]:
    if processes == 1:
        return own
    gathered: list[Any] = [None] * processes
    distributed.all_gather_object(gathered, own)
    return [each for process in gathered for each in process]


def score(
    answers: list[Answers], encoder: Encoder, calibration: Mapping[str, Calibration]
) -> tuple[SplitScores, dict[str, Calibration]]:
    """Dev fits the calibration anew, and the other splits are scored at its thresholds."""
    calibration = dict(calibration)
    groups = defaultdict(list)
    for batch in answers:
        groups[batch.split, batch.task].append(batch)
    scores: SplitScores = {}
    for (split, name), batches in sorted(groups.items(), key=lambda group: group[0][0] != "dev"):
        task, (rows, outputs) = encoder.tasks[name], _joined(batches)
        if split == "dev" and task.has_classes:
            are_cosines = isinstance(encoder.head(name), PrototypeHead)
            calibration[name] = fit_calibration(task, outputs, rows.labels or [], are_cosines)
        fitted = None if split == "dev" else calibration.get(name, UNCALIBRATED)
        scores.setdefault(split, {})[name] = task.score(rows, outputs, fitted)
    return scores, calibration


def _joined(batches: list[Answers]) -> tuple[Examples, Tensor]:
    outputs = torch.cat([batch.outputs for batch in batches])
    places, texts, labels, queries = (
        [cell for batch in batches for cell in getattr(batch, column)]
        for column in ("examples", "texts", "labels", "queries")
    )
    rows = Examples([""] * len(outputs), texts, labels, queries)
    if not places:
        return rows, outputs
    once = np.unique(places, return_index=True)[1].tolist()  # an idle process repeats a batch
    return rows.take(once), outputs[once]


def by_name(scores: SplitScores) -> dict[str, float]:
    """`SPLIT/overall` and `SPLIT/TASK/METRIC`. A metric that is undefined is left out."""
    named = {}
    for split, by_task in scores.items():
        named[f"{split}/overall"] = overall(by_task)
        for task, metrics in by_task.items():
            known = {name: value for name, value in figures(metrics).items() if value is not None}
            named |= {f"{split}/{task}/{name}": value for name, value in known.items()}
    return named
