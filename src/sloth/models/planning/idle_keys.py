"""Keys that the user set, and that this run would not read."""

from collections.abc import Iterator

from sloth.config.keys import flatten
from sloth.config.settings import Settings
from sloth.data.examples import Dataset

OF_A_TABLE = (
    "text label id fields negatives symmetric separator encoding header quoting decimal sheet missing test "
    "group time split"
)
NEUTRAL = (None, False, "auto", "proportional", "draws", "norm")  # values that ask for nothing


def idle_keys(asked: Settings, planned: Settings, read: list[Dataset], has_folds: bool) -> list[str]:
    """A sentence for each. `read` are the data sets as their files have them."""
    values = flatten(asked.as_dict())
    return [
        f"{key} has no effect, because {reason}. Leave it out."
        for section, names, reason in _unread(planned, read, has_folds)
        for name in names.split()
        if (key := f"{section}.{name}".lstrip(".")) in asked.typed and values.get(key) not in NEUTRAL
    ]


def _unread(settings: Settings, read: list[Dataset], has_folds: bool) -> Iterator[tuple[str, str, str]]:
    data, head, backbone = settings.dataset, settings.head, settings.backbone
    tasks, is_siamese = [each.task for each in read], settings.model.is_siamese
    if not data.is_users:
        yield "dataset", f"train dev path subset kind {OF_A_TABLE}", f"{data.name} brings its own files"
    elif data.name == "beir":
        yield "dataset", f"subset {OF_A_TABLE}", "a BEIR folder has a fixed layout"
    elif data.name != "hub":
        yield "dataset", "path subset", "dataset=file reads dataset.train"
    if any(each.dev for each in read):
        yield "dataset", "dev_fraction split_seed folds time", "the data has a dev set of its own"
    elif not has_folds:
        yield "dataset", "folds", "only a few-shot run or a small update with no dev set is cross-validated"
    if data.time and not any(dataset.dev for dataset in read):
        yield "dataset", "split_seed", "the latest rows are held out"
    if len(read) == 1:
        weights = " ".join(f"weights.{name}" for name, weight in data.weights.items() if weight != 1)
        yield "dataset", f"sampling weigh_by {weights}", "this run has one data set"
    if settings.objective == "labels" and not settings.aux:
        yield "dataset", "unlabelled", "only aux=distill and objective=mlm read it"

    if settings.objective == "mlm":
        yield "head", "layers dropout pair", "objective=mlm has a head of its own"
    elif not any(task.is_pair for task in tasks):
        yield "head", "pair", "this run has no pairs"
    if not head.has_layers:
        yield "head", "width layernorm", "it is for hidden layers, and head.layers is 0"
        if head.prototypes and all(task.classes and not task.is_pair for task in tasks):
            yield "head", "dropout", "the head is a vector for each class, unless head.prototypes=false"
        elif is_siamese and all(
            task.is_pair and head.pair in (("cosine",) if task.classes else ("cosine", "auto"))
            for task in tasks
        ):
            yield "head", "dropout", "the head is a plain cosine"

    if not backbone.lora.rank:
        yield "backbone", "lora.alpha", "backbone.lora.rank is 0"
    if backbone.freeze:
        yield "backbone", "dropout activation_checkpointing", "the backbone is frozen"
        yield "optim", "layer_decay" * (settings.optim.layer_decay < 1), "the backbone is frozen"
    if settings.scheduler:
        yield "optim", "schedule warmup", "scheduler._target_ makes the schedule"
    if not any(task.classes for task in tasks) and settings.objective == "labels":
        yield "", "label_smoothing", "this run has no classes"
    if not is_siamese:
        yield "ranking", "dev_documents", "a cross-encoder's dev queries choose among BM25's first documents"
    if settings.long_texts != "windows":
        yield "", "train_windows", "long texts are cut"
    if not settings.trainer.gradient_clip_val:
        yield "trainer", "gradient_clip_algorithm", "trainer.gradient_clip_val turns clipping off"
