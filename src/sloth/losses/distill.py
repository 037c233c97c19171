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
from sloth.inference.loading import LoadedModels
from sloth.inference.search.neighbours import nearest
from sloth.losses.term import Step, Term
from sloth.models.encoders import Encoder
from sloth.models.store.cache import computed_once
from sloth.models.store.identity import identity
from sloth.models.tasks import Task
from sloth.models.torch_network import pooled_vectors
from sloth.runtime.rows import Texts, cells_of

# How much the teacher's range of scores must overlap the student's, whose few labels may not reach the ends.
MIN_SCALE_OVERLAP = 0.5


class Distill(Term):
    """A loss against the predictions of a teacher model, which labels the rows once, before training.

    The teacher also labels `dataset.unlabelled` and any mined pairs, and these become more training rows.

    Args:
        teacher: The folder of a saved model, or several for an ensemble.
        temperature: How much the teacher's and the student's probabilities are softened.
        mined_pairs: How many new pairs to make out of similar training texts.
    """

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
        self.temperature = temperature
        self.mined_pairs = mined_pairs
        self.taught: list[str] = []  # the tasks that the teacher knows
        self.estimates: dict[str, Tensor] = {}  # the teacher's predictions for the rows of each data set

    def applies_to(self, task: Task) -> bool:
        """Return whether the teacher knows the task."""
        return task.spec.name in self.taught

    def setup(self, encoder: Encoder, datasets: list[Dataset]) -> list[Dataset]:
        """Load the teacher, have it label the training rows, and add the extra rows that it labels."""
        if not datasets:
            raise SlothError("aux=distill labels the rows before training, so it needs a SlothDataModule.")
        specs = [task.spec for task in encoder.tasks.values()]
        is_mixed_precision = torch.is_autocast_enabled(encoder.device.type)
        teachers = LoadedModels.open(self.paths, str(encoder.device), bf16=is_mixed_precision, specs=specs)
        self.taught = [name for name in teachers.tasks if name in encoder.tasks]
        if not self.taught:
            raise SlothError(
                f"The teacher knows {', '.join(teachers.tasks) or 'other labels'}, and this run trains "
                f"{', '.join(encoder.tasks)}. They must share a task."
            )
        taught_datasets = [dataset for dataset in datasets if dataset.task.name in self.taught]
        self._check_can_add_rows(encoder, datasets, taught_datasets)

        extra_datasets = []
        for dataset in taught_datasets:
            teacher = teachers.ensemble(dataset.task.name)
            _check_has_same_labels(teacher, dataset)
            _check_has_columns(teacher, dataset)
            self.estimates[dataset.name] = _predict(teacher, dataset.name, dataset.train.texts).float()
            if self.mined_pairs and _can_be_mined(dataset):
                pairs = mine_pairs(encoder, dataset, self.mined_pairs)
                extra_datasets.append(self._label_extra_rows(teacher, dataset, "mined", pairs))
            if dataset.unlabelled:
                texts = dataset.unlabelled.texts
                extra_datasets.append(self._label_extra_rows(teacher, dataset, "unlabelled", texts))
        return [replace(dataset, unlabelled=None) for dataset in datasets] + extra_datasets

    def forward(self, step: Step) -> Tensor:
        """Compute the loss of the student's outputs against the teacher's predictions for the batch."""
        estimates = self.estimates[step.batch.dataset][list(step.batch.examples)]
        estimates = to_device(estimates, step.outputs.device)
        return step.task.distillation_loss(step.outputs, estimates, self.temperature)

    def _check_can_add_rows(self, encoder: Encoder, datasets: list[Dataset], taught: list[Dataset]) -> None:
        rankings = [dataset for dataset in datasets if encoder.tasks[dataset.task.name].has_queries]
        if self.mined_pairs and rankings:
            raise SlothError("aux.distill.mined_pairs is not for a ranking. Add negatives with `sloth mine`.")
        if any(dataset.unlabelled for dataset in rankings):
            raise SlothError("A teacher cannot rank dataset.unlabelled. Add negatives with `sloth mine`.")
        if self.mined_pairs and not any(map(_can_be_mined, taught)):
            raise SlothError("aux.distill.mined_pairs needs a task with pairs, and the teacher knows none.")

    def _label_extra_rows(
        self, teacher: Ensemble, dataset: Dataset, suffix: str, texts: list[Texts]
    ) -> Dataset:
        """Make a further data set for the same task, whose labels are the teacher's answers."""
        name = f"{dataset.name}_{suffix}"
        estimates = _predict(teacher, name, texts)
        self.estimates[name] = estimates.float()
        ids = [str(row) for row in range(len(texts))]
        rows = Examples(ids, texts, teacher.decode(estimates.numpy()))
        return Dataset(name, dataset.task, rows, weight=dataset.weight)


