"""Making the most of a few labelled rows, and making a few out of many."""

import random
from collections import Counter
from dataclasses import replace
from statistics import fmean

import regex

from sloth.console import log
from sloth.data.examples import Dataset, Examples, plain
from sloth.data.labels.kinds import make_label_kind
from sloth.data.soft_label import SoftLabel
from sloth.data.tables.names import LONG_WORD, folded
from sloth.errors import SlothError
from sloth.runtime.labels import Class, Label, LabelSet, classes_in

EMPTY_WORDS = {"yes", "true", "false", "label", "class", "category", "other", "none", "pos", "neg"}


def draw_shots(dataset: Dataset, shots: int, seed: int) -> Examples:
    """Draw a few train rows of each class. With one seed, a larger draw holds each smaller one.

    Args:
        dataset: The data set.
        shots: The number of rows for each class. A row with several labels counts for each of them.
        seed: The seed of the draw.

    Raises:
        SlothError: If the labels are scores.
    """
    classes = dataset.task.classes
    if not classes:
        raise SlothError(
            f"dataset.shots counts the rows of each class, and {dataset.name} has scores. Use dataset.limit."
        )
    labels = dataset.train.labels or []
    kept = []
    drawn: Counter[object] = Counter()
    for row in random.Random(seed).sample(range(len(labels)), len(labels)):
        row_classes = classes_in(labels[row]) or (None,)
        if any(drawn[name] < shots for name in row_classes):
            kept.append(row)
        drawn.update(row_classes)
    too_small = [name for name in classes if drawn[name] < shots]
    if too_small:
        log.info(f"{len(too_small):,} of {len(classes):,} classes have fewer than {shots:,} rows.")
    return dataset.train.take(sorted(kept))


def as_words(label: Class) -> str:
    """Spell a class such as `card_arrival` or `CardArrival` as words, as a model would have met it."""
    return " ".join(regex.sub(r"(?<=\p{Ll})(?=\p{Lu}\p{Ll})|_", " ", str(label)).split())


def with_class_names(dataset: Dataset) -> Dataset:
    """Add each class's name as a training example of that class, unless the names are uninformative."""
    classes = dataset.task.classes
    words = {label: frozenset(LONG_WORD.findall(folded(as_words(label)))) for label in classes}
    meaningful = [label for label in classes if words[label] - EMPTY_WORDS]
    if 2 * len({words[label] for label in meaningful}) <= len(classes):
        return dataset

    train = dataset.train
    texts = {plain(text) for (text,) in train.texts}
    named = [label for label in meaningful if plain(as_words(label)) not in texts]
    labels: list[Label] = list(named)
    if make_label_kind(dataset.task).has_sets:
        labels = [LabelSet([label]) for label in named]
    rows = Examples(
        [*train.ids, *(f"name of {label}" for label in named)],
        [*train.texts, *((as_words(label),) for label in named)],
        [*(train.labels or []), *labels],
    )
    if train.weights:
        rows = replace(rows, weights=train.weights + [fmean(train.weights)] * len(named))
    if train.soft_labels:
        rows = replace(rows, soft_labels=train.soft_labels + [SoftLabel({label: 1.0}) for label in named])
    return replace(dataset, train=rows)
