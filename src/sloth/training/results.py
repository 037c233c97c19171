"""The end of a run: the whole model is made, calibrated and scored, and then its pages are written."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sloth.console import log
from sloth.data.collection import Collection
from sloth.data.datasets.earlier_models import unfilled_fields
from sloth.data.datasets.eval_sets import EvalSet
from sloth.data.examples import Dataset, Examples, plain
from sloth.data.labels.kinds import kind_named
from sloth.data.language import language_code
from sloth.data.scores import Scores, overall
from sloth.data.splits.subsets import sample_rows
from sloth.inference.evaluation import Evaluation, describe_dev_sets
from sloth.inference.evaluation.differences import compare_answers
from sloth.inference.evaluation.queries import QueryEvaluation
from sloth.inference.evaluation.rows import RowEvaluation, write_test_predictions
from sloth.inference.loading import LoadedModels
from sloth.lightning.data import SlothDataModule
from sloth.lightning.own_parts import add_metrics
from sloth.models.sharing import sharing_results
from sloth.models.store.filenames import SAVED_FILES
from sloth.models.store.saved import SavedModel
from sloth.reports.html import write_report
from sloth.reports.model_card import write_card
from sloth.reports.runs.folder import RunFolder
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import characters_in
from sloth.training.baselines.held_out import HeldOutPredictions
from sloth.training.baselines.selection import Baselines, Selection
from sloth.training.calibrating import calibrate_classifier, calibrate_search
from sloth.training.completing import complete_model
from sloth.training.eval_sets import score_eval_sets
from sloth.training.updates.earlier_model import EarlierModel

TIMED_ROWS = 256
TIMED_CHARACTERS = 20_000
WARM_UP_ROWS = 16
LANGUAGE_ROWS = 500  # the model card's language is guessed from this many


class HeldOut(NamedTuple):
    """The result of cross-validation: rows of train that stand in for a dev set.

    Attributes:
        examples: The rows of all folds.
        predictions: The outputs for each row, from an encoder that was trained without its fold.
        folds: The number of folds.
        seconds: How long their training took.
        scored_at_step: With `one_fit`, the step of the run's own fit at which it predicted the one fold.
    """

    examples: Examples
    predictions: HeldOutPredictions
    folds: int
    seconds: float
    scored_at_step: int | None = None


def write_results(
    folder: RunFolder,
    data: SlothDataModule,
    device: str,
    baselines: Baselines,
    cross_validated: HeldOut | None = None,
    untouched: Mapping[str, Scores] | None = None,
    eval_sets: Sequence[EvalSet] = (),
) -> None:
    """Finish a run whose training has ended, and mark it as finished.

    Every score and prediction comes from the model that is saved, and not from the module in training.

    Args:
        folder: The run's folder, in which training has left its best encoder.
        data: The run's data.
        device: Where to run the model.
        baselines: The run's fitted baselines.
        cross_validated: The folds' predictions, where the run has no dev set.
        untouched: Each task's dev scores before training, where they were measured.
        eval_sets: The sets of `dataset.eval`, which the model is scored on once it has been written.
    """
    datasets = data.scored_datasets()
    if cross_validated:
        dev_sets = {dataset.task: cross_validated.examples for dataset in datasets}
        folder.update(cross_validation_seconds=round(cross_validated.seconds, 3))
        if cross_validated.scored_at_step is not None:
            folder.update(scored_at_step=cross_validated.scored_at_step)
    else:
        dev_sets = {dataset.task: dataset.dev for dataset in datasets if dataset.dev}
    folder.update(**describe_dev_sets(dev_sets))

    # A masked-language model has no answers to score, so its scores are those of training.
    if not kind_named(datasets[0].task.kind).reads_tokens:
        model = _save_whole_model(
            folder, datasets, dev_sets, device, baselines, cross_validated, untouched or {}
        )
        with sharing_results(None):  # or it would time the reading of another job's vectors
            folder.update(**_measure_size_and_speed(model, datasets[0]))
        _score_test_sets(folder, model, data.datasets, datasets)
        score_eval_sets(folder, model, eval_sets)

    texts = [text for row in sample_rows(datasets[0].train, LANGUAGE_ROWS).texts for text in row]
    write_card(folder.path, language_code(texts))
    folder.update(status="finished")
    (folder.path / "error.txt").unlink(missing_ok=True)
    try:
        write_report([folder.path], folder.path / "report.html")
    except Exception as error:  # the model and its scores are safe, and matter more
        log.info(f"The run finished, but its report failed ({error}). Try `sloth report` on its folder.")


def _save_whole_model(
    folder: RunFolder,
    datasets: list[Dataset],
    dev_sets: Mapping[TaskSpec, Examples],
    device: str,
    baselines: Baselines,
    cross_validated: HeldOut | None,
    untouched: Mapping[str, Scores],
) -> LoadedModels:
    """Blend the trained encoder with its baselines, then calibrate, score and write the result."""
    settings = baselines.settings
    if dev_sets:
        log.info("Scoring the best model.")
    tuned = _open_encoder(folder, device)
    if settings.backbone.freeze:
        tuned.share_vectors()
    held_out = {}
    for task, dev in dev_sets.items():
        if cross_validated and cross_validated.scored_at_step is not None:
            held_out[task.name] = cross_validated.predictions.recentred(tuned, task.name, dev)
        elif cross_validated:
            held_out[task.name] = cross_validated.predictions
        elif not kind_named(task.kind).has_queries:
            held_out[task.name] = HeldOutPredictions.of(tuned, task.name, dev)

    earlier = EarlierModel.open(settings, datasets, device)
    selection = complete_model(tuned, held_out, datasets, baselines, earlier)
    folder.update(**baselines.report(selection, held_out))
    if settings.update:
        folder.update(kept_earlier_model=selection.is_earlier_model)
    saved = selection.saved
    model = LoadedModels([saved])
    add_metrics(saved.encoder.tasks, settings)

    evaluations: dict[str, Evaluation] = {}
    for task, dev in dev_sets.items():
        if kind_named(task.kind).has_queries:
            evaluations[task.name] = _calibrate_and_score_ranker(
                selection, task, dev, untouched.get(task.name)
            )
        else:
            evaluations[task.name] = _calibrate_and_score_rows(selection, task, dev)
    _write_dev_results(folder, evaluations, datasets, cross_validated)
    if earlier:
        _write_comparisons(folder, evaluations, earlier, selection)

    if saved is tuned:
        saved.write_spec()
    else:
        if selection.has_learnt:
            saved.trained_on = tuned.trained_on
        saved.write()
        saved.trained_on.write_to_run(folder.path)
    return model


def _calibrate_and_score_rows(selection: Selection, task: TaskSpec, dev: Examples) -> RowEvaluation:
    """Calibrate a task on its held-out rows, unless an earlier model is kept as it is, and score them."""
    saved = selection.saved
    reading = selection.readings.get(task.name) or saved.read(task.name, dev.texts)
    is_new = not selection.is_earlier_model
    if is_new and kind_named(task.kind).has_classes:
        calibrate_classifier(saved, task.name, dev, reading.outputs)
    ensemble = LoadedModels([saved]).ensemble(task.name)
    answers = ensemble.answers({saved: reading}, dev.texts)
    return RowEvaluation(ensemble, dev, answers=answers, is_calibration_set=is_new)


def _calibrate_and_score_ranker(
    selection: Selection, task: TaskSpec, dev: Examples, untouched: Scores | None
) -> QueryEvaluation:
    """Score a ranking task and its gain from training, and fit BM25's weight for hybrid search."""
    saved = selection.saved
    collection = Collection.of(dev)
    evaluation = QueryEvaluation(LoadedModels([saved]), task.name, saved.task_spec(task.name), collection)
    if untouched:
        gain = evaluation.gain_over(untouched["by_query"])
        if gain:
            evaluation.scores["gain"] = gain
    if evaluation.searcher and not selection.is_earlier_model:
        weight = calibrate_search(saved, task.name, collection, evaluation.searcher, evaluation.metric)
        evaluation.scores["bm25_weight"] = weight
    return evaluation