def _check_has_same_labels(teacher: Ensemble, dataset: Dataset) -> None:
    if not teacher.spec.answers_like(dataset.task):
        raise SlothError(f"The teacher's {dataset.task.name} has other labels or texts than this run's.")
    if teacher.task.has_classes or teacher.task.has_queries:
        return
    student_scale = (dataset.task.low, dataset.task.high)
    if not same_scale(teacher.scale, student_scale, MIN_SCALE_OVERLAP):
        raise SlothError(
            f"The teacher gives {describe_scale(teacher.scale)}, and {dataset.name} has "
            f"{describe_scale(student_scale)}. Train the teacher on the same scale."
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


def _predict(teacher: Ensemble, name: str, texts: list[Texts]) -> Tensor:
    """Get the teacher's probabilities or scores for some rows, from the cache if it has made them before."""

    def estimate() -> Tensor:
        log.info(f"The teacher is labelling {name}.")
        return torch.from_numpy(teacher.estimate(texts).estimates)

    members = [[member.spec.model_dump(mode="json"), identity(member.encoder)] for member in teacher.members]
    cells = [cells_of(row) for row in texts if cells_of(row)]
    return computed_once(estimate, members, teacher.spec.name, texts, cells)


def _can_be_mined(dataset: Dataset) -> bool:
    return dataset.task.is_pair and dataset.dev is not None


def mine_pairs(encoder: Encoder, dataset: Dataset, count: int) -> list[Texts]:
    """Make new pairs out of training texts that the untrained student finds similar.

    Args:
        encoder: The student.
        dataset: The data set whose training texts are paired.
        count: The most pairs to make.

    Returns:
        Pairs that are in none of the data set's splits.

    Raises:
        SlothError: If there is no such pair.
    """
    texts = list(dict.fromkeys(text for row in dataset.train.texts for text in row))
    # Find over twice as many as are needed: each pair is found from both ends, and some are known already.
    per_text = 2 * count // len(texts) + 3
    search = partial(_nearest_texts, encoder, dataset.task.name, texts, per_text)
    neighbours = computed_once(search, identity(encoder), texts, per_text)  # [texts, per_text]

    known = row_keys(dataset.train, dataset.dev, dataset.test, dataset.unlabelled)
    order = np.random.default_rng(0).permutation(len(texts))
    pairs: list[Texts] = []
    for neighbour_of in neighbours.T.tolist():  # every text's nearest, then every text's second nearest
        for index in order:
            pair = (texts[index], texts[neighbour_of[index]])
            key = row_key(pair)
            if key not in known and key[0] != key[1]:
                known.add(key)
                pairs.append(pair)
    if not pairs:
        raise SlothError(f"{dataset.name} has too few texts to make new pairs of. Set mined_pairs=0.")
    return pairs[:count]


def _nearest_texts(encoder: Encoder, task: str, texts: list[str], count: int) -> Tensor:
    sequences = encoder.tokenizer.tokenize([(text,) for text in texts])
    vectors = pooled_vectors(encoder.eval(), task, sequences)
    encoder.train()
    with torch.autocast(encoder.device.type, enabled=False):  # bf16 cannot rank cosines near 1
        _, indices = nearest(F.normalize(vectors.to(encoder.device)), count)
    return indices.cpu()
