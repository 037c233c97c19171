"""Scoring pairs by the cosine of a siamese model's vectors, whatever task the model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sloth.inference.ensemble import Ensemble
from sloth.inference.loading import LoadedModels
from sloth.inference.search.scorers import Embedder
from sloth.models.store.saved import SavedModel
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Joined
from sloth.runtime.vectors import compare_pairs


def cosine_ensemble(model: LoadedModels, spec: TaskSpec) -> Ensemble:
    """Make a model whose one task gives a pair the cosine of the vectors that `Model.encode` returns.

    Args:
        model: A single siamese model, which is left as it is.
        spec: The task: a regression on pairs, with no activation.

    Returns:
        An ensemble of the new model, which shares the backbone.
    """
    embedder = model.embedder()
    saved = model.only
    model_spec = saved.spec.replace(tasks=[spec], calibration={}, blends={}, lexicon=None)
    network = _CosineNetwork(embedder)
    member = SavedModel(saved.folder, model_spec, saved.tokenizer, network, saved.device, saved.precision)
    member.trained_on = saved.trained_on
    return Ensemble([member], spec.name)


@dataclass(frozen=True)
class _CosineNetwork:
    embedder: Embedder

    @property
    def width(self) -> int:
        return self.embedder.model.network.width

    def pool(self, sequences: Sequence[Joined]) -> np.ndarray:
        return self.embedder.model.network.pool(sequences)

    def apply_head(self, task: str, vectors: np.ndarray) -> np.ndarray:
        return compare_pairs("cosine", self.embedder.project(vectors, normalize=True))

    def project(self, task: str, vectors: np.ndarray) -> np.ndarray:
        return self.embedder.project(vectors)
