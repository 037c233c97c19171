"""What a run starts from, and how its data looks to that tokenizer."""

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
from sloth.runtime.tokenizer import Tokenizer

SAMPLE_ROWS, SAMPLE_CHARACTERS = 500, 10_000  # of each data set, and of each of their texts
FEW_FOR_A_CLASS, MANY_CLASSES = 32, 20
MODEL_KEYS = ("model", "backbone", "head", "reg", "aux", "experiment", "loss", "pooling", "module")
# For a budget, before any download: a preset's weights, and the epochs that make it worth while.
E5_SMALL, MPNET = (21e6, 2), (85e6, 3)
MINILM = 11e6


@dataclass(frozen=True)
class Start:
    spec: ModelSpec
    reason: str | None = None  # why, if the backbone was left open
    # By data set, the tokens of some train rows: [rows, texts in a row].
    lengths: Mapping[str, np.ndarray] = field(default_factory=dict)


def choose_start(
    settings: Settings, datasets: Sequence[Dataset], earlier: Mapping[str, Any] | None, speed: float
) -> Start:
    """A hub id is downloaded."""
    name, reason = settings.backbone.name, None
    samples = {each.name: _sample(each) for each in datasets}
    texts = [text for rows in samples.values() for row in rows for text in row]
    is_users = bool(datasets) and settings.dataset.is_users
    if name == AUTO and earlier:
        name = earlier["backbone"]["name"]
    elif name == AUTO and is_users and not settings.init_from:
        preset, reason = _suitable_preset(settings, datasets, samples, texts, speed)
        name = presets()[preset]
    name = presets()["minilm"] if name == AUTO else name
    spec = starting_spec(as_static(name) if settings.backbone.static else name, settings.init_from)
    if settings.backbone.name not in (spec.backbone, without_static(spec.backbone), AUTO):
        log.info(f"init_from brings {spec.backbone}, so {name} is not used.")
    if not datasets:
        return Start(spec)
    folder = find_model(settings.init_from) if settings.init_from else locate(spec.backbone)
    tokenizer = read_tokenizer(folder, spec.max_length)
    if is_users and settings.backbone.check_language and not (earlier or reason):
        cure = (
            "Leave init_from out."
            if settings.init_from
            else "Use backbone=multilingual, or leave backbone out."
        )
        check_can_read(settings.init_from or spec.backbone, texts, tokenizer, cure)
    return Start(spec, reason, {key: _lengths(rows, tokenizer) for key, rows in samples.items()})


def _suitable_preset(
    settings: Settings,
    datasets: Sequence[Dataset],
    samples: Mapping[str, list[Texts]],
    texts: list[str],
    speed: float,
) -> tuple[str, str]:
    english = read_tokenizer(locate(presets()["minilm"]), SAMPLE_CHARACTERS)
    if evidence := not_english(texts, english):
        return "multilingual", evidence
    if settings.backbone.static:
        return "minilm", "the texts are English"
    limit, budget = settings.dataset.limit or math.inf, settings.budget_seconds
    tokens = sum(
        min(len(each.train), limit) * _lengths(samples[each.name], english).sum(1).mean() for each in datasets
    )

    def fits(weights: float, epochs: int) -> bool:
        return Cost(tokens, 0, weights, speed).seconds(epochs, folds=1) <= (budget or math.inf)

    is_open = settings.objective == "labels" and not (names_a_model(settings) or settings.dataset.shots)
    if is_open and all(map(has_few_classes, datasets)) and fits(*E5_SMALL):
        return "e5-small", "the texts are English, and it suits a few classes with many rows each"
    are_single = not any(each.task.is_pair for each in datasets)
    if is_open and are_single and budget and Cost(tokens, 0, MINILM, speed).reading > budget / 2:
        return "static", "the budget is too short for a transformer to learn from these rows"
    if budget and fits(*MPNET):
        return "mpnet", "the texts are English, and the budget allows a larger model"
    return "minilm", "the texts are English"


def names_a_model(settings: Settings) -> bool:
    """`backbone=auto` names none."""
    is_open = settings.backbone.name == AUTO and not settings.backbone.static
    keys = {*settings.typed} - ({"backbone", "backbone.name"} if is_open else set())
    return any(key.split(".")[0] in MODEL_KEYS for key in keys)


def has_few_classes(dataset: Dataset) -> bool:
    """With many rows each. They tend to be matters of tone or stance, where many classes are topics."""
    classes = len(dataset.task.classes)
    return (
        not dataset.task.is_pair
        and 0 < classes < MANY_CLASSES
        and len(dataset.train) > FEW_FOR_A_CLASS * classes
    )


def _sample(dataset: Dataset) -> list[Texts]:
    return list(map(dataset.task.full_texts, sample_rows(dataset.train, SAMPLE_ROWS).texts))


def _lengths(rows: list[Texts], tokenizer: Tokenizer) -> np.ndarray:
    """With the special tokens. Of a very long text, its start's are scaled up."""
    starts = tokenizer.tokenize([tuple(text[:SAMPLE_CHARACTERS] for text in row) for row in rows])
    scales = np.array([[max(len(text) / SAMPLE_CHARACTERS, 1) for text in row] for row in rows])
    return scales * [list(map(len, row)) for row in starts] + 2
