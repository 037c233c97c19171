"""The baseline of frozen embeddings: the backbone as it came, under a linear head that scikit-learn fits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch.nn import functional as F

from sloth.config.settings import Settings, trusting_code
from sloth.config.settings.module import LoraSettings
from sloth.console import silenced
from sloth.data.examples import Examples
from sloth.models.backbones.weights import Weights, load_parameters
from sloth.models.encoders import Encoder
from sloth.models.heads import CosineHead, DenseHead, joined
from sloth.models.randomness import seeded
from sloth.models.store.pretrained_spec import linear_head
from sloth.models.store.saved import SavedModel
from sloth.models.store.starting import build_encoder
from sloth.models.tasks import Task
from sloth.models.tasks.weighting import label_weights
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines.learner import fit_linear

C = 3.0  # the inverse strength of the L2 penalty, for vectors of length 1
LEAST_COSINE_SCALE = 1e-3  # since a cosine head's boundary is a bias divided by its scale


def untouched_encoder(settings: Settings, tasks: Sequence[TaskSpec]) -> Encoder:
    """Build a run's encoder as it is before fine-tuning, with a linear head for each task.

    It is siamese for pairs, because an untrained backbone can compare two texts only by their vectors.

    Args:
        settings: The run's settings. Those about how the backbone is trained are ignored.
        tasks: The tasks to make heads for.

    Returns:
        The encoder in evaluation mode, on the CPU.
    """
    model = settings.model
    if any(task.is_pair for task in tasks):
        model = model.model_copy(update={"name": "sbert"})
    untrained = {
        "freeze": False,
        "top_layers": None,
        "lora": LoraSettings(),
        "activation_checkpointing": False,
    }
    changes = {
        "model": model,
        "backbone": settings.backbone.model_copy(update=untrained),
        "head": linear_head(settings.head.pooling.replace("own", "mean"), "auto"),
        "pooling": None,
        "compile": False,
    }
    specs = [replace(task, table_fields=()) for task in tasks]
    with silenced(warnings_too=True), seeded(settings.seed), trusting_code(settings.trust_code):
        return build_encoder(settings.model_copy(update=changes), specs, None, settings.dataset.rename).eval()


def fit_head(model: SavedModel, task: Task, rows: Examples) -> Weights:
    """Fit a task's linear head in place, by logistic or ridge regression on the encoder's vectors.

    Args:
        model: Runs an encoder from `untouched_encoder`.
        task: The task whose head is fitted.
        rows: The labelled rows to fit it on.

    Returns:
        A copy of the head's new weights.
    """
    head = model.encoder.head(task.spec.name)
    vectors = torch.from_numpy(model.vectors(model.layout(task.spec.name), rows.texts))
    if isinstance(head, DenseHead):
        features = joined(vectors, head.join).numpy()
    else:
        features = F.cosine_similarity(vectors[0::2], vectors[1::2])[:, None].numpy()

    # The features are centred and scaled, so that one penalty suits every backbone.
    mean = features.mean(0)
    length = np.linalg.norm(features - mean, axis=1).mean() + 1e-9
    slopes, intercepts = fit_linear(
        task, (features - mean) / length, rows.labels or [], C, label_weights(task, rows)
    )
    weight = torch.from_numpy(slopes / length)
    bias = torch.from_numpy(intercepts - slopes / length @ mean)

    if isinstance(head, CosineHead):
        scale = weight.squeeze()
        scale = scale.where(scale.abs() > LEAST_COSINE_SCALE, LEAST_COSINE_SCALE)
        weights = {"scale": scale, "boundary": -bias[0] / scale}
    else:
        weights = {"output.weight": weight, "output.bias": bias}
    load_parameters(head, weights, "The frozen head")
    return weights
