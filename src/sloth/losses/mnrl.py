"""Multiple negatives ranking loss (Henderson et al., 2017)."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt, validate_call
from torch import Tensor, distributed
from torch.nn import functional as F

from sloth.data.batch import to_device
from sloth.data.collection import grades_of
from sloth.data.examples import Dataset, plain
from sloth.errors import SlothError
from sloth.losses.rivals import NOT_POSITIVE, Graded, Key, Positives, duplicate_groups
from sloth.losses.term import Step, Term
from sloth.nn.encoders import Encoder, SiameseEncoder
from sloth.nn.heads import CosineHead
from sloth.tasks import Task

Gather = Callable[[Tensor], Tensor]

# A cross-encoder pays a whole pass for each negative, and its scores are logits already.
CROSS_NEGATIVES = 3
DEFAULT_NEGATIVES: dict[str, int | Literal["all"]] = {"cross": CROSS_NEGATIVES, "sbert": "all"}
DEFAULT_SCALE = {"cross": 1.0, "sbert": 20.0}


class MultipleNegativesRanking(Term):
    """Each positive pair's first text must prefer its own partner to those of the batch's other positives."""

    @validate_call
    def __init__(
        self,
        *,
        negatives: PositiveInt | Literal["all"] | None = None,
        scale: PositiveFloat | None = None,
        positives_only: bool = False,
    ) -> None:
        super().__init__()
        self.negatives, self.scale, self.positives_only = negatives, scale, positives_only
        self.groups: dict[str, np.ndarray] = {}

    def applies_to(self, task: Task) -> bool:
        return task.match is not None

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        prepared = []
        for dataset in datasets:
            spec = dataset.task
            if self.applies_to(encoder.tasks[spec.name]):
                if self.positives_only:
                    _check_head_will_learn(encoder, spec.name)
                    dataset = replace(dataset, train=dataset.train.take(_positives(dataset)))
                texts = [tuple(map(plain, row)) for row in dataset.train.texts]
                self.groups[dataset.name] = duplicate_groups(texts, _positives(dataset))
            prepared.append(dataset)
        if all(task.spec.ranks for task in encoder.tasks.values()):
            raise SlothError(
                "A ranking is trained by MNRL already. Leave aux=mnrl out, and see the ranking keys."
            )
        if not any(map(self.applies_to, encoder.tasks.values())):
            raise SlothError(
                "MNRL ranks matching pairs above others, so it needs a task with pairs and two classes, "
                f"such as dataset=quora. This run has only {', '.join(encoder.tasks)}."
            )
        return prepared

    def forward(self, step: Step) -> Tensor:
        groups = self._groups_of(step)
        rows = np.flatnonzero(groups != NOT_POSITIVE)
        is_negative = groups[rows, None] != groups[None, rows]
        if not is_negative.any():
            return 0 * step.outputs.sum()  # no loss, but still a graph to run backward through
        negatives = self.negatives or DEFAULT_NEGATIVES[step.encoder.name]
        if negatives != "all":
            is_negative = _at_most(is_negative, negatives)

        anchors, candidates = np.nonzero(is_negative | np.eye(len(rows), dtype=bool))
        scores = step.encoder.score_pairs(
            step.batch, step.vectors, rows[anchors].tolist(), rows[candidates].tolist()
        )
        grid = scores.new_full(is_negative.shape, -torch.inf)
        grid[_beside(grid, anchors), _beside(grid, candidates)] = scores * (
            self.scale or DEFAULT_SCALE[step.encoder.name]
        )
        return _preferring(grid, range(len(rows)))

    def _groups_of(self, step: Step) -> np.ndarray:
        batch = step.batch
        if batch.dataset:
            return self.groups[batch.dataset][list(batch.examples)]
        # A user's own loader: only the batch can show which texts are duplicates.
        positives = [row for row, label in enumerate(batch.labels) if label == step.task.match]
        return duplicate_groups([[text.tobytes() for text in row] for row in batch.rows], positives)


class RankingLoss:
    """The same loss as a ranking's own: a query must prefer its document to its negatives and the batch's."""

    def __init__(self, scale: float | None, datasets: list[Dataset], gather: Gather | None = None) -> None:
        """`gather` stacks a tensor from every process, with its gradient."""
        self.scale, self.gather = scale, gather
        self.rows: dict[str, list[Graded]] = {}
        for dataset in (each for each in datasets if each.task.ranks):
            numbers: dict[str, int] = {}
            texts = dict.fromkeys(text for row in dataset.train.texts for text in row)
            keys = {text: numbers.setdefault(plain(text), len(numbers)) for text in texts}
            self.rows[dataset.name] = [
                Graded(keys[query], keys[document], grade > 0)
                for (query, document), grade in zip(
                    dataset.train.texts, grades_of(dataset.train), strict=True
                )
            ]
        self.positives = {name: Positives(rows) for name, rows in self.rows.items()}

    def __call__(self, step: Step) -> Tensor:
        rows = self._rows_of(step)
        anchors = [place for place, row in enumerate(rows) if row.is_positive]
        contest = self._by_vectors if isinstance(step.encoder, SiameseEncoder) else self._by_pairs
        grid, own = contest(step, rows, anchors)
        return _preferring(grid * (self.scale or DEFAULT_SCALE[step.encoder.name]), own)

    def _rows_of(self, step: Step) -> list[Graded]:
        batch = step.batch
        if batch.split == "train" and batch.dataset in self.rows:
            return [self.rows[batch.dataset][example] for example in batch.examples]
        # A user's own loader: only the batch can show which texts are the same.
        assert batch.targets is not None
        grades: Sequence[Any] = batch.labels or batch.targets.tolist()
        return [
            Graded(query.tobytes(), document.tobytes(), grade > 0)
            for (query, document), grade in zip(batch.rows, grades, strict=True)
        ]

    def _negatives(self, step: Step, queries: list[Graded], rows: list[Graded]) -> np.ndarray:
        known = self.positives.get(step.batch.dataset) if step.batch.split == "train" else None
        return (known or Positives(rows)).negatives(
            [q.query for q in queries], [row.document for row in rows]
        )

    def _by_vectors(self, step: Step, rows: list[Graded], anchors: list[int]) -> tuple[Tensor, list[int]]:
        """Every document is a rival, those of the other processes too."""
        assert isinstance(step.encoder, SiameseEncoder)
        sides = step.encoder.directions(step.batch.task, step.vectors)
        documents, everyone, start = sides[1::2], rows, 0
        if self.gather and step.encoder.training:
            shards: list[Any] = [None] * distributed.get_world_size()
            distributed.all_gather_object(shards, rows)
            stacked = self.gather(F.pad(documents, (0, 0, 0, max(map(len, shards)) - len(rows))))
            documents = torch.cat([part[: len(shard)] for part, shard in zip(stacked, shards, strict=True)])
            everyone = [row for shard in shards for row in shard]
            start = sum(map(len, shards[: distributed.get_rank()]))
        own = [start + anchor for anchor in anchors]
        counts = self._negatives(step, [rows[anchor] for anchor in anchors], everyone)
        counts[range(len(own)), own] = True
        with torch.autocast(sides.device.type, enabled=False):
            cosines = sides[0::2][_beside(sides, anchors)] @ documents.T
        return cosines.where(_beside(cosines, counts), -torch.inf), own

    def _by_pairs(self, step: Step, rows: list[Graded], anchors: list[int]) -> tuple[Tensor, list[int]]:
        """A query's own rows have been read. Any other rival costs a pass, so those only make up a few."""
        is_negative = self._negatives(step, [rows[anchor] for anchor in anchors], rows)
        first = {row.document: place for place, row in reversed(list(enumerate(rows)))}
        places: defaultdict[Key, dict[Key, int]] = defaultdict(dict)
        for place, row in enumerate(rows):
            places[row.query][row.document] = place
        is_read = np.zeros_like(is_negative)
        for line, anchor in enumerate(anchors):
            for document, place in places[rows[anchor].query].items():
                is_read[line, place], is_negative[line, first[document]] = (
                    is_negative[line, first[document]],
                    False,
                )
        is_drawn = _at_most(is_negative, CROSS_NEGATIVES - is_read.sum(1, keepdims=True))
        is_read[range(len(anchors)), anchors] = True
        grid = step.outputs[:, 0].where(_beside(step.outputs, is_read), -torch.inf)
        lines, columns = np.nonzero(is_drawn)
        if len(lines):
            grid[_beside(grid, lines), _beside(grid, columns)] = step.encoder.score_pairs(
                step.batch, step.vectors, [anchors[line] for line in lines], columns.tolist()
            )
        return grid, anchors


