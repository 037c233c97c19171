"""What `sloth inspect` says about how a file's rows are divided."""

from dataclasses import dataclass
from typing import Any, Self

from sloth.data.columns.reserved import DividedTable
from sloth.data.datasets.health import show_ids
from sloth.data.examples import Examples
from sloth.data.splits.leaks import NearDuplicates, find_near_duplicates
from sloth.data.tables import count_of


@dataclass(frozen=True)
class Splitting:
    """The columns that divide a file's rows, and its near-duplicates.

    Attributes:
        group_column: The name of the group column, if there is one.
        groups: The number of groups in the train rows.
        time_column: The name of the time column, if one was named.
        split_column: The name of the split column, if there is one.
        split_sizes: The number of rows that it gives to each split.
        near_duplicates: The rows that are nearly the same as another.
    """

    group_column: str | None
    groups: int
    time_column: str | None
    split_column: str | None
    split_sizes: dict[str, int]
    near_duplicates: NearDuplicates

    @classmethod
    def of(cls, divided: DividedTable, train: Examples, dev: Examples | None) -> Self:
        """Describe a table, given its train rows and the dev rows that a run would be scored on."""
        table = divided.train
        parts = {"train": divided.train, "dev": divided.dev, "test": divided.test}
        time_column = None
        if table.time is not None:
            time_column = table.table.columns[table.time]
        return cls(
            group_column=table.group_name,
            groups=len(set(train.group_ids or ()) - {None}),
            time_column=time_column,
            split_column=divided.split_column,
            split_sizes={name: len(part.rows) for name, part in parts.items() if part},
            near_duplicates=find_near_duplicates(train, dev),
        )

    def as_json(self) -> dict[str, Any]:
        """Return the keys of `sloth inspect --json` that concern groups, times and splits."""
        return {
            "group": self.group_column,
            "groups": self.groups or None,
            "time": self.time_column,
            "split": self.split_column,
            "split_rows": self.split_sizes if self.split_column else None,
            "near_duplicates": len(self.near_duplicates.in_train),
        }

    def facts(self) -> dict[str, str]:
        """Return the report's lines on the group, time and split columns, by their headings."""
        facts = {}
        if self.group_column:
            groups = count_of(self.groups, "group")
            facts["Group"] = f"{self.group_column} ({groups}, each kept on one side of every split)"
        if self.time_column:
            facts["Time"] = f"{self.time_column} (the latest rows are held out)"
        if self.split_column:
            sizes = ", ".join(f"{size:,} {name}" for name, size in self.split_sizes.items())
            facts["Split"] = f"{self.split_column} ({sizes})"
        return facts

    def problems(self) -> list[str]:
        """Describe the near-duplicates within train, and those between dev and train, if there are any."""
        problems = []
        in_train = self.near_duplicates.in_train
        if in_train:
            problems.append(
                f"Near-duplicates: {count_of(len(in_train), 'row')} with nearly the text of an earlier one "
                f"{show_ids(in_train)}. They stay together when rows are held out."
            )
        in_dev = self.near_duplicates.in_dev
        if in_dev:
            problems.append(
                f"Near-duplicates in dev: {count_of(len(in_dev), 'dev row')} with nearly the text of a train "
                f"row {show_ids(in_dev)}. They flatter the dev score."
            )
        return problems
