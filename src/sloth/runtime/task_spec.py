"""The stored description of a task: what it reads, and what it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from .cells import cell_text
from .errors import SlothError, suggest
from .labels import Class
from .rows import Texts, cells_of
from .schema import InputColumn, Schema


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
    # Further columns that describe a row. Any of their cells may be empty.
    text_fields: tuple[str, ...] = ()  # read before its first text
    table_fields: tuple[str, ...] = ()  # categories and numbers
    typed_fields: tuple[InputColumn, ...] = ()  # how each of the `table_fields` is parsed
    group_column: str | None = None  # no input: intervals resample the rows that share its value together

    def __post_init__(self) -> None:
        # A column's type goes when the column does.
        typed = tuple(column for column in self.typed_fields if column.name in self.table_fields)
        object.__setattr__(self, "typed_fields", typed)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the columns that it reads beside its texts."""
        return self.text_fields + self.table_fields

    @property
    def schema(self) -> Schema:
        """Every column that it reads, with its role and type. A field with no stated type is a category."""
        typed = {column.name: column for column in self.typed_fields}
        texts = [InputColumn(name, "text", "text") for name in self.text_columns]
        context = [InputColumn(name, "context", "text") for name in self.text_fields]
        features = [typed.get(name, InputColumn(name)) for name in self.table_fields]
        return Schema((*texts, *context, *features))

    def without_fields(self) -> "TaskSpec":
        """Return the same task, reading nothing but its texts."""
        return replace(self, text_fields=(), table_fields=())

    def has_cells(self, row: Texts) -> bool:
        """Tell whether a row has any of the task's categories and numbers."""
        return not cells_of(row).keys().isdisjoint(self.table_fields)

    def full_texts(self, row: Texts) -> Texts:
        """Return a row's texts, with its text fields before the first one, a line each."""
        cells = cells_of(row)
        lines = [str(cells[name]) for name in self.text_fields if name in cells]
        if row[0]:
            lines.append(row[0])
        return "\n".join(lines), *row[1:]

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
