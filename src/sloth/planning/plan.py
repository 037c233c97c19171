"""The settings that wait for the data: the metric, and the recipes for few rows, for many and for search."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

from sloth.console import log
from sloth.data.collection import grades_of
from sloth.data.examples import Dataset, TaskSpec
from sloth.data.scores import METRIC_ALIASES, QUERY_METRICS
from sloth.datasets.from_settings import cut_down, read_datasets
from sloth.errors import SlothError, suggest
from sloth.planning.earlier_defaults import without_idle_fraction
from sloth.planning.idle_keys import idle_keys
from sloth.runs.reading import PLAN_VERSION, plan_version_of
from sloth.settings import Settings, parse_settings
from sloth.store.lineage import inherited_rows

FEW_ROWS, FEW_FOR_A_CLASS = 1000, 32  # rows are few up to whichever is more
MANY_CLASSES = 20
MOST_FROZEN_EPOCHS, FROZEN_EVALUATIONS = 200, 8
MANY_ROWS, EPOCHS_FOR_MANY = 30_000, 2


def plan(
    settings: Settings,
    in_memory: dict[str, Any],
    earlier: Mapping[str, Any] | None = None,
    can_cross_validate: bool = False,
    in_sweep: bool = False,
) -> tuple[Settings, list[Dataset]]:
    """A run that is resumed keeps the choices in its `earlier` config."""
    recipe, is_current = settings.data_recipe, plan_version_of(earlier) == PLAN_VERSION
    typed = recipe.typed if recipe and earlier is None else []
    asks_for_ranking = METRIC_ALIASES.get(settings.metric, settings.metric) in QUERY_METRICS
    kind = settings.dataset.kind or ("ranking" if asks_for_ranking else None)
    keys = settings.dataset.model_copy(update={"kind": kind})
    whole = read_datasets(keys, in_memory, needs_labels=settings.objective == "labels")
    if whole[0].task.ranks and settings.objective == "labels":
        settings = _for_ranking(settings, whole[0])
    if settings.metric == "auto":
        metric = _auto_metric(settings, whole[0]) if earlier is None else earlier.get("metric", "auto")
        settings = settings.model_copy(update={"metric": metric})
    whole = _with_metric(whole, settings)

    if (is_few_shot := settings.few_shot) is None:
        is_few_shot = _has_few_rows(settings, whole) if earlier is None else bool(earlier.get("few_shot"))
    if is_few_shot and not (settings.objective == "labels" and all(_suits(each.task) for each in whole)):
        raise SlothError("few_shot=true is for single texts with classes. Leave it out.")
    inherited = inherited_rows(settings) if settings.objective == "labels" else None
    if not is_current:
        settings, inherited = without_idle_fraction(settings), None
    holds_out = not (is_few_shot and can_cross_validate) or _needs_dev(settings)
    datasets = [
        cut_down(each, settings.dataset, settings.seed, holds_out, inherited, is_current) for each in whole
    ]
    if is_few_shot:
        settings = _for_few_rows(settings, datasets)
    elif settings.dataset.is_users:
        settings = _for_many_rows(_with_oversampling(settings, datasets[0], earlier), datasets[0], earlier)
    if settings.backbone.freeze and recipe and recipe.epochs and is_current:
        settings = _for_frozen(settings, datasets, recipe.frozen_steps)
    if idle := "\n".join(idle_keys(typed, settings, whole, has_dev=datasets[0].dev is not None)):
        if not in_sweep:  # whose other jobs may read the key
            raise SlothError(idle)
        log.info(idle)
    return settings, datasets


def _for_frozen(settings: Settings, datasets: list[Dataset], least_steps: int) -> Settings:
    """More epochs, where the head reads vectors that were computed once. An evaluation computes its own."""
    if settings.objective != "labels" or datasets[0].task.ranks or settings.head.prototypes:
        return settings
    config, trainer = settings.as_dict(), settings.trainer
    steps = sum(ceil(len(each.train) / settings.batch_size) for each in datasets)
    epochs = max(trainer.max_epochs or 1, min(ceil(least_steps / steps), MOST_FROZEN_EPOCHS))
    config["trainer"]["max_epochs"] = epochs
    if trainer.check_val_every_n_epoch == 1:
        config["trainer"]["check_val_every_n_epoch"] = ceil(epochs / FROZEN_EVALUATIONS)
    return parse_settings(config)


def _with_oversampling(settings: Settings, dataset: Dataset, earlier: Mapping[str, Any] | None) -> Settings:
    if settings.dataset.oversample is not None or not _has_rare_pairs(settings, dataset, earlier):
        return settings
    log.info("Rows of a rare class are drawn more often. To draw all alike, set dataset.oversample=false.")
    config = settings.dataset.model_copy(update={"oversample": True})
    return settings.model_copy(update={"dataset": config})


def _auto_metric(settings: Settings, dataset: Dataset) -> str:
    """The named data sets keep the papers' metrics."""
    if not settings.dataset.is_users or settings.objective != "labels":
        return "auto"
    from sloth.tasks import make_task

    task = make_task(dataset.task)
    if metric := task.better_metric(dataset.train.labels or []):
        log.info(
            f"The classes are uneven, so the metric is {metric}. For {task.metric}, set metric={task.metric}."
        )
    return metric or "auto"


