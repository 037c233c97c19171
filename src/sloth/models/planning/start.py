"""Choosing the backbone that a run starts from, and measuring the data with its tokenizer."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sloth.config.settings import Settings
from sloth.console import log
from sloth.data.examples import Dataset
from sloth.data.splits.subsets import sample_rows
from sloth.models.planning.cost import Cost
from sloth.models.planning.language import check_can_read, not_english
from sloth.models.spec import ModelSpec
from sloth.models.store.hub import AUTO, as_static, locate, presets, without_static
from sloth.models.store.pretrained import starting_spec
from sloth.models.store.spec import find_model
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Tokenizer

SAMPLE_ROWS = 500  # of each data set
SAMPLE_CHARACTERS = 10_000  # of each text
FEW_ROWS_PER_CLASS = 32
MANY_CLASSES = 20
# Attention over short windows is much cheaper, and MiniLM learnt on texts of that length.
SHORT_WINDOW = 128
MODEL_KEYS = (
    "model",
    "backbone",
    "head",
    "reg",
    "aux",
    "experiment",
    "loss",
    "pooling",
    "module",
    "datamodule",
)

# To judge what a budget allows before any download: each preset's weights, and the epochs that it needs.
MINILM_WEIGHTS = 11e6
E5_SMALL_WEIGHTS = 21e6
E5_SMALL_EPOCHS = 2
MPNET_WEIGHTS = 85e6
MPNET_EPOCHS = 3


@dataclass(frozen=True)
class Start:
    """The checkpoint or earlier model that a run starts from.

    Attributes:
        spec: Its description.
        reason: Why it was chosen, if the user left the backbone open.
        token_counts: For each data set, the lengths of some training rows, as [rows, texts in a row].
        keys: The config keys that a budget has chosen together with the backbone, with their values.
    """

    spec: ModelSpec
    reason: str | None = None
    token_counts: Mapping[str, np.ndarray] = field(default_factory=dict)
    keys: Mapping[str, Any] = field(default_factory=dict)


def choose_start(
    settings: Settings,
    datasets: Sequence[Dataset],
    earlier: Mapping[str, Any] | None,
    speed: float,
    budget_preset: str | None = None,
) -> Start:
    """Find or choose the backbone for a run, downloading it if it is on the hub.

    Args:
        settings: The settings as the user gave them.
        datasets: The data, if there is any.
        earlier: The stored config of a run that is resumed.
        speed: The machine's operations a second, which matters to a budget.
        budget_preset: The backbone that the budget has chosen, if it has chosen one.

    Raises:
        SlothError: If the backbone cannot be found, or cannot read the script of the user's texts.
    """
    samples = {dataset.name: _sample(dataset) for dataset in datasets}
    texts = [text for rows in samples.values() for row in rows for text in row]
    is_users = bool(datasets) and settings.dataset.is_users

    name = settings.backbone.name
    reason = None
    if name == AUTO and earlier:
        name = earlier["backbone"]["name"]
    elif budget_preset:
        name = presets()[budget_preset]
        reason = f"it is the best for such data that a budget of {settings.budget} allows"
    elif name == AUTO and is_users and not settings.init_from:
        preset, reason = _choose_preset(settings, datasets, samples, texts, speed)
        name = presets()[preset]
    if name == AUTO:
        name = presets()["minilm"]

    spec = starting_spec(as_static(name) if settings.backbone.static else name, settings.init_from)
    if settings.backbone.name not in (spec.backbone, without_static(spec.backbone), AUTO):
        log.info(f"init_from brings {spec.backbone}, so {name} is not used.")
    if not datasets:
        return Start(spec)

    if settings.init_from:
        folder = find_model(settings.init_from)
        hint = "Leave init_from out."
    else:
        folder = locate(spec.backbone)
        hint = "Use backbone=multilingual, or leave backbone out."
    tokenizer = read_tokenizer(folder, spec.max_length)
    if is_users and settings.backbone.check_language and not (earlier or reason):
        check_can_read(settings.init_from or spec.backbone, texts, tokenizer, hint)
    token_counts = {dataset: _count_tokens(rows, tokenizer) for dataset, rows in samples.items()}
    return Start(spec, reason, token_counts)


def _choose_preset(
    settings: Settings,
    datasets: Sequence[Dataset],
    samples: Mapping[str, list[Texts]],
    texts: list[str],
    speed: float,
) -> tuple[str, str]:
    """Choose a backbone preset by the texts' language, the labels and the budget, and give the reason."""
    english = read_tokenizer(locate(presets()["minilm"]), SAMPLE_CHARACTERS)
    evidence = not_english(texts, english)
    if evidence:
        return "multilingual", evidence
    if settings.backbone.static:
        return "minilm", "the texts are English"

    tokens = 0.0
    cropped_tokens = 0.0  # a training step reads only some windows of a long text
    for dataset in datasets:
        rows = min(len(dataset.train), settings.dataset.limit or math.inf)
        length = _count_tokens(samples[dataset.name], english).sum(1).mean()
        tokens += rows * length
        cropped_tokens += rows * min(length, settings.recipes["train_windows"] * SHORT_WINDOW)
    budget = settings.budget_seconds

    is_left_to_sloth = settings.objective == "labels" and not (
        names_a_model(settings) or settings.dataset.shots
    )
    if is_left_to_sloth:
        cost = Cost(tokens, 0, E5_SMALL_WEIGHTS, speed, trained_share=cropped_tokens / max(tokens, 1))
        if all(map(has_few_classes, datasets)) and cost.seconds(E5_SMALL_EPOCHS) <= (budget or math.inf):
            return "e5-small", "the texts are English, and it suits a few classes with many rows each"
        has_pairs = any(dataset.task.is_pair for dataset in datasets)
        if budget and not has_pairs and Cost(tokens, 0, MINILM_WEIGHTS, speed).reading > budget / 2:
            return "static", "the budget is too short for a transformer to learn from these rows"
    if budget and Cost(tokens, 0, MPNET_WEIGHTS, speed).seconds(MPNET_EPOCHS, folds=1) <= budget:
        return "mpnet", "the texts are English, and the budget allows a larger model"
    return "minilm", "the texts are English"


