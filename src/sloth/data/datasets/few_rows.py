"""Making the most of a few labelled rows, and making a few out of many."""

import random
from collections import Counter
from dataclasses import replace

import regex

from sloth.console import log
from sloth.data.examples import Dataset, Examples, plain
from sloth.data.labels.kinds import make_label_kind
from sloth.data.tables.names import LONG_WORD, folded
from sloth.errors import SlothError
from sloth.runtime.labels import Class, Label, LabelSet, classes_in

EMPTY_WORDS = {"yes", "true", "false", "label", "class", "category", "other", "none", "pos", "neg"}


def draw_shots(dataset: Dataset, shots: int, seed: int) -> Examples:
    """With one seed, a larger draw holds each smaller one. A row with several labels counts for each."""
    if not dataset.task.classes:
        raise SlothError(
            f"dataset.shots counts the rows of each class, and {dataset.name} has scores. Use dataset.limit."
        )
    labels, kept = dataset.train.labels or [], []
    drawn: Counter[object] = Counter()
    for row in random.Random(seed).sample(range(len(labels)), len(labels)):
        classes = classes_in(labels[row]) or (None,)
        if any(drawn[each] < shots for each in classes):
            kept.append(row)
        drawn.update(classes)
    if short := [label for label in dataset.task.classes if drawn[label] < shots]:
        log.info(f"{len(short):,} of {len(dataset.task.classes):,} classes have fewer than {shots:,} rows.")
    return dataset.train.take(sorted(kept))


def as_words(label: Class) -> str:
    """`card_arrival` and `CardArrival` as a model would have met them in a text."""
    return " ".join(regex.sub(r"(?<=\p{Ll})(?=\p{Lu}\p{Ll})|_", " ", str(label)).split())


def with_class_names(dataset: Dataset) -> Dataset:
    """Each class's name as one more row of it, unless the names are codes or say nothing of the texts."""
    classes, train = dataset.task.classes, dataset.train
    words = [frozenset(LONG_WORD.findall(folded(as_words(label)))) for label in classes]
    if 2 * len({own for own in words if own - EMPTY_WORDS}) <= len(classes):
        return dataset
    texts = {plain(text) for (text,) in train.texts}
    named = [
        label
        for label, own in zip(classes, words, strict=True)
        if own - EMPTY_WORDS and plain(as_words(label)) not in texts
    ]
    has_sets = make_label_kind(dataset.task).has_sets
    labels: list[Label] = [LabelSet([each]) if has_sets else each for each in named]
    rows = Examples(
        [*train.ids, *(f"name of {label}" for label in named)],
        [*train.texts, *((as_words(label),) for label in named)],
        [*(train.labels or []), *labels],
    )
    return replace(dataset, train=rows)
