"""The automatic choices about the data: the metric, the few-shot recipe, the dev set and oversampling."""

from dataclasses import replace

from sloth.config.settings import DatasetSettings
from sloth.console import log
from sloth.data.datasets.cutting import cut_down
from sloth.data.datasets.unlabelled import MLM_TASK
from sloth.data.examples import Dataset
from sloth.data.labels.kinds import make_label_kind, with_metric
from sloth.data.splits.trained_on import TrainedOn
from sloth.errors import SlothError
from sloth.models.planning.recipes.context import FEW_ROWS, Context
from sloth.models.planning.start import FEW_ROWS_PER_CLASS, is_text_classification
from sloth.models.planning.updates import repeats_earlier_rows


def choose_metric(context: Context) -> None:
    """Choose the metric that picks the best model, and give it to the tasks that it fits."""
    if context.is_users and len(context.datasets) > 1 and context.asked.metric == "auto":
        context.datasets = [_with_better_metric(dataset) for dataset in context.datasets]
    elif context.is_users:
        _choose_metric_by_class_balance(context)

    metric = context.draft["metric"]
    if metric in context.asked.metrics or not context.datasets:
        return
    if not context.has_labels:
        with_metric([MLM_TASK], metric)  # only to refuse a metric that does not fit
        return
    specs = with_metric([dataset.task for dataset in context.datasets], metric)
    context.datasets = [
        replace(dataset, task=spec) for dataset, spec in zip(context.datasets, specs, strict=True)
    ]


def _choose_metric_by_class_balance(context: Context) -> None:
    usual = context.label_kind.metric
    better = context.label_kind.better_metric(context.datasets[0].train.labels or [])
    if not better:
        context.draft.choose("metric", "auto", f"this means {usual}, the default for such labels")
    elif context.draft.choose("metric", better, "the classes are uneven"):
        default = context.label_kind.metric_names[0]  # in an update, `usual` is the earlier model's choice
        log.info(f"The classes are uneven, so the metric is {better}. For {default}, set metric={default}.")


def _with_better_metric(dataset: Dataset) -> Dataset:
    metric = make_label_kind(dataset.task).better_metric(dataset.train.labels or [])
    return replace(dataset, task=replace(dataset.task, metric=metric))


def choose_few_shot(context: Context) -> None:
    """Turn the few-shot recipe on for a small data set of single texts with classes."""
    datasets = context.datasets
    keys = context.asked.dataset
    is_suitable = context.has_labels and all(is_text_classification(dataset.task) for dataset in datasets)
    if datasets and context.asked.few_shot and not is_suitable:
        raise SlothError("few_shot=true is for single texts with classes. Leave it out.")
    if not is_suitable or len(datasets) > 1 or not (keys.is_users or keys.shots):
        return
    if not context.can_use_prototypes:
        return

    class_count = len(datasets[0].task.classes)
    rows = len(datasets[0].train)
    if keys.limit:
        rows = min(rows, keys.limit)
    if keys.shots:
        rows = min(rows, keys.shots * class_count)
    limit = max(FEW_ROWS, FEW_ROWS_PER_CLASS * class_count)
    few_shot = True if rows <= limit else None  # None leaves the key out of the stored config
    context.draft.choose("few_shot", few_shot, f"there are {rows:,} rows, and the limit is {limit:,}")


def choose_dev_set(context: Context, inherited: TrainedOn | None, can_cross_validate: bool) -> None:
    """Hold out a dev set or opt for cross-validation, and cut the data sets to the size that was asked for.

    Args:
        context: The run.
        inherited: The rows that earlier models trained on, which must not be held out.
        can_cross_validate: Whether the caller is able to train folds.
    """
    draft = context.draft
    keys = DatasetSettings(**draft.config["dataset"])
    given = context.datasets
    context.is_small_update = _is_small_update(context, inherited or TrainedOn())

    asks_for_dev = keys.shots or keys.limit or keys.dev_fraction or context.asked.watches_dev
    holds_out = bool(asks_for_dev) or len(given) > 1 or not (can_cross_validate and context.needs_all_rows)
    if draft.is_outdated or not context.has_labels:  # a resumed run must draw the rows that it drew
        inherited = None
    context.datasets = cut_down(given, keys, context.asked.seed, holds_out, inherited, draft.version)

    if context.cross_validates:
        draft.explain("dev set", "cross-validation", "so that none of the few rows is lost to training")
    elif given and given[0].dev is None and context.datasets[0].dev:
        draft.explain("dev set", f"{len(context.datasets[0].dev):,} rows held out", "no dev set was given")


def _is_small_update(context: Context, inherited: TrainedOn) -> bool:
    """Return whether a tenth of the new rows would be too few to compare the earlier model with the new."""
    if not context.draft["update"] or len(context.datasets) != 1:
        return False
    return context.train_rows <= FEW_ROWS and not repeats_earlier_rows(inherited, context.datasets)


def choose_oversampling(context: Context) -> None:
    """Draw rare matching pairs more often for a cross-encoder, which has yet to learn to compare texts."""
    user_handles_imbalance = context.asked.dataset.class_weights or context.asked.loss
    if user_handles_imbalance or not context.is_users or context.draft["model.name"] != "cross":
        return
    if context.label_kind.match_label is None:
        return
    is_uneven = context.label_kind.better_metric(context.datasets[0].train.labels or []) is not None
    if is_uneven and context.draft.choose("dataset.oversample", True, "one class of pairs is rare"):
        log.info(
            "Rows of a rare class are drawn more often. To draw all alike, set dataset.oversample=false."
        )