def names_a_model(settings: Settings) -> bool:
    """Return whether the user chose any part of the model. `backbone=auto` does not count."""
    typed_keys = set(settings.typed)
    if settings.backbone.name == AUTO and not settings.backbone.static:
        typed_keys -= {"backbone", "backbone.name"}
    return any(key.split(".")[0] in MODEL_KEYS for key in typed_keys)


def is_text_classification(task: TaskSpec) -> bool:
    """Return whether a task gives classes to single texts, as opposed to pairs or scores."""
    return bool(task.classes) and not task.is_pair


def has_few_classes(dataset: Dataset) -> bool:
    """Return whether a data set has single texts in a few classes, with many rows of each.

    Such classes tend to be matters of tone or stance, whereas many classes tend to be topics.
    """
    class_count = len(dataset.task.classes)
    if not is_text_classification(dataset.task) or class_count >= MANY_CLASSES:
        return False
    return len(dataset.train) > FEW_ROWS_PER_CLASS * class_count


def _sample(dataset: Dataset) -> list[Texts]:
    return [dataset.task.full_texts(row) for row in sample_rows(dataset.train, SAMPLE_ROWS).texts]


def _count_tokens(rows: list[Texts], tokenizer: Tokenizer) -> np.ndarray:
    """Count each text's tokens, with the two special ones. A very long text is estimated from its start."""
    starts = tokenizer.tokenize([tuple(text[:SAMPLE_CHARACTERS] for text in row) for row in rows])
    counts = np.array([[len(ids) for ids in row] for row in starts])
    scales = np.array([[max(len(text) / SAMPLE_CHARACTERS, 1) for text in row] for row in rows])
    return scales * counts + 2
