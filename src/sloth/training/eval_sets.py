"""Scoring a run's saved model on the named sets of `dataset.eval`."""

from collections.abc import Sequence
from dataclasses import asdict

import yaml

from sloth.config.settings import Settings
from sloth.console import log
from sloth.data.collection import Collection
from sloth.data.datasets.eval_sets import EvalSet
from sloth.inference.evaluation import Evaluation
from sloth.inference.evaluation.cosine import cosine_ensemble
from sloth.inference.evaluation.queries import QueryEvaluation
from sloth.inference.evaluation.rows import RowEvaluation, predictions_path
from sloth.inference.loading import LoadedModels
from sloth.lightning.own_parts import add_metrics
from sloth.reports.runs.folder import RunFolder


def score_eval_sets(folder: RunFolder, model: LoadedModels, eval_sets: Sequence[EvalSet]) -> None:
    """Score a model on each set, and add the scores and the predictions to its run.

    Args:
        folder: The run's folder. Its scores on sets of other names are kept.
        model: The run's saved model.
        eval_sets: The sets.
    """
    for eval_set in eval_sets:
        log.info(f"Scoring it on {eval_set.name}.")
        evaluation = _evaluate(model, eval_set)
        entries = {
            "eval": evaluation.scores | {"task": eval_set.task or "cosine"},
            "eval_tasks": asdict(evaluation.spec),
            "eval_checksums": eval_set.checksum(),
        }
        # The scores come first, because they tell which files in predictions/ are the run's.
        stored = folder.metrics
        folder.update(**{key: stored.get(key, {}) | {eval_set.name: entry} for key, entry in entries.items()})
        evaluation.write_answers(predictions_path(folder.path, eval_set.name, "eval"))


def add_eval_sets(folder: RunFolder, settings: Settings, eval_sets: Sequence[EvalSet]) -> None:
    """Score a finished run on further sets, without training it again.

    Args:
        folder: The run's folder.
        settings: The run's settings, which name the user's own metrics.
        eval_sets: The sets.
    """
    device = None
    if settings.trainer.accelerator == "cpu":
        device = "cpu"
    model = LoadedModels.open([folder.path], device)
    add_metrics(model.only.encoder.tasks, settings)
    score_eval_sets(folder, model, eval_sets)

    config = yaml.safe_load((folder.path / "config.yaml").read_text(encoding="utf-8"))
    config["dataset"]["eval"] = (config["dataset"].get("eval") or {}) | settings.dataset.eval
    folder.write_config(config)


def _evaluate(model: LoadedModels, eval_set: EvalSet) -> Evaluation:
    data = eval_set.data
    if isinstance(data, Collection):
        return QueryEvaluation(model, eval_set.task, eval_set.spec, data)
    if eval_set.task is None:
        return RowEvaluation(cosine_ensemble(model, eval_set.spec), data.known)
    return RowEvaluation(model.ensemble(eval_set.task), data.known, unknown=data.unknown)