def _with_metric(datasets: list[Dataset], settings: Settings) -> list[Dataset]:
    """Of several tasks, those that do not have the metric keep their own."""
    if (metric := METRIC_ALIASES.get(settings.metric, settings.metric)) == "auto":
        return datasets
    from sloth.tasks import KINDS

    kinds = ["mlm"] if settings.objective == "mlm" else [each.task.kind for each in datasets]
    if metric not in (known := dict.fromkeys(name for kind in kinds for name in KINDS[kind].metric_names)):
        named = " or ".join(dict.fromkeys(kinds))
        raise SlothError(f"metric={metric} does not fit a {named} task. {suggest(metric, known)}")
    return [
        replace(each, task=replace(each.task, metric=metric))
        if metric in KINDS[each.task.kind].metric_names
        else each
        for each in datasets
    ]


def _has_rare_pairs(settings: Settings, dataset: Dataset, earlier: Mapping[str, Any] | None) -> bool:
    """A cross-encoder has yet to learn to compare two texts, and a few matches in a batch teach it slowly."""
    if earlier is not None:
        return bool(earlier.get("dataset", {}).get("oversample"))
    from sloth.tasks import make_task

    keys, task = settings.dataset, make_task(dataset.task)
    compares = settings.model.name == "cross" and settings.objective == "labels" and task.spec.is_pair
    is_wanted = not keys.class_weights and compares and task.spec.kind == "binary"
    return is_wanted and task.better_metric(dataset.train.labels or []) is not None


def _for_ranking(settings: Settings, dataset: Dataset) -> Settings:
    recipe, config = settings.data_recipe, settings.as_dict()
    assert recipe is not None
    config |= {section: config[section] | keys for section, keys in recipe.for_ranking.items()}
    if config["model"]["name"] != settings.model.name:
        log.info("For search, this trains a siamese model. For a reranker, set model=cross.")
    elif settings.model.name == "cross" and min(grades_of(dataset.train)) > 0:
        log.info(
            "With no negatives, a reranker learns only from random documents. `sloth mine` finds hard ones."
        )
    return parse_settings(config).model_copy(update={"data_recipe": recipe})


def _suits(task: TaskSpec) -> bool:
    return bool(task.classes) and not task.is_pair


def _has_few_rows(settings: Settings, datasets: list[Dataset]) -> bool:
    keys, recipe, (dataset, *others) = settings.dataset, settings.data_recipe, datasets
    if others or not (
        recipe and recipe.is_default and _suits(dataset.task) and settings.objective == "labels"
    ):
        return False
    classes = len(dataset.task.classes)
    limits = (len(dataset.train), keys.limit, keys.shots and keys.shots * classes)
    return bool(keys.is_users or keys.shots) and min(filter(None, limits)) <= max(
        FEW_ROWS, FEW_FOR_A_CLASS * classes
    )


def _needs_dev(settings: Settings) -> bool:
    """Whether a key asks for dev rows, or for something that watches their scores during training."""
    keys, optim = settings.dataset, settings.optim
    watches = optim.halve_after or optim.stop_after or settings.callbacks
    return bool(keys.shots or keys.limit or keys.dev_fraction or watches or settings.trainer.is_distributed)


def _for_few_rows(settings: Settings, datasets: list[Dataset]) -> Settings:
    recipe, config = settings.data_recipe, settings.as_dict()
    assert recipe is not None
    config["few_shot"] = True
    config["optim"] |= {"lr": recipe.lr, "head_lr": recipe.head_lr}
    config["head"]["pooling"] = recipe.pooling
    if settings.head.prototypes is None and not settings.head.has_layers:
        config["head"]["prototypes"] = True
    rows = sum(len(each.train) for each in datasets)
    taught = sum(len(each.unlabelled or ()) for each in datasets) if settings.teachers else 0
    if recipe.epochs:
        config["trainer"]["max_epochs"] = max(
            recipe.epochs, ceil(recipe.least_steps / ceil((rows + taught) / settings.batch_size))
        )
    log.info(
        f"Few-shot, for {rows:,} rows: the head starts at each class's mean, and a class's name counts as "
        "one more row of it. For the usual recipe, set few_shot=false."
    )
    return parse_settings(config)


def _for_many_rows(settings: Settings, dataset: Dataset, earlier: Mapping[str, Any] | None) -> Settings:
    recipe, config, task = settings.data_recipe, settings.as_dict(), dataset.task
    if not recipe or settings.objective != "labels":
        return settings
    is_large = len(dataset.train) >= MANY_ROWS
    # Among many classes, a text that belongs to none is common, and only cosines can tell.
    is_wide = task.kind == "multiclass" and len(task.classes) >= MANY_CLASSES and settings.few_shot is None
    is_wide |= bool(settings.init_from)  # the recipe then says whether that model has prototypes
    if earlier is not None:
        is_large &= earlier["trainer"]["max_epochs"] == EPOCHS_FOR_MANY
        is_wide &= bool(earlier["head"].get("prototypes"))
    if is_large and recipe.epochs:
        config["trainer"]["max_epochs"] = min(config["trainer"]["max_epochs"], EPOCHS_FOR_MANY)
    if is_wide and recipe.is_default and _suits(task) and not settings.backbone.freeze:
        config["head"] |= {"prototypes": True, "pooling": recipe.pooling}
    return parse_settings(config)
