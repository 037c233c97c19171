"""Scoring whole splits. A mean over batches or processes would be wrong for a correlation or an F1."""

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
from sloth.models.tasks import Task
from sloth.models.tasks.ranking import Ranking
from sloth.models.tasks.scoring import calibrate_and_score, score_estimates
from sloth.runtime.calibration import UNCALIBRATED, Calibration
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts

SplitScores = dict[str, dict[str, Scores]]  # by split, then task


class Answers(NamedTuple):
    """A batch's outputs, with the fields of the `Batch` that are needed to score them."""

    split: str
    task: str
    examples: Sequence[int]
    labels: Sequence[Label]
    texts: Sequence[Texts]
    queries: Sequence[str]
    outputs: Tensor

    @classmethod
    def of(cls, batch: Batch, outputs: Tensor) -> "Answers":
        """Keep a batch's outputs and labels, without its tokens."""
        return cls(batch.split, batch.task, batch.examples, batch.labels, batch.texts, batch.queries, outputs)


class OwnLoaders:
    """Adds the split's name and the row indices, which scoring needs, to batches from a user's loaders.

    It counts the rows that it has seen, so each evaluation needs a new one.
    """

    def __init__(self) -> None:
        self._loaders_of_task: defaultdict[str, list[int]] = defaultdict(list)
        self._rows_read: Counter[int] = Counter()

    def placed(self, batch: Batch, split: str, loader_index: int, loaders: Any) -> Batch:
        """Return the batch with its split, and under DDP with each row's index in its data set.

        Args:
            batch: The loader's next batch.
            split: "dev" or "test". A task's second loader is scored apart as "dev2", and so on.
            loader_index: The position of the batch's loader among all of them.
            loaders: The loaders, as the Trainer holds them.
        """
        loader_indices = self._loaders_of_task[batch.task]
        if loader_index not in loader_indices:
            loader_indices.append(loader_index)
        position = loader_indices.index(loader_index)
        if position > 0:
            split = f"{split}{position + 1}"

        start = self._rows_read[loader_index]
        stop = start + len(batch.rows)
        self._rows_read[loader_index] = stop

        if not isinstance(loaders, CombinedLoader):
            loaders = CombinedLoader(loaders)
        sampler = getattr(loaders.flattened[loader_index], "sampler", None)
        if not isinstance(sampler, DistributedSampler):
            return batch._replace(split=split)
        # The sampler deals the rows out in turn, and repeats the first ones to give every process as many.
        size = len(sampler.dataset)  # type: ignore[arg-type]
        indices = [(sampler.rank + row * sampler.num_replicas) % size for row in range(start, stop)]
        return batch._replace(split=split, examples=indices)


def from_all_processes(local: list[Any], processes: int) -> list[Any]:
    """Return the lists of all processes, joined in order of rank. Every process must call this."""
    if processes == 1:
        return local
    gathered: list[Any] = [None] * processes
    distributed.all_gather_object(gathered, local)
    return [item for items in gathered for item in items]


def score(
    answers: list[Answers], encoder: Encoder, calibration: Mapping[str, Calibration]
) -> tuple[SplitScores, dict[str, Calibration]]:
    """Compute the metrics of each split and task, and calibrate on dev.

    Args:
        answers: The batches of one evaluation, from all processes.
        encoder: The network that gave them.
        calibration: Each task's calibration so far. It is kept for a task with no dev rows here.

    Returns:
        The scores, and each task's calibration. Splits other than dev are scored at its thresholds.
        A task that is scored row by row has its `loss` among the scores.
    """
    groups = defaultdict(list)
    for batch in answers:
        groups[batch.split, batch.task].append(batch)
    dev_first = sorted(groups, key=lambda split_and_task: split_and_task[0] != "dev")

    calibration = dict(calibration)
    scores: SplitScores = {}
    for split, name in dev_first:
        task = encoder.tasks[name]
        examples, outputs = _concatenate(groups[split, name])
        labels = examples.labels or []
        if isinstance(task, Ranking):
            task_scores = task.score_queries(examples, outputs)
        elif split == "dev" and task.has_classes:
            are_cosines = isinstance(encoder.head(name), PrototypeHead)
            calibration[name], scored = calibrate_and_score(task, outputs, labels, are_cosines)
            task_scores = scored.scores
        else:
            fitted = calibration.get(name, UNCALIBRATED)
            estimates = task.predict_proba(outputs, fitted)
            task_scores = score_estimates(task, estimates, labels, fitted.threshold).scores

        # A ranking's loss depends on the batch, and a masked-language model's is among its metrics.
        if not (task.has_queries or task.reads_tokens):
            task_scores.setdefault("loss", _mean_loss(task, outputs.to(encoder.device), labels))
        scores.setdefault(split, {})[name] = task_scores
    return scores, calibration


@torch.no_grad()
def _mean_loss(task: Task, outputs: Tensor, labels: Sequence[Label]) -> float:
    """Compute the loss that the task is trained by, without any loss terms, over a whole split."""
    return task.training_loss(outputs.float(), task.targets(labels).to(outputs.device)).item()


def _concatenate(batches: list[Answers]) -> tuple[Examples, Tensor]:
    """Join a split's batches, keeping only one copy of a row that several processes have read."""
    outputs = torch.cat([batch.outputs for batch in batches])
    examples = Examples(
        ids=[""] * len(outputs),
        texts=[row for batch in batches for row in batch.texts],
        labels=[label for batch in batches for label in batch.labels],
        queries=[query for batch in batches for query in batch.queries],
    )
    indices = [index for batch in batches for index in batch.examples]
    if not indices:
        return examples, outputs
    first_copies = np.unique(indices, return_index=True)[1].tolist()
    return examples.take(first_copies), outputs[first_copies]


def by_name(scores: SplitScores) -> dict[str, float]:
    """Flatten scores to `SPLIT/overall` and `SPLIT/TASK/METRIC`, leaving out metrics that are undefined."""
    named = {}
    for split, by_task in scores.items():
        named[f"{split}/overall"] = overall(by_task)
        for task, metrics in by_task.items():
            for metric, value in figures(metrics).items():
                if value is not None:
                    named[f"{split}/{task}/{metric}"] = value
    return named
