"""The end of a run: calibration, scores and predictions from the saved model itself, then its pages."""

from collections.abc import Iterator

from sloth.analysis.report import write_report
from sloth.console import notice
from sloth.data.examples import Dataset, Examples, plain
from sloth.data.scores import Scores, overall
from sloth.inference.calibration import calibrate
from sloth.inference.card import write_card
from sloth.inference.ensemble import Ensemble, open_predictors
from sloth.inference.evaluation import (
    describe_dev_sets,
    score_with_intervals,
    write_dev_predictions,
    write_test_predictions,
)
from sloth.inference.predictor import Predictor
from sloth.runs.folder import RunFolder
from sloth.tasks import Classification


def write_results(folder: RunFolder, datasets: list[Dataset], device: str) -> None:
    scored = [(dataset, dataset.dev) for dataset in datasets if dataset.dev is not None]
    folder.update(**describe_dev_sets({dataset.task: dev for dataset, dev in scored}))
    if scored[0][0].task.kind != "mlm":  # which has no predictions; its scores are those of training
        notice("Scoring the best model.")
        (predictor,) = open_predictors([folder.path], device)
        predictor.saved.manifest.calibration.clear()  # a resumed run may have been here before
        seen = {plain(text) for dataset in datasets for row in dataset.train.texts for text in row}
        scores: dict[str, dict[str, Scores]] = {}
        for dataset, dev in scored:
            for split, result in _finish_task(folder, predictor, dataset, dev, seen):
                scores.setdefault(split, {})[dataset.task.name] = result
        predictor.saved.write_manifest()
        folder.update(**scores, overall=overall(scores["dev"]))
    write_card(folder.path)
    folder.update(status="finished")
    (folder.path / "error.txt").unlink(missing_ok=True)
    try:
        write_report([folder.path], folder.path / "report.html")
    except Exception as error:  # the model and its scores are safe, and matter more
        notice(f"The run finished, but its report failed ({error}). Try `sloth report` on its folder.")


def _finish_task(
    folder: RunFolder, predictor: Predictor, dataset: Dataset, dev: Examples, seen: set[str]
) -> Iterator[tuple[str, Scores]]:
    """Calibrate, write the predictions, and score each split that has labels."""
    ensemble = Ensemble([predictor], dataset.task.name)
    answers = ensemble.estimate(dev.texts)
    if isinstance(task := ensemble.task, Classification):
        calibration, estimates = calibrate(task, answers.estimates, task.targets(dev.labels or []))
        predictor.saved.manifest.calibration[dataset.task.name] = calibration
        answers = answers._replace(estimates=estimates)
    write_dev_predictions(folder.path, ensemble, dev, answers, seen)
    yield "dev", score_with_intervals(ensemble, dev, answers.estimates)
    if (test := dataset.test) is not None:
        answers = ensemble.estimate(test.texts)
        write_test_predictions(folder.path, ensemble, test, answers)
        if test.labels is not None:
            yield "test", score_with_intervals(ensemble, test, answers.estimates)
