"""Holding a dev set out of the train rows, for data that comes without one."""

from collections.abc import Hashable, Sequence, Set
from contextlib import suppress
from dataclasses import replace

from sloth.console import log
from sloth.data.examples import Dataset, Examples, plain, row_key
from sloth.data.splits.by_time import latest_rows
from sloth.data.splits.folds import rows_to_train_on
from sloth.data.splits.grouping import RowLinks
from sloth.data.splits.light_rows import rows_worth_scoring
from sloth.data.splits.options import SplitOptions
from sloth.data.splits.queries import draw_queries
from sloth.data.splits.strata import strata_of
from sloth.data.splits.stratified import draw_stratified
from sloth.data.splits.trained_on import TrainedOn, can_stand_for
from sloth.data.tables import count_of
from sloth.errors import SlothError, dataset_key

DEFAULT_OPTIONS = SplitOptions()


def with_dev(
    dataset: Dataset, options: SplitOptions = DEFAULT_OPTIONS, inherited: TrainedOn | None = None
) -> Dataset:
    """Hold a dev set out of a data set's train rows, unless it has one.

    Args:
        dataset: The data set.
        options: The size of dev, the seed, and how rows are linked.
        inherited: The rows that earlier models trained on, which are never held out.

    Returns:
        The data set, with both splits in the file's order. It has no dev set if too few rows are new.

    Raises:
        SlothError: If the rows cannot be split.
    """
    if dataset.dev is not None:
        return dataset
    return _hold_out(dataset, strata_of(dataset, options.dev_fraction), options, inherited)


def with_shared_dev(
    datasets: list[Dataset], options: SplitOptions, inherited: TrainedOn | None = None
) -> list[Dataset]:
    """Hold dev sets out for the label columns of one table. A row is held out for all of them or for none.

    It takes the arguments of `with_dev`, with a data set for each label column.
    """
    if len(datasets) < 2 or datasets[0].dev:
        return [with_dev(dataset, options, inherited) for dataset in datasets]
    if not options.links_rows:
        return _hold_out_task_by_task(datasets, options, inherited)

    # Each row is stratified by the smallest task that has a label for it.
    parts = []
    strata: list[Hashable] = []
    known_ids: set[str] = set()
    for dataset in sorted(datasets, key=lambda dataset: len(dataset.train)):
        rows = [row for row, row_id in enumerate(dataset.train.ids) if row_id not in known_ids]
        task_strata = strata_of(dataset, options.dev_fraction)
        strata += [(dataset.name, task_strata[row]) for row in rows]
        parts.append(replace(dataset.train.take(rows), labels=None))
        known_ids.update(dataset.train.ids)
    table = _hold_out(replace(datasets[0], train=Examples.concatenate(parts)), strata, options, inherited)

    train_ids = set(table.train.ids)
    dev_ids = set(table.dev.ids if table.dev else ())
    return [
        replace(
            dataset, train=_with_ids(dataset.train, train_ids), dev=_with_ids(dataset.train, dev_ids) or None
        )
        for dataset in datasets
    ]


def _with_ids(examples: Examples, ids: Set[str]) -> Examples:
    return examples.take([row for row, row_id in enumerate(examples.ids) if row_id in ids])


def _hold_out(
    dataset: Dataset, strata: Sequence[Hashable], options: SplitOptions, inherited: TrainedOn | None
) -> Dataset:
    examples = dataset.train
    has_classes = bool(dataset.task.classes)
    links = RowLinks(examples, strata, finds_near_duplicates=options.links_rows)

    def choose_rows(among: Set[int] | None = None) -> list[int]:
        if examples.times:
            return sorted(latest_rows(links, has_classes, options, among))
        if examples.queries:
            return sorted(draw_queries(links, options, among))
        return sorted(draw_stratified(links, strata, options, among))

    # The usual rows are kept where they will do, so that the run can be compared with the earlier one.
    worth_scoring = rows_worth_scoring(examples, has_classes)
    dev_rows = choose_rows(worth_scoring)
    if inherited and any(inherited.has(examples.take(dev_rows).texts, dataset.task)):
        unseen = inherited.unseen(examples, dataset.task)
        new_rows = []
        with suppress(SlothError):
            new_rows = choose_rows(set(unseen).intersection(worth_scoring or unseen))
        earlier = f"An earlier model trained on {len(examples) - len(unseen):,} of these rows"
        if not can_stand_for(len(new_rows), len(dev_rows)):
            log.info(f"{earlier}, so this run is not scored. For a score, give {dataset_key('dev', 'FILE')}.")
            return dataset
        log.info(f"{earlier}, so dev is drawn from the other {len(unseen):,}.")
        dev_rows = new_rows

    train = rows_to_train_on(dataset, dev_rows)
    split = replace(dataset, train=train, dev=examples.take(dev_rows))
    _describe(split, left_out=len(examples) - len(train) - len(dev_rows))
    return split


def _describe(dataset: Dataset, left_out: int) -> None:
    """Log how many rows were held out for dev, and whether dev shares groups with train."""
    train = dataset.train
    dev = dataset.dev
    assert dev is not None
    size = f"{len(set(dev.queries)):,} queries" if dev.queries else f"{len(dev):,} rows"
    if dev.times:
        size = f"the latest {size}"
    log.info(f"With no dev set given, {size} are held out as one.")
    if left_out:
        log.info(
            f"Leaving out {count_of(left_out, 'late row')} whose text or group is in the earlier rows too."
        )

    dev_groups = set(dev.group_ids or ()) - {None}
    if not dev_groups.isdisjoint(train.group_ids or ()):
        log.info(
            f"The latest rows share their {dataset.task.group_column} with earlier ones, so dev does too."
        )

    if dev.queries:  # queries are meant to share their documents
        return
    dev_texts = [{plain(text) for text in row} - {""} for row in dev.texts]
    repeated = set().union(*dev_texts).intersection(plain(text) for row in train.texts for text in row)
    shared = sum(not repeated.isdisjoint(texts) for texts in dev_texts)
    if shared:
        log.info(
            f"Texts repeat too much to keep apart: {shared:,} of {len(dev):,} dev rows share one with train, "
            f"so dev scores may flatter the model. For a clean test, give {dataset_key('dev', 'FILE')}."
        )


def _hold_out_task_by_task(
    datasets: list[Dataset], options: SplitOptions, inherited: TrainedOn | None
) -> list[Dataset]:
    """Draw dev sets as earlier releases did, one task at a time from the smallest up."""

    def keys(examples: Examples) -> list[Hashable]:
        rows = zip(examples.texts, examples.ids, strict=True)
        return [row_key(texts) if any(texts) else row_id for texts, row_id in rows]

    held: set[Hashable] = set()
    decided: set[Hashable] = set()
    for dataset in sorted(datasets, key=lambda dataset: len(dataset.train)):
        undecided = [row for row, key in enumerate(keys(dataset.train)) if key not in decided]
        if 2 * len(undecided) > len(dataset.train):
            dev = with_dev(replace(dataset, train=dataset.train.take(undecided)), options, inherited).dev
            if dev:
                held.update(keys(dev))
        decided.update(keys(dataset.train))

    split = []
    for dataset in datasets:
        rows = [row for row, key in enumerate(keys(dataset.train)) if key in held]
        split.append(
            replace(dataset, train=dataset.train.without(rows), dev=dataset.train.take(rows) or None)
        )
    return split
