"""The end of a run: calibration, scores and predictions from the saved model itself, then its pages."""

from collections.abc import Mapping
from typing import NamedTuple

from sloth.analysis.report import write_report
from sloth.console import log
from sloth.data.examples import Dataset, Examples, TaskSpec, plain
from sloth.data.scores import Scores, overall
from sloth.evaluation import describe_dev_sets, evaluate
from sloth.evaluation.rows import answers_of, write_test_predictions
from sloth.inference.predictor import Reading
from sloth.lightning.data import SlothDataModule
from sloth.model import Model
from sloth.runs.folder import RunFolder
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
        model = Model.open([folder.path], device)
        _score_dev(folder, model, dev_sets, datasets, held, untouched or {})
        test_scores = {
            given.task.name: scores
            for given, scored in zip(data.datasets, datasets, strict=True)
            if given.test is not None
            and (scores := _score_test(folder, model, given.task.name, given.test, scored.test))
        }
        if test_scores:
            folder.update(test=test_scores)
    write_card(folder.path)
    folder.update(status="finished")
    (folder.path / "error.txt").unlink(missing_ok=True)
    try:
        write_report([folder.path], folder.path / "report.html")
    except Exception as error:  # the model and its scores are safe, and matter more
        log.info(f"The run finished, but its report failed ({error}). Try `sloth report` on its folder.")


def _score_dev(
    folder: RunFolder,
    model: Model,
    dev_sets: Mapping[TaskSpec, Examples],
    datasets: list[Dataset],
    held: HeldOut | None,
    untouched: Mapping[str, Scores],
) -> None:
    saved, reading, scores = model.predictors[0].saved, held.reading if held else None, {}
    saved.spec.calibration.clear()  # training, or an earlier attempt, has left some
    seen = None if held else {plain(text) for each in datasets for row in each.train.texts for text in row}
    for name, dev in ((spec.name, dev) for spec, dev in dev_sets.items()):
        found = evaluate(model, dev, name, calibrate=True, reading=reading, untouched=untouched.get(name))
        found.write(folder.path, "dev", seen)
        scores[name] = found.scores | ({"folds": held.folds} if held else {})
    saved.write_spec()
    if scores:
        folder.update(dev=scores, overall=overall(scores))


def _score_test(
    folder: RunFolder, model: Model, name: str, test: Examples, scored: Examples | None
) -> Scores | None:
    """Every row is predicted, and those with a label that no earlier model trained on are `scored`."""
    ensemble = model.ensemble(name)
    if scored and ensemble.task.has_queries:  # its file has a row for each query
        found = evaluate(model, scored, name)
        found.write(folder.path, "test")
        return found.scores
    reading = model.predictors[0].read(name, test.texts)
    write_test_predictions(folder.path, ensemble, test, answers_of(ensemble, reading))
    if not scored:
        return None
    places = {each: place for place, each in enumerate(test.ids)}
    rows = [places[each] for each in scored.ids]
    own = Reading(reading.outputs[rows], [reading.truncated[row] for row in rows])
    return evaluate(model, scored, name, reading=own).scores
