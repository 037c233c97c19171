"""The end of a run: calibration, scores and predictions from the saved model itself, then its pages."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from sloth.config.settings import Settings, trusting_code
from sloth.console import log
from sloth.data.examples import Dataset, Examples, plain
from sloth.data.scores import Scores, overall
from sloth.data.splits.subsets import sample_rows
from sloth.inference.evaluation import describe_dev_sets, evaluate
from sloth.inference.evaluation.against import compare_answers, renamed
from sloth.inference.evaluation.rows import RowEvaluation, write_test_predictions
from sloth.inference.model import Model
from sloth.inference.predictor import Predictor, Reading
from sloth.inference.search.lexical import language_code
from sloth.lightning.data import SlothDataModule
from sloth.lightning.own_parts import add_metrics
from sloth.models.store.filenames import SAVED_FILES
from sloth.models.store.spec import find_model, read_spec
from sloth.models.store.updating import earlier_tasks, shared_classes
from sloth.models.tasks import make_task
from sloth.reports.html import write_report
from sloth.reports.model_card import write_card
from sloth.reports.runs.folder import RunFolder
from sloth.runtime.drift import WordCounts
from sloth.runtime.legibility import Lexicon
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import characters_in
from sloth.training.baselines.selection import Baselines, HeldOutPredictions

TIMED_ROWS, TIMED_CHARACTERS = 256, 20_000


class HeldOut(NamedTuple):
    """Rows of train that stand in for dev, each read by a model that was not trained on it."""

    examples: Examples
    reading: HeldOutPredictions
    folds: int
    seconds: float


def write_results(
    folder: RunFolder,
    data: SlothDataModule,
    device: str,
    floor: Baselines,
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
        (tuned,) = Model.open([folder.path], device).predictors
        model, readings = _complete(folder, tuned, floor, dev_sets, datasets, held)
        add_metrics(model.predictors[0].encoder.tasks, floor.settings)
        folds = held.folds if held else None
        _score_dev(folder, model, dev_sets, datasets, readings, folds, untouched or {}, floor.settings)
        folder.update(**_measure(model, datasets[0]))
        test_scores = {
            given.task.name: scores
            for given, scored in zip(data.datasets, datasets, strict=True)
            if given.test is not None
            and (scores := _score_test(folder, model, given.task.name, given.test, scored.test))
        }
        if test_scores:
            folder.update(test=test_scores)
    texts = [text for row in sample_rows(datasets[0].train, 500).texts for text in row]
    write_card(folder.path, language_code(texts))
    folder.update(status="finished")
    (folder.path / "error.txt").unlink(missing_ok=True)
    try:
        write_report([folder.path], folder.path / "report.html")
    except Exception as error:  # the model and its scores are safe, and matter more
        log.info(f"The run finished, but its report failed ({error}). Try `sloth report` on its folder.")


def _complete(
    folder: RunFolder,
    tuned: Predictor,
    floor: Baselines,
    dev_sets: Mapping[TaskSpec, Examples],
    datasets: list[Dataset],
    held: HeldOut | None,
) -> tuple[Model, dict[str, Reading]]:
    """The model with its blends and its lexicon, and what it makes of dev."""
    tuned.saved.spec.calibration.clear()  # training, or an earlier attempt, has left some
    tuned.saved.spec.blends, tuned.saved.baselines = {}, {}
    encoders = {
        spec.name: held.reading if held else HeldOutPredictions.of(tuned, spec.name, dev)
        for spec, dev in dev_sets.items()
        if not make_task(spec).has_queries
    }
    saved, readings, record = floor.select_model(tuned.saved, encoders)
    folder.update(**record)
    if floor.settings.dataset.is_users and not make_task(datasets[0].task).has_queries:
        texts = [text for each in datasets for row in each.train.texts for text in each.task.full_texts(row)]
        earlier = (
            read_spec(find_model(floor.settings.init_from)).lexicon if floor.settings.init_from else None
        )
        saved.spec.lexicon = Lexicon.of(texts, saved.encoder.tokenizer, earlier)
    for name in dict.fromkeys(each.task.name for each in datasets):
        rows = [row for each in datasets if each.task.name == name for row in each.train.texts]
        saved.spec.word_counts[name] = WordCounts.of(rows, saved.encoder.tasks[name].spec.table_fields)
    if saved is not tuned.saved:
        saved.write()
    return Model([tuned if saved is tuned.saved else Predictor(saved)]), readings


def _score_dev(
    folder: RunFolder,
    model: Model,
    dev_sets: Mapping[TaskSpec, Examples],
    datasets: list[Dataset],
    readings: Mapping[str, Reading],
    folds: int | None,
    untouched: Mapping[str, Scores],
    settings: Settings,
) -> None:
    seen = None if folds else {plain(text) for each in datasets for row in each.train.texts for text in row}
    scores, updates = {}, {}
    for name, dev in ((spec.name, dev) for spec, dev in dev_sets.items()):
        reading = readings.get(name)
        found = evaluate(model, dev, name, calibrate=True, reading=reading, untouched=untouched.get(name))
        found.write(folder.path, "dev", seen)
        scores[name] = found.scores | ({"folds": folds} if folds else {})
        if isinstance(found, RowEvaluation) and (update := _against_the_start(found, settings)):
            updates[name] = update
    model.predictors[0].saved.write_spec()
    if updates:
        folder.update(update=updates)
    if scores:
        folder.update(dev=scores, overall=overall(scores))


def _against_the_start(found: RowEvaluation, settings: Settings) -> Scores | None:
    """Each class before and after, where a run goes on from a model that has some of them."""
    if not (settings.init_from and found.spec.classes and settings.dataset.is_users):
        return None
    start, rename = read_spec(find_model(settings.init_from)), settings.dataset.rename or {}
    before = earlier_tasks(start, [found.spec], rename if len(start.tasks) == 1 else {}).get(found.spec.name)
    if not (before and shared_classes(before, found.spec)):
        return None
    with trusting_code(settings.trust_code):
        model = Model.open([settings.init_from], str(found.ensemble.members[0].encoder.device))
    rows, earlier = found.examples, model.ensemble(before.name)
    answers = renamed(earlier.decode(earlier.estimate(rows.texts).estimates), rename)
    return compare_answers(found.task, rows, found.task.name(found.choices), answers) | {"broke": []}


def _measure(model: Model, dataset: Dataset) -> dict[str, float]:
    """Its size on disk, and its speed on some of the train rows."""
    first, *rows = sample_rows(dataset.train, TIMED_ROWS).texts
    rows = rows[: np.cumsum(list(map(characters_in, rows))).searchsorted(TIMED_CHARACTERS) + 1] or [first]
    (predictor,), ensemble = model.predictors, model.ensemble(dataset.task.name)
    ensemble.estimate(rows[:16])  # which starts its runtime
    predictor.forget()
    began = time.perf_counter()
    ensemble.estimate(rows)
    speed, files = len(rows) / (time.perf_counter() - began), (model.folder / name for name in SAVED_FILES)
    size = sum(file.stat().st_size for file in files if file.is_file())
    return {"megabytes": round(size / 1e6, 2), "rows_per_second": round(speed, 1)}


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
    write_test_predictions(
        folder.path, ensemble, test, ensemble.answers({model.predictors[0]: reading}, test.texts)
    )
    if not scored:
        return None
    places = {each: place for place, each in enumerate(test.ids)}
    rows = [places[each] for each in scored.ids]
    return evaluate(model, scored, name, reading=reading.take(rows)).scores
