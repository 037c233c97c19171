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
from sloth.inference.predictor import Predictor
from sloth.models.backbones.weights import Weights, load_parameters
from sloth.models.encoders import Encoder
from sloth.models.heads import CosineHead, DenseHead, joined
from sloth.models.randomness import seeded
from sloth.models.store.spec import linear_head
from sloth.models.store.starting import build_encoder
from sloth.models.tasks import Task
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines.baseline import fit_linear

C = 3.0  # for vectors of length 1


def untouched_encoder(settings: Settings, tasks: Sequence[TaskSpec]) -> Encoder:
    """Siamese for pairs: a backbone compares two texts untaught only by their vectors."""
    is_pair, pooling = any(task.is_pair for task in tasks), settings.head.pooling
    plain = {"freeze": False, "top_layers": None, "lora": LoraSettings(), "activation_checkpointing": False}
    changes = {
        "model": settings.model.model_copy(update={"name": "sbert"} if is_pair else {}),
        "backbone": settings.backbone.model_copy(update=plain),
        "head": linear_head(pooling.replace("own", "mean"), "auto"),
        "pooling": None,
        "compile": False,
    }
    with silenced(warnings_too=True), seeded(settings.seed), trusting_code(settings.trust_code):
        specs = [replace(task, table_fields=()) for task in tasks]
        return build_encoder(settings.model_copy(update=changes), specs, None, settings.dataset.rename).eval()


def fit_head(predictor: Predictor, task: Task, rows: Examples) -> Weights:
    """Fit the task's head in place, and return a copy of its weights."""
    head = predictor.encoder.head(task.spec.name)
    vectors = predictor.vectors(predictor.encoder.layouts[task.spec.name], rows.texts)
    if isinstance(head, DenseHead):
        features = joined(vectors, head.join).numpy()
    else:
        features = F.cosine_similarity(vectors[0::2], vectors[1::2])[:, None].numpy()
    mean = features.mean(0)
    length = np.linalg.norm(features - mean, axis=1).mean() + 1e-9
    slopes, at_mean = fit_linear(task, (features - mean) / length, rows.labels or [], C)
    weight, bias = torch.from_numpy(slopes / length), torch.from_numpy(at_mean - slopes / length @ mean)
    if isinstance(head, CosineHead):
        scale = weight.squeeze().where(weight.squeeze().abs() > 1e-3, 1e-3)
        weights = {"scale": scale, "boundary": -bias[0] / scale}
    else:
        weights = {"output.weight": weight, "output.bias": bias}
    load_parameters(head, weights, "The frozen head")
    return weights
