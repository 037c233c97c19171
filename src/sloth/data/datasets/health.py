"""What can be wrong with examples that were read correctly: balance, length, repeats and leaks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sloth.data.collection import grades_of
from sloth.data.examples import Dataset, Examples, plain
from sloth.data.labels.kinds import make_label_kind
from sloth.data.splits.leaks import rows_of_shared_groups
from sloth.data.tables import cell_text, count_of
from sloth.runtime.labels import classes_in
from sloth.runtime.rows import Texts, cells_of
from sloth.runtime.task_spec import TaskSpec

SHOWN_CLASSES = 8
SHOWN_IDS = 3
IMBALANCE = 5  # how many times commoner than another a class must be to deserve a warning


@dataclass(frozen=True)
class Lengths:
    unit: str
    median: int
    p95: int
    longest: int
    max_length: int | None
    truncated: int | None
    in_windows: int = 0


@dataclass(frozen=True)
class Health:
    """Rows are named by their ids."""

    rows: int
    classes: dict[str, int] | None
    scores: dict[str, float] | None
    lengths: Lengths
    empty_texts: list[str]
    duplicates: list[str]  # rows that repeat an earlier one
    conflicts: list[list[str]]  # sets of rows that have the same texts and different labels
    dev_rows: int | None
    overlap: list[str]  # dev rows that are in train too
    shared_texts: int  # dev rows with at least one text that is in train too
    shared_groups: list[str]  # dev rows whose group is in train too
    judgements: dict[str, int] | None = None  # of a ranking


def measure_lengths(
    lengths: Sequence[int], unit: str, max_length: int | None, has_windows: bool = False
) -> Lengths:
    ranked = sorted(map(int, lengths))
    truncated = None if max_length is None else sum(length > max_length for length in ranked)
    median, p95 = (ranked[int(share * len(ranked))] for share in (0.5, 0.95))
    if has_windows:
        return Lengths(unit, median, p95, ranked[-1], max_length, 0, truncated or 0)
    return Lengths(unit, median, p95, ranked[-1], max_length, truncated)


def check_health(train: Examples, dev: Examples | None, task: TaskSpec | None, lengths: Lengths) -> Health:
    # Within train, (a, b) repeats (b, a) only if order cannot matter. As a leak into dev, it always does.
    keys = [tuple(map(plain, texts)) for texts in train.texts]
    same: dict[Texts, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        same[tuple(sorted(key)) if task and task.symmetric else key].append(row)
    repeated = [rows for rows in same.values() if len(rows) > 1]
    labels = train.labels if task else None
    conflicts = []
    if task and labels:
        conflict = make_label_kind(task).conflict
        conflicts = [rows for rows in repeated if conflict([labels[row] for row in rows])]

    overlap, shared_texts = [], 0
    if dev is not None:
        seen = {text for key in keys for text in key if text}
        train_keys = set(keys)
        for name, texts in zip(dev.ids, dev.texts, strict=True):
            key = tuple(map(plain, texts))
            shared_texts += not seen.isdisjoint(key)
            if key in train_keys or key[::-1] in train_keys:
                overlap.append(name)

    classes = scores = judgements = None
    if train.queries:
        positives = sum(grade > 0 for grade in grades_of(train))
        queries = len(set(train.queries))
        judgements = {"queries": queries, "positives": positives, "negatives": len(train) - positives}
    elif task and labels and not task.classes:
        values: list[Any] = labels
        scores = {"lowest": min(values), "mean": fmean(values), "highest": max(values)}
    elif task and labels:
        counts = Counter(each for label in labels for each in classes_in(label))
        classes = {cell_text(label): counts[label] for label in task.classes}
    return Health(
        rows=len(train),
        classes=classes,
        scores=scores,
        lengths=lengths,
        empty_texts=[
            name
            for name, texts in zip(train.ids, train.texts, strict=True)
            if not (all(texts) or cells_of(texts))
        ],
        duplicates=[train.ids[row] for rows in repeated for row in rows[1:]],
        conflicts=[[train.ids[row] for row in rows] for rows in conflicts],
        dev_rows=None if dev is None else len(dev),
        overlap=overlap,
        shared_texts=shared_texts,
        shared_groups=rows_of_shared_groups(train, dev),
        judgements=judgements,
    )


def describe_labels(health: Health) -> str | None:
    if health.judgements:
        return ", ".join(f"{count:,} {name}" for name, count in health.judgements.items())
    if health.scores:
        return "from {lowest:g} to {highest:g}, mean {mean:.3g}".format(**health.scores)
    if not health.classes:
        return None
    counts = list(health.classes.items())
    if more := max(0, len(counts) - SHOWN_CLASSES):
        counts = Counter(health.classes).most_common(SHOWN_CLASSES)
    shown = ", ".join(f"{name}: {count:,} ({count / health.rows:.0%})" for name, count in counts)
    return f"{shown}, and {more:,} more" if more else shown


def describe_lengths(lengths: Lengths) -> str:
    text = (
        f"median {lengths.median:,} {lengths.unit}, 95% within {lengths.p95:,}, longest {lengths.longest:,}"
    )
    if lengths.truncated is None:
        return text
    if lengths.in_windows:
        return f"{text}; {count_of(lengths.in_windows, 'row')} read in windows of {lengths.max_length}"
    return f"{text}; {count_of(lengths.truncated, 'row')} truncated at max_length={lengths.max_length}"


def list_problems(health: Health) -> list[str]:
    """One sentence for each thing that deserves a look before training."""
    problems = []
    if health.classes:
        (common, most), *_, (rare, least) = Counter(health.classes).most_common()
        if most >= IMBALANCE * least:
            problems.append(
                f"Imbalance: {count_of(most, 'row')} of class {common} and {least:,} of class {rare}."
            )
    if (cut := health.lengths.truncated) and cut > 0.05 * health.rows:
        problems.append(
            f"Truncation: {cut / health.rows:.0%} of rows lose their end. Set long_texts=windows."
        )
    if empty := health.empty_texts:
        problems.append(f"Empty texts: {count_of(len(empty), 'row')} {show_ids(empty)}.")
    if (repeats := health.duplicates) and not health.judgements:  # a query may come with a negative twice
        problems.append(
            f"Duplicates: {count_of(len(repeats), 'row')} with an earlier row's text {show_ids(repeats)}."
        )
    if conflicts := health.conflicts:
        problems.append(
            f"Conflicting labels: {count_of(len(conflicts), 'set')} of rows with the same text "
            f"(the first has ids {', '.join(conflicts[0][:SHOWN_IDS])})."
        )
    if overlap := health.overlap:
        problems.append(
            f"Overlap: {count_of(len(overlap), 'dev row')} also in train, ignoring case, punctuation and "
            f"order {show_ids(overlap)}. They flatter the dev score."
        )
    if health.shared_groups:
        problems.append(
            f"Shared groups: {count_of(len(health.shared_groups), 'dev row')} whose group is in train too "
            f"{show_ids(health.shared_groups)}. The dev score may not hold for new groups."
        )
    return problems


def show_ids(ids: list[str]) -> str:
    """Name the first few of some rows, in brackets, for a message."""
    more = ", ..." if len(ids) > SHOWN_IDS else ""
    return f"({'id' if len(ids) == 1 else 'ids'} {', '.join(ids[:SHOWN_IDS])}{more})"


def brief(dataset: Dataset, lengths: Sequence[int], max_length: int, has_windows: bool = False) -> list[str]:
    """`lengths` holds the tokens of each train row before truncation."""
    measured = measure_lengths(lengths, "tokens", max_length, has_windows)
    health = check_health(dataset.train, dataset.dev, dataset.task, measured)
    splits = {"train": dataset.train, "dev": dataset.dev, "test": dataset.test}
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items() if split is not None)
    labels = describe_labels(health)
    details = [f"Labels: {labels}."] if labels else []
    details += [f"Lengths: {describe_lengths(measured)}.", *list_problems(health)]
    return [f"{dataset.name}: {sizes} rows", *(f"  {line}" for line in details)]
