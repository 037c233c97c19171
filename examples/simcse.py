"""Unsupervised SimCSE (Gao et al., 2021): a sentence must find itself under another dropout mask.

It trains on the sentences of train and of `dataset.unlabelled`, and reads no label but dev's:

    PYTHONPATH=examples sloth train model=sbert dataset=sts task_weight=0 \
        +aux.simcse._target_=simcse.SimCSE +aux.simcse.weight=1
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional as F

from sloth.losses import Dataset, Examples, Step, Term


class SimCSE(Term):
    """A contrastive loss between two dropout views of each sentence, with the batch's others as negatives."""

    def __init__(self, temperature: float = 0.05) -> None:
        super().__init__()
        self.temperature = temperature

    def setup(self, encoder, datasets: list[Dataset]) -> list[Dataset]:
        return [replace(dataset, train=twin_pairs(dataset), unlabelled=None) for dataset in datasets]

    def forward(self, step: Step) -> Tensor:
        vectors = F.normalize(step.vectors, dim=-1)  # [2 * rows, hidden], the two views in turn
        cosines = vectors[0::2] @ vectors[1::2].T  # [rows, rows]
        twins = torch.arange(len(cosines), device=cosines.device)
        return F.cross_entropy(cosines / self.temperature, twins)


def twin_pairs(dataset: Dataset) -> Examples:
    """Pair each distinct training sentence with itself, without a label."""
    rows = list(dataset.train.texts)
    if dataset.unlabelled:
        rows += dataset.unlabelled.texts
    sentences = dict.fromkeys(text for row in rows for text in row)
    ids = [str(number) for number in range(len(sentences))]
    return Examples(ids, [(sentence, sentence) for sentence in sentences])
