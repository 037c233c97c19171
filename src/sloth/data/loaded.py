"""A table held in memory, with its text and label columns chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from sloth.console import notice
from sloth.data import columns
from sloth.data.examples import Examples, TaskSpec, Texts
from sloth.data.labels import LabelColumn, convert_labels, infer_task, read_label_column
from sloth.data.tables import Cell, ReadOptions, Row, Source, Table, cell_text, count_of, open_table
from sloth.data.tables.cells import looks_numeric
from sloth.errors import SlothError

TOTAL_TEXTS = ("", "total", "totals", "sum", "average")


@dataclass
class LoadedTable:
    table: Table
    rows: list[Row]
    options: ReadOptions
    text: list[int]
    label: int | None

    @classmethod
    def infer(
        cls, source: Source, text: Sequence[str] | None, label: str | None, options: ReadOptions
    ) -> Self:
        """For a table that defines its own task."""
        table, rows = _load(source, options)
        return cls(table, rows, options, *columns.choose_columns(table, rows, text, label))

    @classmethod
    def for_task(
        cls, source: Source, task: TaskSpec, text: Sequence[str] | None, options: ReadOptions
    ) -> Self:
        """With no label column yet: `find_label` looks for one."""
        table, rows = _load(source, options)
        return cls(table, rows, options, columns.find_text_columns(table, task, text), None)

    def companion(self, source: Source, task: TaskSpec) -> Self:
        """This table's dev or test table. With no header and as many columns, it has the same ones."""
        table, rows = _load(source, self.options)
        if not table.has_header and len(table.columns) == len(self.table.columns):
            return type(self)(table, rows, self.options, self.text, self.label)
        label = columns.find_column(table, task.label_column) if table.has_header else None
        return type(self)(table, rows, self.options, columns.find_text_columns(table, task), label)

    def find_label(self, task: TaskSpec, label: str | None = None) -> None:
        """The column named by `label`, else by the task, else the likeliest."""
        if label is not None:
            self.label = columns.require_column(self.table, label)
        elif self.label is None and self.table.has_header:
            self.label = columns.find_column(self.table, task.label_column)
        if self.label is None:
            described = columns.describe_columns(self.table, self.rows)
            self.label = columns.infer_label_column(
                self.table, [c for c in described if c.position not in self.text]
            )
            if self.label is not None:
                notice(f"{self.table.name}: reading the label from {self.table.columns[self.label]}.")

    @property
    def text_names(self) -> list[str]:
        return [self.table.columns[position] for position in self.text]

    @cached_property
    def texts(self) -> list[Texts]:
        return [tuple(cell_text(row[position]) for position in self.text) for row in self.rows]

    @cached_property
    def label_column(self) -> LabelColumn:
        if self.label is None:
            raise columns.no_label_error(self.table)
        cells = [row[self.label] for row in self.rows]
        if "".join(self.texts[-1]).casefold() in TOTAL_TEXTS and _ends_with_new_number(cells):
            notice(
                f"{self.table.name}: the last row looks like a total, so its number is not taken as a label."
            )
            cells[-1] = None
        return read_label_column(
            self.table.name, self.table.columns[self.label], cells, self.options.decimal_mark
        )

    def infer_task(self, kind: str | None = None) -> TaskSpec:
        return infer_task(self.label_column, self.text_names, kind)

    def unlabelled(self) -> Examples:
        return Examples(columns.read_ids(self.table, self.rows, [*self.text, self.label]), self.texts)

    def labelled(self, task: TaskSpec) -> Examples:
        """The rows that have a label."""
        labels = convert_labels(self.label_column, task)
        kept = [row for row, label in enumerate(labels) if label is not None]
        if not kept:
            raise SlothError(
                f"The column {self.label_column.name} of {self.table.name} is empty. Fill it in."
            )
        if skipped := len(labels) - len(kept):
            notice(
                f"{self.table.name}: skipped {count_of(skipped, 'row')} with no label, "
                f"starting with row {labels.index(None) + 1:,}."
            )
        examples = self.unlabelled().take(kept)
        return Examples(examples.ids, examples.texts, [label for label in labels if label is not None])


def _ends_with_new_number(cells: list[Cell]) -> bool:
    return looks_numeric(cell_text(cells[-1])) and cells.count(cells[-1]) == 1


def _load(source: Source, options: ReadOptions) -> tuple[Table, list[Row]]:
    table = open_table(source, options)
    if rows := list(table.rows()):
        return table, rows
    raise SlothError(f"{table.name} has a header and no rows. Add some.")
