"""Calibrating a run's model on its held-out rows. Scoring, which comes next, changes nothing."""

import numpy as np
import torch

from sloth.data.collection import Collection
from sloth.data.examples import Examples
from sloth.data.ranking_metrics import HITS_NEEDED, score_rankings
from sloth.inference.search.searcher import Searcher
from sloth.models.heads import PrototypeHead
from sloth.models.store.saved import SavedModel
from sloth.models.tasks.calibration import fit_calibration
from sloth.runtime.calibration import Calibration

BM25_WEIGHTS = np.linspace(0, 1, 11)
SMOOTHING = 0.15  # in units of the weight. The exact best on a few dozen queries is mostly luck
MIN_QUERIES = 20  # with fewer, the weight stays at a half


def calibrate_classifier(model: SavedModel, task: str, rows: Examples, outputs: np.ndarray) -> None:
    """Fit a task's temperature and thresholds, and store them in the model.

    Args:
        model: The whole model, with its blends.
        task: The name of a task with classes.
        rows: Labelled rows that the model was not trained on.
        outputs: The model's outputs for those rows, [rows, outputs].
    """
    blend = model.spec.blends.get(task)
    has_one_scale = not blend or blend.weights == blend.text_weights
    are_cosines = has_one_scale and isinstance(model.encoder.head(task), PrototypeHead)
    calibration = fit_calibration(
        model.tasks[task], torch.from_numpy(outputs), rows.labels or [], are_cosines
    )
    model.spec.calibration[task] = calibration.model_copy(update={"fitted_on": rows.checksum()})


def calibrate_search(
    model: SavedModel, task: str, collection: Collection, searcher: Searcher, metric: str
) -> float:
    """Fit the weight that BM25 gets in a hybrid search, and store it in the model.

    Args:
        model: The model.
        task: The name of its ranking task.
        collection: Queries that the model was not trained on, with their corpus.
        searcher: The model's search of that corpus.
        metric: The metric to maximize.

    Returns:
        The weight. Of those that do equally well, it is the nearest to a half.
    """
    weight = 0.5
    if len(collection.grades) >= MIN_QUERIES:
        weight = _best_bm25_weight(collection, searcher, metric)
    model.spec.calibration[task] = Calibration(bm25_weight=weight)
    return weight


def _best_bm25_weight(collection: Collection, searcher: Searcher, metric: str) -> float:
    candidates_by_query = list(searcher.hybrid_candidates(collection.queries.texts))
    scores = []
    for weight in BM25_WEIGHTS:
        hits = [candidates.hits(weight).best(HITS_NEEDED) for candidates in candidates_by_query]
        scores.append(score_rankings(collection, hits).values[metric].mean())

    kernel = np.exp(-0.5 * ((BM25_WEIGHTS[:, None] - BM25_WEIGHTS) / SMOOTHING) ** 2)
    smoothed = (kernel @ np.array(scores) / kernel.sum(1)).round(6)
    best = np.lexsort((abs(BM25_WEIGHTS - 0.5), -smoothed))[0]
    return round(float(BM25_WEIGHTS[best]), 1)
