"""The stored description of a task: what it reads, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from sloth.runtime.cells import cell_text
from sloth.runtime.errors import SlothError, suggest
from sloth.runtime.labels import Class
from sloth.runtime.rows import Texts, cells_of


@dataclass(frozen=True)
class TaskSpec:
    """What a head reads and answers, in the user's own terms. Saved with the model."""

    name: str
    kind: str  # a name in tasks.KINDS
    text_columns: tuple[str, ...]
    label_column: str
    classes: tuple[Class, ...] = ()  # for a binary task, the negative class comes first
    low: float = 0.0  # the ends of a regression task's scale
    high: float = 5.0
    symmetric: bool = False  # whether swapping a pair keeps its label
    # A score is cut off at the ends of its scale, unless a checkpoint's head squashes it or leaves it open.
    activation: Literal["identity", "sigmoid"] | None = None
    metric: str | None = None  # picks the best model and the thresholds; None: the kind's default
    # Further columns that describe a row. Any of them may be missing.
    text_fields: tuple[str, ...] = ()  # read before its first text
    table_fields: tuple[str, ...] = ()  # categories and numbers

    @property
    def fields(self) -> tuple[str, ...]:
        return self.text_fields + self.table_fields

    def has_cells(self, row: Texts) -> bool:
        """Whether it has any of the categories and numbers."""
        return not cells_of(row).keys().isdisjoint(self.table_fields)

    def full_texts(self, row: Texts) -> Texts:
        """With the text fields, a line each."""
        cells = cells_of(row)
        return "\n".join(filter(None, [*map(cells.get, self.text_fields), row[0]])), *row[1:]

    @property
    def is_pair(self) -> bool:
        return len(self.text_columns) == 2

    def renamed(self, names: Mapping[str, str]) -> "TaskSpec":
        """With these classes under other names. Two may come to the same."""
        for name in names.keys() - set(map(cell_text, self.classes)):
            raise SlothError(
                f"The model has no class {name} to rename. {suggest(name, map(cell_text, self.classes))}"
            )
        return replace(self, classes=tuple(names.get(cell_text(label), label) for label in self.classes))

    def answers_like(self, other: "TaskSpec") -> bool:
        """Whether the estimates of the two can stand in for each other."""
        return (self.kind, self.is_pair, self.classes) == (other.kind, other.is_pair, other.classes)
