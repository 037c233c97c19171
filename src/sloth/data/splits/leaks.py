"""Finding leaks between train and dev files, which would make the dev score too high."""

from dataclasses import dataclass

from sloth.data.examples import Examples, row_key
from sloth.data.splits.grouping import RowLinks


@dataclass(frozen=True)
class NearDuplicates:
    """Rows, by their ids, that are nearly but not exactly the same as another.

    Attributes:
        in_train: Train rows that are like an earlier one.
        in_dev: Dev rows that are like a train row.
    """

    in_train: list[str]
    in_dev: list[str]


def find_near_duplicates(train: Examples, dev: Examples | None) -> NearDuplicates:
    """Find near-duplicates within train, and between dev and train. A ranking is compared by its queries."""
    rows = train
    if dev:
        rows = Examples.concatenate([train, dev])
    clusters = RowLinks(rows).near_duplicates

    in_train = []
    in_dev = []
    train_clusters = set()
    train_keys = set()
    for row, cluster in enumerate(clusters):
        texts = rows.texts[row]
        if rows.queries:
            texts = texts[:1]
        key = row_key(texts)
        is_near_duplicate = cluster is not None and cluster in train_clusters and key not in train_keys
        if row < len(train):
            if is_near_duplicate:
                in_train.append(rows.ids[row])
            train_clusters.add(cluster)
            train_keys.add(key)
        elif is_near_duplicate:
            in_dev.append(rows.ids[row])
    return NearDuplicates(in_train, in_dev)


def rows_of_shared_groups(train: Examples, dev: Examples | None) -> list[str]:
    """Return the ids of the dev rows whose group has rows in train too."""
    if not (dev and dev.group_ids and train.group_ids):
        return []
    train_groups = set(train.group_ids) - {None}
    return [
        row_id for row_id, group_id in zip(dev.ids, dev.group_ids, strict=True) if group_id in train_groups
    ]
