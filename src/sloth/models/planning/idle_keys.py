"""Finding the keys that the user set but that would have no effect on this run."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sloth.config.keys import flatten
from sloth.config.presets import default_config
from sloth.config.settings import Settings
from sloth.data.examples import Dataset
from sloth.errors import SlothError
from sloth.runtime.task_spec import TaskSpec

TABLE_KEYS = (
    "text label id fields left right negatives symmetric separator encoding header quoting decimal sheet "
    "missing test group time split"
)
NEUTRAL_VALUES = (None, False, "auto", "proportional", "draws", "norm")  # which ask for nothing


class Unread(NamedTuple):
    """Some keys of one config section that a run does not read, and why."""

    section: str  # empty for top-level keys
    names: str  # separated by spaces
    reason: str


class IdleKeysError(SlothError):
    """A job of a sweep sets keys that have no effect on it. The sweep starts it again without them.

    Attributes:
        defaults: The default value of each such key.
    """

    defaults: dict[str, Any]


def unread_keys(
    asked: Settings, planned: Settings, datasets: list[Dataset], has_folds: bool
) -> dict[str, str]:
    """Find the keys that the user set and the run would ignore, and return the reason for each.

    Args:
        asked: The settings as the user gave them.
        planned: The settings with every automatic choice made.
        datasets: The data sets as their files have them, before any dev set is held out.
        has_folds: Whether the run is cross-validated.
    """
    tasks = [dataset.task for dataset in datasets]
    all_unread = [
        *_unread_dataset_keys(planned, datasets, has_folds),
        *_unread_head_keys(planned, tasks),
        *_unread_training_keys(planned, tasks),
    ]
    reasons: dict[str, str] = {}
    for unread in all_unread:
        for name in unread.names.split():
            key = f"{unread.section}.{name}".lstrip(".")
            if key in asked.typed:
                reasons.setdefault(key, unread.reason)
    return reasons


def check_ask_for_nothing(asked: Settings, unread: Mapping[str, str]) -> None:
    """Raise `SlothError` if a key that the run ignores has a value other than a neutral one like `null`.

    Args:
        asked: The settings as the user gave them.
        unread: The result of `unread_keys`.

    Raises:
        SlothError: If the user asked for something that the run would not do.
    """
    values = flatten(asked.as_dict())
    sentences = [
        f"{key} has no effect, because {reason}. Leave it out."
        for key, reason in unread.items()
        if values.get(key) not in NEUTRAL_VALUES
    ]
    if sentences:
        raise SlothError("\n".join(sentences))


def check_have_defaults(asked: Settings, unread: Mapping[str, str]) -> None:
    """Raise `IdleKeysError` if a sweep's job changes keys that it ignores, and so may repeat another job.

    Args:
        asked: The job's settings as the user gave them.
        unread: The result of `unread_keys`.

    Raises:
        IdleKeysError: If any has another value.
    """
    if not unread:
        return
    values = flatten(asked.as_dict())
    all_defaults = flatten(default_config({"dataset": "file"}))
    all_defaults |= {f"dataset.weights.{name}": 1.0 for name in asked.dataset.weights}
    defaults = {key: all_defaults.get(key) for key in unread if values.get(key) != all_defaults.get(key)}
    if not defaults:
        return
    sentences = [f"{key} has no effect, because {unread[key]}. This job leaves it out." for key in defaults]
    error = IdleKeysError("\n".join(sentences))
    error.defaults = defaults
    raise error


def _unread_dataset_keys(settings: Settings, datasets: list[Dataset], has_folds: bool) -> Iterator[Unread]:
    keys = settings.dataset
    if not keys.is_users:
        names = f"train dev path subset kind {TABLE_KEYS}"
        yield Unread("dataset", names, f"{keys.name} brings its own files")
    elif keys.name == "beir":
        yield Unread("dataset", f"subset {TABLE_KEYS}", "a BEIR folder has a fixed layout")
    elif keys.name != "hub":
        yield Unread("dataset", "path subset", "dataset=file reads dataset.train")

    has_dev = any(dataset.dev for dataset in datasets)
    if has_dev:
        yield Unread("dataset", "dev_fraction split_seed folds time", "the data has a dev set of its own")
    elif not has_folds and keys.folds != 0:  # 0 may be what turned cross-validation off
        reason = "only a few-shot run or a small update with no dev set is cross-validated"
        yield Unread("dataset", "folds", reason)
    if keys.time and not has_dev:
        yield Unread("dataset", "split_seed", "the latest rows are held out")

    if len(datasets) == 1:
        weights = " ".join(f"weights.{name}" for name, weight in keys.weights.items() if weight != 1)
        yield Unread("dataset", f"weigh_by {weights}", "this run has one data set")
        if keys.sampling != "joint":  # which makes each batch a dict, even for one task
            yield Unread("dataset", "sampling", "this run has one data set")
    if settings.objective == "labels" and not settings.aux:
        yield Unread("dataset", "unlabelled", "only aux=distill and objective=mlm read it")


def _unread_head_keys(settings: Settings, tasks: list[TaskSpec]) -> Iterator[Unread]:
    head = settings.head
    if settings.objective == "mlm":
        yield Unread("head", "layers dropout pair", "objective=mlm has a head of its own")
    elif not any(task.is_pair for task in tasks):
        yield Unread("head", "pair", "this run has no pairs")
    if head.has_layers:
        return

    def is_cosine(task: TaskSpec) -> bool:
        is_cosine_by_default = head.pair == "auto" and not task.classes
        return task.is_pair and (head.pair == "cosine" or is_cosine_by_default)

    yield Unread("head", "width layernorm", "it is for hidden layers, and head.layers is 0")
    if head.prototypes and all(task.classes and not task.is_pair for task in tasks):
        yield Unread("head", "dropout", "the head is a vector for each class, unless head.prototypes=false")
    elif settings.model.is_siamese and all(map(is_cosine, tasks)):
        yield Unread("head", "dropout", "the head is a plain cosine")


def _unread_training_keys(settings: Settings, tasks: list[TaskSpec]) -> Iterator[Unread]:
    if not settings.backbone.lora.rank:
        yield Unread("backbone", "lora.alpha", "backbone.lora.rank is 0")
    if not settings.backbone.top_layers:
        yield Unread("backbone", "frozen_dropout", "it is for the layers below backbone.top_layers")
    if settings.backbone.freeze:
        yield Unread("backbone", "dropout activation_checkpointing", "the backbone is frozen")
        if settings.optim.layer_decay < 1:
            yield Unread("optim", "layer_decay", "the backbone is frozen")
    if settings.scheduler:
        yield Unread("optim", "schedule warmup", "scheduler._target_ makes the schedule")
    if settings.objective == "labels" and not any(task.classes for task in tasks):
        yield Unread("", "label_smoothing", "this run has no classes")
    if not settings.model.is_siamese:
        reason = "a cross-encoder's dev queries choose among BM25's first documents"
        yield Unread("ranking", "dev_documents", reason)
    if settings.long_texts != "windows":
        yield Unread("", "train_windows", "long texts are cut")
    if not settings.trainer.gradient_clip_val:
        yield Unread("trainer", "gradient_clip_algorithm", "trainer.gradient_clip_val turns clipping off")
