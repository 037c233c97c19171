"""The end of a run: calibration, scores and predictions from the saved model itself, then its pages."""

from collections.abc import Mapping
from typing import NamedTuple

from sloth.analysis.report import write_report
from sloth.console import log
from sloth.data.collection import Collection
from sloth.data.examples import Examples, plain
from sloth.data.scores import Calibration, Scores, overall
from sloth.inference.ensemble import Answers, Ensemble, open_predictors
from sloth.inference.evaluation import (
    describe_dev_sets,
    score_with_intervals,
    write_dev_predictions,
    write_test_predictions,
)
from sloth.inference.predictor import Predictor, Reading
from sloth.lightning.data import SlothDataModule
from sloth.nn.heads import PrototypeHead
from sloth.runs.folder import RunFolder
from sloth.search import evaluation as search
from sloth.search.scorers import scorer_of
from sloth.search.searcher import Searcher
from sloth.store.card import write_card
from sloth.tasks import make_task


class HeldOut(NamedTuple):
    """Rows of train that stand in for dev, each read by a model that was not trained on it."""

    examples: Examples
    reading: Reading
    folds: int
    seconds: float


def write_results(
    folder: RunFolder,
    data: SlothDataModule,
    device: str,
    held: HeldOut | None = None,
    untouched: Mapping[str, Scores] | None = None,
) -> None:
    datasets = data.scored_datasets()
    dev_sets = {each.task: dev for each in datasets if (dev := held.examples if held else each.dev)}
    folder.update(**describe_dev_sets(dev_sets))
    if held:
        folder.update(cross_validation_seconds=round(held.seconds, 3))
    if not make_task(datasets[0].task).reads_tokens:  # or else its scores are those of training
        if dev_sets:
            log.info("Scoring the best model.")
        (predictor,) = open_predictors([folder.path], device)
        predictor.saved.spec.calibration.clear()  # training, or an earlier attempt, has left some
        seen = {plain(text) for dataset in datasets for row in dataset.train.texts for text in row}
        dev_scores = {
            spec.name: _score_ranking(
                folder, predictor, spec.name, dev, "dev", (untouched or {}).get(spec.name)
            )
            if spec.ranks
            else _score_dev(folder, predictor, spec.name, dev, seen, held)
            for spec, dev in dev_sets.items()
        }
        predictor.saved.write_spec()
        if dev_scores:
            folder.update(dev=dev_scores, overall=overall(dev_scores))
        test_scores = {
            given.task.name: _score_test(
                folder, Ensemble([predictor], given.task.name), given.test, scored.test
            )
            for given, scored in zip(data.datasets, datasets, strict=True)
            if given.test is not None
        }
        if any(test_scores.values()):
            folder.update(test={name: scores for name, scores in test_scores.items() if scores})
    write_card(folder.path)
    folder.update(status="finished")
    (folder.path / "error.txt").unlink(missing_ok=True)
    try:
        write_report([folder.path], folder.path / "report.html")
    except Exception as error:  # the model and its scores are safe, and matter more
        log.info(f"The run finished, but its report failed ({error}). Try `sloth report` on its folder.")


def _score_dev(
    folder: RunFolder, predictor: Predictor, name: str, dev: Examples, seen: set[str], held: HeldOut | None
) -> Scores:
    task, labels = predictor.encoder.tasks[name], dev.labels or []
    outputs, truncated = held.reading if held else predictor.read(name, dev.texts)
    calibration = task.calibrate(outputs, labels, isinstance(predictor.encoder.head(name), PrototypeHead))
    if task.spec.classes:
        predictor.saved.spec.calibration[name] = calibration.model_copy(update={"fitted_on": dev.checksum()})
    estimates = task.estimate(outputs, calibration)
    ensemble, choices = Ensemble([predictor], name), task.held_out_choices(estimates, labels)
    write_dev_predictions(
        folder.path, ensemble, dev, Answers(estimates, truncated), choices, None if held else seen
    )
    return score_with_intervals(ensemble, dev, estimates, choices) | ({"folds": held.folds} if held else {})


def _score_ranking(
    folder: RunFolder,
    predictor: Predictor,
    name: str,
    rows: Examples,
    split: str,
    untouched: Scores | None = None,
) -> Scores:
    collection, scorer = Collection.of(rows), scorer_of([predictor], name)
    metric, fitted = predictor.encoder.tasks[name].metric, {}
    if collection.is_closed:
        judged = search.judge_candidates(collection, scorer)
    else:
        judged = search.judge_search(collection, searcher := Searcher(collection.documents.texts, scorer))
        if split == "dev":
            fitted = {"bm25_weight": search.fit_bm25_weight(collection, searcher, metric)}
            predictor.saved.spec.calibration[name] = Calibration.model_validate(fitted)
    search.write_queries(folder.path / "predictions" / f"{name}-{split}.csv", judged)
    return search.with_intervals(judged, metric, untouched and untouched["by_query"]) | fitted


def _score_test(
    folder: RunFolder, ensemble: Ensemble, test: Examples, scored: Examples | None
) -> Scores | None:
    """Every row is predicted, and those that no earlier model trained on are `scored`."""
    if ensemble.task.spec.ranks and scored and scored.labels:
        return _score_ranking(folder, ensemble.members[0], ensemble.task.spec.name, scored, "test")
    answers = ensemble.estimate(test.texts)
    write_test_predictions(folder.path, ensemble, test, answers)
    if not (scored and scored.labels):
        return None
    places = {name: place for place, name in enumerate(test.ids)}
    return score_with_intervals(ensemble, scored, answers.estimates[[places[name] for name in scored.ids]])
