"""Deciding whether an update saves the earlier model or the one that it has trained."""

from collections.abc import Mapping, Sequence

import torch
from scipy.stats import binomtest

from sloth.console import log
from sloth.data.examples import Dataset
from sloth.data.scores import Scores
from sloth.inference.evaluation.differences import compare_answers
from sloth.models.planning.updates import repeats_earlier_rows
from sloth.models.store.saved import SavedModel
from sloth.runtime.labels import Label, classes_in
from sloth.training.baselines.held_out import HeldOutPredictions, held_out_answers
from sloth.training.baselines.selection import Baselines, Selection
from sloth.training.baselines.task_baselines import TaskBaselines
from sloth.training.updates.earlier_model import EarlierModel
from sloth.training.updates.kept_model import can_keep, keep_earlier_model

# A sheet of corrections is no sample of the data: a model can be better on it, and worse on everything else.
# So an update needs this many rows, or this share of the earlier model's, to replace that model.
ENOUGH_ROWS = 200
ENOUGH_SHARE = 0.25
LEAST_CHANGED_ROWS = 6  # among fewer, a bootstrap finds gains that a sign test calls luck


def select_update(
    earlier: EarlierModel,
    datasets: Sequence[Dataset],
    baselines: Baselines,
    tuned: SavedModel,
    held_out: Mapping[str, HeldOutPredictions],
) -> Selection:
    """Keep the earlier model, unless the held-out rows show that a retrained one is better.

    Args:
        earlier: The model that the run started from.
        datasets: The run's data sets.
        baselines: The run's baselines. Those of the earlier model join them.
        tuned: The fine-tuned encoder.
        held_out: Its predictions for each task's held-out rows.

    Returns:
        The model to save.
    """
    for name in (dataset.task.name for dataset in datasets if dataset.is_update):
        earlier_baselines = earlier.baselines(name)
        if earlier_baselines and name in baselines.tasks:
            baselines.tasks[name].add_earlier(earlier_baselines, earlier.tasks[name].old)
    dropped = [task.name for task in earlier.saved.spec.tasks if task.name not in earlier.tasks]
    if dropped:
        log.warning(f"The new model does not answer {', '.join(dropped)}, which this data has no labels for.")

    retrained = baselines.select_model(tuned, held_out)
    if not can_keep(earlier, datasets):
        return retrained
    kept = keep_earlier_model(earlier, datasets, baselines, tuned.folder)
    reason = _reason_to_keep(earlier, datasets, baselines, kept, retrained)
    if reason is None:
        log.info("The retrained model replaces the earlier one.")
        return retrained

    what = "the earlier model, adapted to the changed classes" if kept.has_learnt else "the earlier model"
    log.warning(f"The update keeps {what}: {reason} To save the retrained model anyway, set update=false.")
    return kept


def _reason_to_keep(
    earlier: EarlierModel,
    datasets: Sequence[Dataset],
    baselines: Baselines,
    kept: Selection,
    retrained: Selection,
) -> str | None:
    """Say why the retrained model must not replace the earlier one, or return None if it may."""
    inherited = baselines.plan.inherited
    forgets_nothing = repeats_earlier_rows(inherited, datasets)
    if any(dataset.task.name not in retrained.shares for dataset in datasets):
        was_blended = any(earlier.blend(name).baselines for name in earlier.tasks)
        if forgets_nothing and not was_blended:
            return None
        return "no new rows are held out to compare the two on. Give some with dataset.dev."

    comparisons = []
    answers = {}
    for name, task_baselines in baselines.tasks.items():
        task = task_baselines.task
        rows = task_baselines.held_out
        kept_task = kept.saved.encoder.tasks[name]
        calibration = kept.saved.calibration(name)
        estimates = kept_task.decoder.predict_proba(kept.readings[name].outputs, calibration)
        old_answers = kept_task.decoder.predict_labels(estimates, calibration.threshold)
        new_answers = held_out_answers(
            task, torch.from_numpy(retrained.readings[name].outputs), rows.labels or []
        )
        answers[name] = (old_answers, new_answers)
        comparisons.append(
            compare_answers(task, rows, new_answers, old_answers, earlier.tasks[name].old.classes)
        )

    if any(comparison["verdict"] == "worse" for comparison in comparisons):
        return "the retrained one is worse on the held-out rows."
    if forgets_nothing:
        return None

    add_rows = "To learn from the new rows, add the earlier ones to the file."
    improved = [
        name
        for name, comparison in zip(baselines.tasks, comparisons, strict=True)
        if _is_gain(comparison) and _beats_a_constant(baselines.tasks[name], answers[name][1])
    ]
    if not improved:
        return f"the retrained one is not better beyond noise on the held-out rows. {add_rows}"

    row_count = max(len(dataset.train) + len(dataset.dev or ()) for dataset in datasets)
    needed = ENOUGH_ROWS
    if inherited.hashes:
        needed = min(needed, round(ENOUGH_SHARE * len(inherited.hashes)))
    if row_count < needed:
        return f"{row_count:,} rows are too few to show what the retrained one has forgotten. {add_rows}"

    for dataset in datasets:
        name = dataset.task.name
        present = {label for row in dataset.train.labels or [] for label in classes_in(row)}
        absent = [str(label) for label in dataset.task.classes if label not in present]
        # An earlier model that is of no use on the new rows was made for another task with the same labels.
        if absent and _beats_a_constant(baselines.tasks[name], answers[name][0]):
            return f"the file has no rows of {', '.join(absent):.300}, which retraining forgets. Add some."
    return None


def _is_gain(comparison: Scores) -> bool:
    is_better = comparison["verdict"] == "better"
    fixed = comparison["fixed"]
    if "per_class" in comparison:
        return is_better and fixed >= LEAST_CHANGED_ROWS
    if is_better:
        return comparison["rows"] >= 2 * LEAST_CHANGED_ROWS
    # A correlation does not see that the scores have moved to another scale, but their errors do.
    changed = fixed + len(comparison["broke"])
    return changed > 0 and binomtest(fixed, changed, alternative="greater").pvalue < 0.025


def _beats_a_constant(baselines: TaskBaselines, answers: list[Label]) -> bool:
    task = baselines.task
    rows = baselines.held_out
    constant = held_out_answers(task, baselines.outputs["majority"], rows.labels or [])
    return compare_answers(task, rows, answers, constant, task.spec.classes)["difference"] > 0
