"""Counting the work of a run, from its data and the choices that have been made for it."""

from collections import Counter
from math import ceil

from sloth.config.settings import parse_settings
from sloth.config.settings.module import MAX_CACHE_BYTES
from sloth.data.examples import Dataset
from sloth.data.splits.subsets import sample_rows
from sloth.models.planning.cost import Cost, multiplied_weights
from sloth.models.planning.recipes.context import Context
from sloth.runtime.tokenizer import characters_in

BYTES_PER_CACHED_VALUE = 3  # two in bf16, and four in fp32
TRAIN_SAMPLE_ROWS = 256  # of train, which each evaluation scores too
SAMPLE_ROWS = 200

# What the n-grams and the trees cost on one core. The limits stand for the bounds that their learners set.
SECONDS_PER_CHARACTER = 1.5e-6
SECONDS_PER_CHARACTER_AND_OUTPUT = 1e-7
MAX_CHARACTERS = 10_000_000
SECONDS_PER_CELL = 3e-6
SECONDS_PER_TREE = 2e-3
SECONDS_PER_FEATURE_VALUE = 1e-6  # for each output
TREES_PER_OUTPUT = 100
MAX_TREES = 3000
FEATURES_PER_CATEGORY_COLUMN = 16
MAX_CATEGORY_FEATURES = 400
MAX_FEATURE_VALUES = 30_000_000


def estimate_cost(context: Context, speed: float) -> Cost:
    """Estimate how much work the run is, on a machine that trains at `speed` operations a second."""
    settings = parse_settings(context.draft.config)
    architecture = context.start.architecture
    lengths = context.mean_lengths()
    trained_lengths = context.mean_lengths(settings.train_windows)
    if settings.backbone.freeze and settings.caches_frozen_layers:  # cached rows are not cropped
        trained_lengths = lengths
    epoch_rows = _rows_in_an_epoch(context)

    tokens = 0.0
    trained_tokens = 0.0
    dev_tokens = 0.0
    scored_tokens = 0.0
    for dataset in context.datasets:
        length = lengths.get(dataset.name, 0)
        tokens += len(dataset.train) * length
        trained_tokens += epoch_rows[dataset.name] * trained_lengths.get(dataset.name, 0)

        if settings.pairs.both_orders and dataset.task.symmetric:
            length *= 2
        if dataset.dev:
            dev_tokens += (len(dataset.dev) + min(len(dataset.train), TRAIN_SAMPLE_ROWS)) * length
        scored_rows = len(dataset.dev or context.withheld) + len(dataset.test or ())
        scored_tokens += scored_rows * length

    has_baselines = _has_baselines(context)
    readings = 0
    if has_baselines or settings.head.prototypes:
        readings = 1
    if has_baselines and settings.head.prototypes and not context.withheld:  # which would share one
        readings = 2
    baseline_seconds = 0.0
    if has_baselines:
        baseline_seconds = sum(
            _ngram_seconds(dataset) + _tree_seconds(dataset) for dataset in context.datasets
        )
        scored_tokens += dev_tokens  # the frozen encoder reads them too

    backbone = settings.backbone
    tuned_share = 1.0
    if backbone.freeze:
        tuned_share = 0.0
    elif backbone.top_layers:
        tuned_share = min(backbone.top_layers / max(architecture.num_hidden_layers, 1), 1.0)

    cached_share = 0.0
    if settings.caches_frozen_layers and context.has_labels:
        if backbone.freeze:
            cached_share = 1.0
        elif not settings.train_windows:  # whose random crops are never found in the cache
            needed_bytes = BYTES_PER_CACHED_VALUE * architecture.hidden_size * (tokens + dev_tokens)
            cached_share = min(MAX_CACHE_BYTES / max(needed_bytes, 1), 1.0)

    trainer = settings.trainer
    rows_per_step = settings.batch_size * trainer.accumulate_grad_batches
    steps = ceil(_rows_that_count_as_steps(context, epoch_rows) / rows_per_step)
    evaluations = 1 / trainer.val_check_interval
    if isinstance(trainer.val_check_interval, int):
        evaluations *= steps * trainer.accumulate_grad_batches

    is_table_frozen = backbone.freeze or backbone.top_layers or backbone.lora.rank
    return Cost(
        tokens=tokens,
        dev_tokens=dev_tokens,
        weights=multiplied_weights(architecture),
        speed=speed,
        trained_share=trained_tokens / max(tokens, 1),
        tuned_share=tuned_share,
        cached_share=cached_share,
        table_weights=architecture.vocab_size * architecture.hidden_size,
        tunes_table=not (is_table_frozen or backbone.rows_in_use),
        steps=steps,
        evaluations=evaluations / trainer.check_val_every_n_epoch,
        scored_tokens=scored_tokens,
        readings=readings,
        baseline_seconds=baseline_seconds,
    )


def _rows_in_an_epoch(context: Context) -> dict[str, float]:
    """Count the rows that an epoch draws from each data set, by its name."""
    rows: dict[str, float] = {dataset.name: len(dataset.train) for dataset in context.datasets}
    if context.draft["dataset.sampling"] != "joint":
        return rows
    # Each step has a batch of every task, so the smaller tasks repeat until the largest is through.
    rows_of_task = _rows_of_each_task(context)
    for dataset in context.datasets:
        rows[dataset.name] *= max(rows_of_task.values()) / rows_of_task[dataset.task.name]
    return rows


def _rows_that_count_as_steps(context: Context, epoch_rows: dict[str, float]) -> float:
    if context.draft["dataset.sampling"] == "joint":
        return max(_rows_of_each_task(context).values(), default=0)
    return sum(epoch_rows.values())


def _rows_of_each_task(context: Context) -> Counter[str]:
    rows: Counter[str] = Counter()
    for dataset in context.datasets:
        rows[dataset.task.name] += len(dataset.train)
    return rows


def _has_baselines(context: Context) -> bool:
    if not context.has_labels or context.is_search:
        return False
    baselines = context.draft["baselines"] or "auto"
    if baselines == "auto":
        return context.is_users
    return baselines != "none"


def _output_count(dataset: Dataset) -> int:
    class_count = len(dataset.task.classes)
    return class_count if class_count > 2 else 1


def _ngram_seconds(dataset: Dataset) -> float:
    sample = sample_rows(dataset.train, SAMPLE_ROWS).texts
    characters = sum(map(characters_in, sample)) / len(sample) * len(dataset.train)
    seconds_per_character = SECONDS_PER_CHARACTER + SECONDS_PER_CHARACTER_AND_OUTPUT * _output_count(dataset)
    return seconds_per_character * min(characters, MAX_CHARACTERS)


def _tree_seconds(dataset: Dataset) -> float:
    columns = [column for column in dataset.task.schema.columns if column.role == "feature"]
    if not columns:
        return 0.0
    rows = len(dataset.train)
    outputs = _output_count(dataset)
    category_columns = [column for column in columns if column.type != "number"]
    features = len(columns) + min(FEATURES_PER_CATEGORY_COLUMN * len(category_columns), MAX_CATEGORY_FEATURES)

    reading = SECONDS_PER_CELL * rows * len(columns)
    growing = SECONDS_PER_TREE * min(TREES_PER_OUTPUT * outputs, MAX_TREES)
    splitting = SECONDS_PER_FEATURE_VALUE * min(rows * features * outputs, MAX_FEATURE_VALUES)
    return reading + growing + splitting
