"""Checking examples for problems that reading does not catch: imbalance, length, repeats and leaks."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    """Statistics of the rows' lengths, and how many rows are too long for the model to read at once."""

    unit: str
    median: int
    p95: int
    longest: int
    max_length: int | None
    truncated: int | None
    in_windows: int = 0


@dataclass(frozen=True)
class Health:
    """What checking a data set found. Its lists hold the ids of rows."""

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
    """Summarise the lengths of some rows, in a `unit` such as tokens, against a model's `max_length`."""
    ranked = sorted(map(int, lengths))
    median = ranked[int(0.5 * len(ranked))]
    p95 = ranked[int(0.95 * len(ranked))]
    too_long = None
    if max_length is not None:
        too_long = sum(length > max_length for length in ranked)
    if has_windows:
        return Lengths(unit, median, p95, ranked[-1], max_length, truncated=0, in_windows=too_long or 0)
    return Lengths(unit, median, p95, ranked[-1], max_length, truncated=too_long)


def check_health(train: Examples, dev: Examples | None, task: TaskSpec | None, lengths: Lengths) -> Health:
    """Count a data set's labels, and find its empty texts, duplicates, conflicts and overlap with dev."""
    if task and task.reads_records:  # two products may have one name, and differ in their model numbers
        train = _with_full_texts(train, task)
        dev = dev and _with_full_texts(dev, task)
    keys = [tuple(map(plain, texts)) for texts in train.texts]
    repeated = _repeated_rows(keys, is_symmetric=task is not None and task.symmetric)
    overlap, shared_texts = _overlap_with_train(dev, keys)

    conflicts = []
    if task and train.labels:
        labels = train.labels
        is_conflict = make_label_kind(task).conflict
        conflicts = [rows for rows in repeated if is_conflict([labels[row] for row in rows])]

    classes = None
    scores = None
    judgements = None
    if train.queries:
        positives = sum(grade > 0 for grade in grades_of(train))
        queries = len(set(train.queries))
        judgements = {"queries": queries, "positives": positives, "negatives": len(train) - positives}
    elif task and train.labels and task.classes:
        counts = Counter(name for label in train.labels for name in classes_in(label))
        classes = {cell_text(name): counts[name] for name in task.classes}
    elif task and train.labels:
        values: list[Any] = train.labels
        scores = {"lowest": min(values), "mean": fmean(values), "highest": max(values)}

    rows_by_id = zip(train.ids, train.texts, strict=True)
    return Health(
        rows=len(train),
        classes=classes,
        scores=scores,
        lengths=lengths,
        empty_texts=[row_id for row_id, texts in rows_by_id if not all(texts) and not cells_of(texts)],
        duplicates=[train.ids[row] for rows in repeated for row in rows[1:]],
        conflicts=[[train.ids[row] for row in rows] for rows in conflicts],
        dev_rows=None if dev is None else len(dev),
        overlap=overlap,
        shared_texts=shared_texts,
        shared_groups=rows_of_shared_groups(train, dev),
        judgements=judgements,
    )


def _with_full_texts(examples: Examples, task: TaskSpec) -> Examples:
    return replace(examples, texts=list(map(task.full_texts, examples.texts)))


def _repeated_rows(keys: list[Texts], is_symmetric: bool) -> list[list[int]]:
    """Group the indices of rows that are the same. (a, b) repeats (b, a) only in a symmetric task."""
    rows_by_key: dict[Texts, list[int]] = defaultdict(list)
    for row, key in enumerate(keys):
        if is_symmetric:
            key = tuple(sorted(key))
        rows_by_key[key].append(row)
    return [rows for rows in rows_by_key.values() if len(rows) > 1]


