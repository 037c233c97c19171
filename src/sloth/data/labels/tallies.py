"""Turning each row's votes or probabilities, as a file spells them, into soft labels of a task's classes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from sloth.data.labels.column import LabelColumn
from sloth.data.soft_label import SoftLabel
from sloth.data.tables import Cell, Table, cell_text
from sloth.errors import SlothError
from sloth.runtime.labels import Class, Label


@dataclass(frozen=True)
class Tallies:
    """The votes or the probability that each row of a table gives to each class.

    Attributes:
        rows: For each row, the amount for each class. It is empty for a row without a label.
        are_votes: Whether the amounts count annotators.
        are_positions: Whether the classes are positions in a list, and so have no names.
    """

    rows: Sequence[dict[Cell, float]]
    are_votes: bool
    are_positions: bool = False

    def as_column(self, table: Table, name: str, decimal: str | None) -> LabelColumn:
        """List every class of every row as a label, so that classes are found and matched as plain ones are.

        Args:
            table: The table that the tallies are from.
            name: The name of its label column.
            decimal: The decimal mark, if the user has named it.

        Returns:
            A column with an entry for each class of a row, and an empty one for a row that has none.
        """
        rows, cells, _ = zip(*self._entries(), strict=True)
        return replace(LabelColumn.read(table, name, cells, decimal), rows=rows)

    def soft_labels(self, classes: Sequence[Label | None]) -> list[SoftLabel | None]:
        """Add up each row's amounts by class.

        Args:
            classes: What the task has read each entry of `as_column` as. None is no label.

        Returns:
            Each row's soft label, or None where it has none.
        """
        amounts: list[dict[Label, float]] = [defaultdict(float) for _ in self.rows]
        for (row, _, amount), label in zip(self._entries(), classes, strict=True):
            if label is not None:
                amounts[row][label] += amount
        return [SoftLabel.of(row, self.are_votes) if row else None for row in amounts]

    def check_can_name(self, classes: Sequence[Class], column: str) -> None:
        """Raise `SlothError` if the classes are positions in a list, and a task's `classes` are words."""
        if self.are_positions and not all(cell_text(label).isdecimal() for label in classes):
            raise SlothError(
                f"The lists in {column} do not say which number is for which class. Write each as a dict "
                f"from class to number, or as a column for each class: {', '.join(map(str, classes)):.200}."
            )

    def _entries(self) -> Iterator[tuple[int, Cell, float]]:
        for row, amounts in enumerate(self.rows):
            if not any(amounts.values()):
                yield row, None, 0.0
            for cell, amount in amounts.items():
                if amount:
                    yield row, cell, amount