def _open_encoder(folder: RunFolder, device: str) -> SavedModel:
    """Load the encoder that training saved, without any calibration or baselines."""
    saved = SavedModel.load(folder.path, device, may_be_unfinished=True)
    saved.spec.calibration.clear()
    saved.spec.blends = {}
    saved.baselines = {}
    return saved


def _write_dev_results(
    folder: RunFolder,
    evaluations: Mapping[str, Evaluation],
    datasets: list[Dataset],
    cross_validated: HeldOut | None,
) -> None:
    train_texts = None
    if not cross_validated:
        train_texts = {plain(text) for dataset in datasets for row in dataset.train.texts for text in row}

    scores = {}
    for name, evaluation in evaluations.items():
        evaluation.write(folder.path, "dev", train_texts)
        scores[name] = dict(evaluation.scores)
        if cross_validated:
            scores[name]["folds"] = cross_validated.folds
    if scores:
        folder.update(dev=scores, overall=overall(scores))


def _write_comparisons(
    folder: RunFolder, evaluations: Mapping[str, Evaluation], earlier: EarlierModel, selection: Selection
) -> None:
    """Compare the saved model with the `init_from` model, on the held-out rows of each shared task."""
    comparisons: dict[str, Scores] = {}
    for name, evaluation in evaluations.items():
        if not (name in earlier.tasks and isinstance(evaluation, RowEvaluation)):
            continue
        rows = evaluation.examples
        old_task = earlier.tasks[name].old
        if old_task.fields and unfilled_fields(old_task, rows.texts) == list(old_task.fields):
            continue  # without its columns, the earlier model would look worse than it is

        if selection.is_earlier_model:
            answers = evaluation.ensemble.decode(evaluation.answers.estimates)
        else:
            answers = evaluation.task.decoder.to_labels(evaluation.y_pred)
        comparison = compare_answers(
            evaluation.task, rows, answers, earlier.answers(name, rows), old_task.classes
        )
        # The broken rows' texts belong in predictions/, and not in a file that gets shared.
        comparisons[name] = comparison | {"broke": []}
    if comparisons:
        folder.update(update=comparisons)


