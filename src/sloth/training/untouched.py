"""Scoring a ranker's starting point, which its gain is measured against."""

from collections.abc import Sequence
from pathlib import Path

from sloth.console import silenced
from sloth.data.collection import Collection
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import kind_named
from sloth.data.scores import Scores
from sloth.inference.evaluation.queries import QueryEvaluation
from sloth.inference.loading import LoadedModels
from sloth.models.store.saved import SavedModel


def score_untouched_rankers(run: Path, datasets: Sequence[Dataset], device: str) -> dict[str, Scores]:
    """Score a run's ranking tasks before training, in the same way as the trained model will be.

    Validation during training is quicker: it gives a long document one vector, where a search also reads its
    passages. A gain over that score would not be due to training alone.

    Args:
        run: The run's folder, which holds the starting point as its model.
        datasets: The data sets, with their dev rows as they are scored.
        device: Where to run the model.

    Returns:
        The dev scores of each ranking task, with each query's main metric under `by_query`.
    """
    dev_sets = {
        dataset.task: dataset.dev
        for dataset in datasets
        if dataset.dev and kind_named(dataset.task.kind).has_queries
    }
    if not dev_sets:
        return {}
    model = LoadedModels([SavedModel.load(run, device, may_be_unfinished=True)])

    scores = {}
    for task, dev in dev_sets.items():
        with silenced():  # the end of the run says the same
            evaluation = QueryEvaluation(model, task.name, task, Collection.of(dev))
        ranked = evaluation.ranked
        scores[task.name] = ranked.scores(evaluation.metric) | {
            "by_query": ranked.by_query(evaluation.metric)
        }
    return scores