def _preferring(grid: Tensor, own: Sequence[int]) -> Tensor:
    """`grid` is [queries, documents], with minus infinity where a document is no rival."""
    return F.cross_entropy(grid, _beside(grid, own)) if len(own) else grid.sum()


def _beside(tensor: Tensor, values: np.ndarray | Sequence[int]) -> Tensor:
    """Indices or a mask, on its device."""
    array = values if isinstance(values, np.ndarray) else np.array(values, dtype=np.int64)
    return to_device(torch.from_numpy(np.ascontiguousarray(array)), tensor.device)


def _at_most(is_negative: np.ndarray, count: Any) -> np.ndarray:
    priority = np.where(is_negative, torch.rand(is_negative.shape).numpy(), np.inf)
    return is_negative & (priority.argsort(axis=1).argsort(axis=1) < count)


def _positives(dataset: Dataset) -> list[int]:
    match = dataset.task.classes[1]
    rows = [row for row, label in enumerate(dataset.train.labels or []) if label == match]
    if not rows:
        raise SlothError(
            f"MNRL needs matching pairs, and no train row of {dataset.name} has the label {match}."
        )
    return rows


def _check_head_will_learn(encoder: Encoder, task: str) -> None:
    if encoder.name == "sbert" and not isinstance(encoder.head(task), CosineHead):
        raise SlothError(
            "On positive pairs alone, MNRL trains a siamese model's cosine but never its classifier. "
            "Add head.pair=cosine."
        )
