"""The stored description of a task: what it reads, and what it answers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from .cells import cell_text
from .errors import SlothError, suggest
from .labels import Class
from .rows import RowWithFeatures, Texts, Value, cells_of, value_text
from .schema import InputColumn, Schema

CELL_SEPARATOR = " | "  # between the cells of a record, as the encoder reads it


@dataclass(frozen=True)
class TaskSpec:
    """What one head reads and answers, in the user's own terms. It is saved with the model.

    Attributes:
        name: The task's name.
        kind: The kind of label, such as `binary`, `multiclass`, `multilabel`, `regression` or `ranking`.
        text_columns: The column of the text, or the two columns of a pair.
        label_column: The column of the labels.
        classes: The classes, if it has any. For a binary task, the negative one comes first.
        low: The lower end of a regression task's scale.
        high: Its upper end.
        symmetric: Whether swapping the texts of a pair keeps its label.
        activation: For a checkpoint's score, `sigmoid` squashes it onto the scale and `identity` leaves it
            open. With None, a score is clipped at the ends of its scale.
        metric: What picks the best model and the thresholds. None means the kind's default.
        text_fields: Further columns that the encoder reads: before the first text or, in a pair of records,
            after their own side's text. A cell may be empty.
        table_fields: Columns of categories and numbers. A cell may be empty.
        typed_fields: How each of the `fields` is parsed, and what its training cells were like.
        group_column: A column whose rows are resampled together for intervals. The model does not read it.
        record_fields: In a pair of records, the `text_fields` of the left one and those of the right one.
            Two at the same index are compared with each other. Empty for any other task.
        weight_column: The column that weighted the training rows. An update reads it in the same way.
        votes: The `dataset.votes` that the labels were read with. Updates and evaluations follow it.
    """

    name: str
    kind: str
    text_columns: tuple[str, ...]
    label_column: str
    classes: tuple[Class, ...] = ()
    low: float = 0.0
    high: float = 5.0
    symmetric: bool = False
    activation: Literal["identity", "sigmoid"] | None = None
    metric: str | None = None
    text_fields: tuple[str, ...] = ()
    table_fields: tuple[str, ...] = ()
    typed_fields: tuple[InputColumn, ...] = ()
    group_column: str | None = None
    record_fields: tuple[tuple[str, ...], ...] = ()
    weight_column: str | None = None
    votes: str = "auto"

    def __post_init__(self) -> None:
        # A column's type goes when the column does.
        names_by_role = {"context": self.text_fields, "feature": self.table_fields}
        typed = tuple(
            column for column in self.typed_fields if column.name in names_by_role.get(column.role, ())
        )
        object.__setattr__(self, "typed_fields", typed)

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the columns that the task reads beside its texts."""
        return self.text_fields + self.table_fields

    @property
    def schema(self) -> Schema:
        """Every column that the task reads, with its role and type. The default type is category."""
        typed = {column.name: column for column in self.typed_fields}
        texts = [InputColumn(name, "text", "text") for name in self.text_columns]
        context = [typed.get(name, InputColumn(name, "context", "text")) for name in self.text_fields]
        features = [typed.get(name, InputColumn(name)) for name in self.table_fields]
        return Schema((*texts, *context, *features))

    def without_fields(self) -> "TaskSpec":
        """Return the same task, reading nothing but its texts."""
        return replace(self, text_fields=(), table_fields=(), record_fields=())

    def has_cells(self, row: Texts) -> bool:
        """Tell whether a row has a value in any of the task's category and number columns."""
        return not cells_of(row).keys().isdisjoint(self.table_fields)

    def full_texts(self, row: Texts) -> Texts:
        """Return a row's texts as the encoder reads them, which is with its text fields.

        Those come before the first text, a line each. A record is one line of its filled cells.
        """
        if self.reads_records:
            return tuple(map(record_text, self.records(row)))
        cells = cells_of(row)
        lines = [str(cells[name]) for name in self.text_fields if name in cells]
        if row[0]:
            lines.append(row[0])
        return "\n".join(lines), *row[1:]

    @property
    def reads_records(self) -> bool:
        """Whether a row is a pair of records, such as two listings of a product."""
        return bool(self.record_fields)

    @property
    def record_columns(self) -> list[tuple[str, ...]]:
        """The names of each record's columns, starting with its text. Empty if the task reads no records."""
        return [(text, *fields) for text, fields in zip(self.text_columns, self.record_fields, strict=False)]

    def records(self, row: Texts) -> list[list[Value]]:
        """Split a pair of records into the values of each one's `record_columns`."""
        cells = cells_of(row)
        sides = zip(row, self.record_fields, strict=False)
        return [[text, *(cells.get(name, "") for name in fields)] for text, fields in sides]

    def fields_of_text(self, side: int) -> tuple[str, ...]:
        """Return the text fields that the encoder reads as a part of a row's first or second text."""
        if self.reads_records:
            return self.record_fields[side]
        if side == 0:
            return self.text_fields
        return ()

    def swapped(self, row: Texts) -> Texts:
        """Return a pair in the other order. The cells of two records change places with their partners."""
        partners = dict(zip(*self.record_fields, strict=False))
        partners |= {right: left for left, right in partners.items()}
        cells = {partners.get(name, name): cell for name, cell in cells_of(row).items()}
        return RowWithFeatures.of(row[::-1], cells)

    @property
    def is_pair(self) -> bool:
        """Whether a row is a pair of texts."""
        return len(self.text_columns) == 2

    def renamed(self, names: Mapping[str, str]) -> "TaskSpec":
        """Return the same task with some classes under other names.

        Args:
            names: The new name for each old one. Two classes may get the same.

        Raises:
            SlothError: If an old name is not one of the task's classes.
        """
        known = list(map(cell_text, self.classes))
        for name in names:
            if name not in known:
                raise SlothError(f"The model has no class {name} to rename. {suggest(name, known)}")
        return replace(self, classes=tuple(names.get(cell_text(label), label) for label in self.classes))

    def answers_like(self, other: "TaskSpec") -> bool:
        """Tell whether another task has the same kind, classes and number of texts, so that they compare."""
        return (self.kind, self.is_pair, self.classes) == (other.kind, other.is_pair, other.classes)


def record_text(values: Iterable[Value]) -> str:
    """Join the filled cells of a record into the text that an encoder reads."""
    return CELL_SEPARATOR.join(value_text(value) for value in values if value != "")
