"""Distillation from saved models, with extra pairs as in Augmented SBERT (Thakur et al., 2021)."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat, validate_call
from torch import Tensor
from torch.nn import functional as F

from sloth.console import log
from sloth.data.batch import to_device
from sloth.data.datasets.earlier_models import unfilled_fields
from sloth.data.examples import Dataset, Examples, row_key, row_keys
from sloth.errors import SlothError
from sloth.inference.ensemble import Ensemble, describe_scale, same_scale
from sloth.inference.model import Model
from sloth.inference.predictor import pooled_vectors
from sloth.inference.search.neighbours import nearest
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder
from sloth.models.store.cache import computed_once
from sloth.models.store.identity import identity
from sloth.models.tasks import Task
from sloth.runtime.rows import Texts, cells_of

LEAST_OVERLAP = 0.5  # of the two ranges of scores. A student's few labels may not reach the ends of the scale


class Distill(Term):
    """The loss against a teacher's estimates, which are computed once, before training."""

    @validate_call
    def __init__(
        self,
        *,
        teacher: str | list[str] | None,
        temperature: PositiveFloat = 1.0,
        mined_pairs: NonNegativeInt = 0,
    ) -> None:
        super().__init__()
        if not teacher:
            raise SlothError(
                "aux=distill needs a teacher: aux.distill.teacher=RUN, or [RUN1,RUN2] for an ensemble."
            )
        self.paths = [teacher] if isinstance(teacher, str) else teacher
        self.temperature, self.mined_pairs = temperature, mined_pairs
        self.taught: list[str] = []
        self.estimates: dict[str, Tensor] = {}

    def applies_to(self, task: Task) -> bool:
        return task.spec.name in self.taught

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        if not datasets:
            raise SlothError("aux=distill labels the rows before training, so it needs a SlothDataModule.")
        specs = [task.spec for task in encoder.tasks.values()]
        teachers = Model.open(self.paths, str(encoder.device), specs=specs)
        self.taught = [name for name in teachers.tasks if name in encoder.tasks]
        if not self.taught:
            raise SlothError(
                f"The teacher knows {', '.join(teachers.tasks) or 'other labels'}, and this run trains "
                f"{', '.join(encoder.tasks)}. They must share a task."
            )
        rankings = [each for each in datasets if encoder.tasks[each.task.name].has_queries]
        if self.mined_pairs and rankings:
            raise SlothError("aux.distill.mined_pairs is not for a ranking. Add negatives with `sloth mine`.")
        if any(each.unlabelled for each in rankings):
            raise SlothError("A teacher cannot rank dataset.unlabelled. Add negatives with `sloth mine`.")
        taught = [each for each in datasets if each.task.name in self.taught]
        if self.mined_pairs and not any(map(_can_be_mined, taught)):
            raise SlothError("aux.distill.mined_pairs needs a task with pairs, and the teacher knows none.")
        extra = []
        for dataset in taught:
            teacher = teachers.ensemble(dataset.task.name)
            if not teacher.task.spec.answers_like(dataset.task):
                raise SlothError(
                    f"The teacher's {dataset.task.name} has other labels or texts than this run's."
                )
            _check_has_columns(teacher, dataset)
            own = dataset.task.low, dataset.task.high
            has_scale = not (teacher.task.has_classes or teacher.task.has_queries)
            if has_scale and not same_scale(teacher.scale, own, LEAST_OVERLAP):
                raise SlothError(
                    f"The teacher gives {describe_scale(teacher.scale)}, and {dataset.name} has "
                    f"{describe_scale(own)}. Train the teacher on the same scale."
                )
            self.estimates[dataset.name] = _label(teacher, dataset.name, dataset.train.texts).float()
            if self.mined_pairs and _can_be_mined(dataset):
                pairs = mine_pairs(encoder, dataset, self.mined_pairs)
                extra.append(self._labelled(teacher, dataset, "mined", pairs))
            if dataset.unlabelled:
                extra.append(self._labelled(teacher, dataset, "unlabelled", dataset.unlabelled.texts))
        return [replace(each, unlabelled=None) for each in datasets] + extra

    def _labelled(self, teacher: Ensemble, beside: Dataset, suffix: str, texts: list[Texts]) -> Dataset:
        """More train rows, with the teacher's answers for labels."""
        name = f"{beside.name}_{suffix}"
        estimates = _label(teacher, name, texts)
        self.estimates[name] = estimates.float()
        rows = Examples([str(row) for row in range(len(texts))], texts, teacher.decode(estimates.numpy()))
        return Dataset(name, beside.task, rows, weight=beside.weight)

    def forward(self, step: Step) -> Tensor:
        estimates = self.estimates[step.batch.dataset][list(step.batch.examples)]
        return step.task.distillation_loss(
            step.outputs, to_device(estimates, step.outputs.device), self.temperature
        )


def _check_has_columns(teacher: Ensemble, dataset: Dataset) -> None:
    """Refuse rows that lack a column of the teacher's, without which its answers would be poor."""
    for split, rows in (("train", dataset.train), ("unlabelled", dataset.unlabelled)):
        unfilled = unfilled_fields(teacher.spec, rows.texts) if rows else []
        if unfilled:
            raise SlothError(
                f"The teacher reads {', '.join(unfilled)}, which the {split} rows of {dataset.name} lack. "
                "Add the columns, or use a teacher that was trained without them."
            )


def _label(teacher: Ensemble, name: str, texts: list[Texts]) -> Tensor:
    def estimate() -> Tensor:
        log.info(f"The teacher is labelling {name}.")
        return torch.from_numpy(teacher.estimate(texts).estimates)

    members = [[each.saved.spec.model_dump(mode="json"), identity(each.encoder)] for each in teacher.members]
    return computed_once(
        estimate, members, teacher.task.spec.name, texts, [*filter(None, map(cells_of, texts))]
    )


def _can_be_mined(dataset: Dataset) -> bool:
    return dataset.task.is_pair and dataset.dev is not None


def mine_pairs(encoder: Encoder, dataset: Dataset, count: int) -> list[Texts]:
    """New pairs of train texts that the untrained student finds close. None is in train, dev or test."""
    texts = list(dict.fromkeys(text for row in dataset.train.texts for text in row))
    # Twice as many as needed, and more: each pair is found from both ends, and some are known already.
    each = 2 * count // len(texts) + 3
    search = partial(_neighbours, encoder, dataset.task.name, texts, each)
    neighbours = computed_once(search, identity(encoder), texts, each)
    known = row_keys(dataset.train, dataset.dev, dataset.test, dataset.unlabelled)
    order = np.random.default_rng(0).permutation(len(texts))
    pairs: list[Texts] = []
    for column in neighbours.T.tolist():  # every text's nearest, then every text's second nearest
        for place in order:
            pair = texts[place], texts[column[place]]
            if (key := row_key(pair)) not in known and key[0] != key[1]:
                known.add(key)
                pairs.append(pair)
    if not pairs:
        raise SlothError(f"{dataset.name} has too few texts to make new pairs of. Set mined_pairs=0.")
    return pairs[:count]


def _neighbours(encoder: Encoder, task: str, texts: list[str], count: int) -> Tensor:
    vectors = pooled_vectors(encoder.eval(), task, encoder.tokenizer.tokenize([(text,) for text in texts]))
    encoder.train()
    with torch.autocast(encoder.device.type, enabled=False):  # bf16 cannot rank cosines near 1
        return nearest(F.normalize(vectors.to(encoder.device)), count)[1].cpu()