def _measure_size_and_speed(model: LoadedModels, dataset: Dataset) -> dict[str, float]:
    """Measure the model's size on disk, and its speed on some of the train rows."""
    first_row, *rows = sample_rows(dataset.train, TIMED_ROWS).texts
    row_count = np.cumsum([characters_in(row) for row in rows]).searchsorted(TIMED_CHARACTERS) + 1
    rows = rows[:row_count] or [first_row]

    ensemble = model.ensemble(dataset.task.name)
    ensemble.estimate(rows[:WARM_UP_ROWS])  # the first call is slow, as it starts the runtime
    model.only.forget()
    started_at = time.perf_counter()
    ensemble.estimate(rows)
    rows_per_second = len(rows) / (time.perf_counter() - started_at)

    files = [model.folder / name for name in SAVED_FILES]
    size = sum(file.stat().st_size for file in files if file.is_file())
    return {"megabytes": round(size / 1e6, 2), "rows_per_second": round(rows_per_second, 1)}


def _score_test_sets(
    folder: RunFolder, model: LoadedModels, given: list[Dataset], scored: list[Dataset]
) -> None:
    test_scores = {}
    for dataset, scored_dataset in zip(given, scored, strict=True):
        if dataset.test is not None:
            scores = _score_test(folder, model, dataset.task.name, dataset.test, scored_dataset.test)
            if scores:
                test_scores[dataset.task.name] = scores
    if test_scores:
        folder.update(test=test_scores)


def _score_test(
    folder: RunFolder, model: LoadedModels, name: str, test: Examples, scored: Examples | None
) -> Scores | None:
    """Predict every test row, and score those in `scored`: the labelled ones that no earlier model saw."""
    ensemble = model.ensemble(name)
    if scored and ensemble.task.has_queries:  # its file has a row for each query
        evaluation = QueryEvaluation(model, name, ensemble.spec, Collection.of(scored))
        evaluation.write(folder.path, "test")
        return evaluation.scores

    reading = model.only.read(name, test.texts)
    write_test_predictions(folder.path, ensemble, test, ensemble.answers({model.only: reading}, test.texts))
    if not scored:
        return None
    indices = {row_id: index for index, row_id in enumerate(test.ids)}
    scored_reading = reading.take([indices[row_id] for row_id in scored.ids])
    answers = ensemble.answers({model.only: scored_reading}, scored.texts)
    return RowEvaluation(ensemble, scored, answers=answers).scores