def _overlap_with_train(dev: Examples | None, train_keys: list[Texts]) -> tuple[list[str], int]:
    """List the dev rows that are in train in either order, and count those that share any text with it."""
    if dev is None:
        return [], 0
    train_rows = set(train_keys)
    train_texts = {text for key in train_keys for text in key if text}
    overlap = []
    shared_texts = 0
    for row_id, texts in zip(dev.ids, dev.texts, strict=True):
        key = tuple(map(plain, texts))
        if not train_texts.isdisjoint(key):
            shared_texts += 1
        if key in train_rows or key[::-1] in train_rows:
            overlap.append(row_id)
    return overlap, shared_texts


def describe_labels(health: Health) -> str | None:
    """Describe the distribution of the labels in a phrase, or return None if there are no labels."""
    if health.judgements:
        return ", ".join(f"{count:,} {name}" for name, count in health.judgements.items())
    if health.scores:
        return "from {lowest:g} to {highest:g}, mean {mean:.3g}".format(**health.scores)
    if not health.classes:
        return None

    counts = list(health.classes.items())
    rest = ""
    if len(counts) > SHOWN_CLASSES:
        rest = f", and {len(counts) - SHOWN_CLASSES:,} more"
        counts = Counter(health.classes).most_common(SHOWN_CLASSES)
    return ", ".join(f"{name}: {count:,} ({count / health.rows:.0%})" for name, count in counts) + rest


def describe_lengths(lengths: Lengths) -> str:
    """Describe the rows' lengths in a phrase, with how many are truncated or read in windows."""
    text = (
        f"median {lengths.median:,} {lengths.unit}, 95% within {lengths.p95:,}, longest {lengths.longest:,}"
    )
    if lengths.truncated is None:
        return text
    if lengths.in_windows:
        return f"{text}; {count_of(lengths.in_windows, 'row')} read in windows of {lengths.max_length}"
    return f"{text}; {count_of(lengths.truncated, 'row')} truncated at max_length={lengths.max_length}"


def list_problems(health: Health) -> list[str]:
    """Write a sentence for each problem that deserves a look before training."""
    problems = []
    if health.classes:
        (commonest, most), *_, (rarest, fewest) = Counter(health.classes).most_common()
        if most >= IMBALANCE * fewest:
            problems.append(
                f"Imbalance: {count_of(most, 'row')} of class {commonest} and {fewest:,} of class {rarest}."
            )
    truncated = health.lengths.truncated or 0
    if truncated > 0.05 * health.rows:
        problems.append(
            f"Truncation: {truncated / health.rows:.0%} of rows lose their end. Set long_texts=windows."
        )
    if health.empty_texts:
        count = count_of(len(health.empty_texts), "row")
        problems.append(f"Empty texts: {count} {show_ids(health.empty_texts)}.")
    if health.duplicates and not health.judgements:  # a query may come with the same negative twice
        count = count_of(len(health.duplicates), "row")
        problems.append(f"Duplicates: {count} with an earlier row's text {show_ids(health.duplicates)}.")
    if health.conflicts:
        problems.append(
            f"Conflicting labels: {count_of(len(health.conflicts), 'set')} of rows with the same text "
            f"(the first has ids {', '.join(health.conflicts[0][:SHOWN_IDS])})."
        )
    if health.overlap:
        problems.append(
            f"Overlap: {count_of(len(health.overlap), 'dev row')} also in train, ignoring case, punctuation "
            f"and order {show_ids(health.overlap)}. They flatter the dev score."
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
    """Write the lines that introduce a data set at the start of a run, given each row's length in tokens."""
    measured = measure_lengths(lengths, "tokens", max_length, has_windows)
    health = check_health(dataset.train, dataset.dev, dataset.task, measured)
    splits = {"train": dataset.train, "dev": dataset.dev, "test": dataset.test}
    sizes = ", ".join(f"{len(split):,} {name}" for name, split in splits.items() if split is not None)
    labels = describe_labels(health)
    details = [f"Labels: {labels}."] if labels else []
    details += [f"Lengths: {describe_lengths(measured)}.", *list_problems(health)]
    return [f"{dataset.name}: {sizes} rows", *(f"  {line}" for line in details)]
