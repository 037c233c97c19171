"""Finding the rows that would make a score flatter, for a report on files that are already split."""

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
    rows = Examples.concatenate([train, dev]) if dev else train
    clusters = RowLinks(rows).near_duplicates
    compared_texts = 1 if rows.queries else None

    found = NearDuplicates([], [])
    train_clusters = set()
    train_copies = set()
    for row, cluster in enumerate(clusters):
        copy = row_key(rows.texts[row][:compared_texts])
        is_train = row < len(train)
        if cluster is not None and cluster in train_clusters and copy not in train_copies:
            (found.in_train if is_train else found.in_dev).append(rows.ids[row])
        if is_train:
            train_clusters.add(cluster)
            train_copies.add(copy)
    return found


def rows_of_shared_groups(train: Examples, dev: Examples | None) -> list[str]:
    """Return the ids of the dev rows whose group has rows in train too."""
    if not (dev and dev.group_ids and train.group_ids):
        return []
    train_groups = set(train.group_ids) - {None}
    return [
        row_id for row_id, group_id in zip(dev.ids, dev.group_ids, strict=True) if group_id in train_groups
    ]
