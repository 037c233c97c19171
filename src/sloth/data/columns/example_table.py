"""A table held in memory, with its text and label columns chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sloth.console import log
from sloth.data.columns import label_choice
from sloth.data.columns import ranking_tables as pairs
from sloth.data.columns import roles as columns
from sloth.data.columns.group_column import read_group_id
from sloth.data.columns.inputs import read_inputs
from sloth.data.columns.time_column import read_times
from sloth.data.examples import Examples
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.missing import with_empty_sets, without_markers, without_summaries
from sloth.data.tables import ReadOptions, Row, Source, Table, cell_text, count_of, open_table
from sloth.errors import SlothError, setting
from sloth.models.tasks import infer_task, kind_named, make_task
from sloth.runtime.labels import Label, LabelSet
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec


@dataclass
class ExampleTable:
    table: Table
    rows: list[Row]
    options: ReadOptions
    text: list[int]
    label: list[int] | None  # one column, or one for each class
    task: TaskSpec | None = None  # None if the table defines its own
    negatives: Sequence[int] = ()  # the columns of documents that do not answer their row's query
    partner: int | None = None  # a text that is a field, though it might have made a pair
    reserved: Sequence[int] = ()  # the group, time and split columns, which are no inputs
    group: int | None = None
    time: int | None = None
    ids: list[str] | None = None  # in a part of a table, the ids that its rows have in the whole

    @classmethod
    def infer(
        cls,
        source: Source,
        text: Sequence[str] | None,
        label: str | None,
        options: ReadOptions,
        kind: str | None = None,
        negatives: Sequence[str] | None = None,
        has_fields: bool = False,
        reserved: Sequence[int] = (),
    ) -> Self:
        """For a table that defines its own task. With `has_fields`, other columns may describe a row."""
        ranks = bool(kind and kind_named(kind, labelled=True).has_queries)
        table, rows = _load(source, options)
        named = [] if label is None else label_choice.require_label_columns(table, label)
        others = [c for c in columns.describe_columns(table, rows) if c.position not in (*named, *reserved)]
        texts = columns.require_text_columns(table, text) if text else []
        may_rank = ranks or negatives or not (kind or named or len(texts) == 1)
        wrong = pairs.negative_columns(table, others, negatives, ranks) if may_rank else []
        wrong = [position for position in wrong if position not in texts]
        others, ranks = [c for c in others if c.position not in wrong], ranks or bool(wrong)
        texts = texts or pairs.query_and_positive(others)
        is_labelled = bool(named) or any(c.is_named_label or (c.repeats and c.distinct > 1) for c in others)
        has_fields = has_fields and is_labelled and table.has_header and not ranks
        texts = texts or columns.infer_text_columns(table, others, 2 if ranks else None, has_fields)
        if set(named) & set(texts):
            raise SlothError(f"The column {label} cannot be both a text and the label. Name another.")
        others = [column for column in others if column.position not in texts]
        # Beside a pair, a column with one value is a remark, unless it is named as a label.
        if len(texts) == 2:
            grades = pairs.grade_columns(table, others)
            others = grades if ranks else [c for c in others if c.distinct > 1 or c in grades]
        labels = named or label_choice.infer_label_columns(table, rows, others)
        is_unexplained = not (ranks or text or labels or table.has_header)
        if may_rank and is_unexplained and len(texts) == 2 < len(table.columns):
            return cls.infer(table, text, label, options, "ranking", reserved=reserved)  # or a text is lost
        return cls(table, rows, options, texts, labels, negatives=wrong)

    @classmethod
    def for_task(
        cls, source: Source, task: TaskSpec, text: Sequence[str] | None, options: ReadOptions
    ) -> Self:
        """With no label column yet: `find_label` looks for one."""
        table, rows = _load(source, options)
        return cls(table, rows, options, columns.find_text_columns(table, task, text), None, task)

    def by_task(self) -> list[Self]:
        """Itself; or one for each label column, where they are not a column for each class."""
        if label_choice.are_one_label(self.rows, self.label or []):
            return [self]
        return [replace(self, label=[position]) for position in self.label or ()]

    def part(self, split: str, indices: Sequence[int]) -> Self:
        """Return the rows that the split column gives to one split, as a table of their own."""
        rows = [self.rows[index] for index in indices]
        table = self.table
        if len(rows) < len(self.rows):
            table = replace(table, name=f"{table.name} ({split} rows)", rows=lambda: iter(rows))
        ids = self._row_ids()
        return replace(self, table=table, rows=rows, ids=[ids[index] for index in indices])

    def companion(self, source: Source, task: TaskSpec) -> Self:
        """This table's dev or test table. With no header and as many columns, it has the same ones."""
        table, rows = _load(source, self.options)
        if not table.has_header and len(table.columns) == len(self.table.columns):
            return type(self)(table, rows, self.options, self.text, self.label, task, self.negatives)
        label = label_choice.find_label_columns(table, task.label_column) if table.has_header else None
        texts = columns.find_text_columns(table, task)
        named = (columns.find_column(table, self.table.columns[position]) for position in self.negatives)
        return type(self)(
            table, rows, self.options, texts, label, task, [at for at in named if at is not None]
        )

    def find_label(self, task: TaskSpec, label: str | None = None) -> Self:
        """Choose the column named by `label`, else by the task, else the likeliest."""
        table, rows = self.table, self.rows
        if label is not None:
            self.label = label_choice.require_label_columns(table, label)
            label_choice.check_are_one_label(table, rows, self.label)
        elif self.label is None and table.has_header and not table.labels:
            self.label = label_choice.find_label_columns(table, task.label_column)
        elif self.label is None and task.label_column in table.labels:
            self.label = [table.columns.index(task.label_column)]
        if self.label is None:
            others = [c for c in columns.describe_columns(table, rows) if c.position not in self.text]
            if make_task(task).has_queries:
                self.negatives = self.negatives or pairs.negative_columns(table, others, None, True, skip=0)
                others = pairs.grade_columns(table, others)
            self.label = label_choice.infer_label_columns(table, rows, others)
            if self.label is not None:
                log.info(f"{self.name}: reading the label from {self.label_name}.")
        return self

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def label_name(self) -> str:
        return ",".join(self.table.columns[position] for position in self.label or ())

    @property
    def group_name(self) -> str | None:
        """The name of the group column, if there is one."""
        return None if self.group is None else self.table.columns[self.group]

    @property
    def text_names(self) -> list[str]:
        return [self.table.columns[position] for position in self.text]

    @cached_property
    def texts(self) -> list[Texts]:
        sides = ([cell_text(row[position]) for row in self.rows] for position in self.text)
        return list(zip(*sides, strict=True))

    @cached_property
    def label_column(self) -> LabelColumn:
        """With an empty label for each row that is no example."""
        if self.label is None:
            raise label_choice.no_label_error(self.table)
        cells = label_choice.label_cells(self.table, self.rows, self.label)
        column = LabelColumn.read(self.table, self.label_name, cells, self.options.decimal_mark)
        column = with_empty_sets(column, self.options.missing)
        column = without_summaries(column, self.texts, self.text_names)
        return without_markers(column, self.options.missing, self.task)

    def infer_task(self, kind: str | None = None) -> TaskSpec:
        if not self.poses_ranking(kind):
            return infer_task(self.label_column, self.text_names, kind)
        if len(self.text) != 2:
            raise SlothError(
                f"A ranking has a query and a document. Name them with {setting('text', ['A', 'B'])}."
            )
        query, document = self.text_names
        pairs.check_has_queries(self.table, query, document)
        return TaskSpec("file", kind or "ranking", (query, document), self.label_name, activation="identity")

    def poses_ranking(self, kind: str | None) -> bool:
        if kind:
            return kind_named(kind).has_queries
        return bool(self.negatives) or pairs.holds_only_matches(self)

    def unlabelled(self, spec: TaskSpec | None = None) -> Examples:
        """Return every row without its label, and with the fields of `spec` or else of the table's task."""
        spec = spec or self.task
        texts = self.texts
        if spec and spec.fields:
            texts = list(read_inputs(self.table, self.text, spec, self.rows))
        times = None
        if self.time is not None:
            times = read_times(self.table, self.rows, self.time)
        return Examples(self._row_ids(), texts, group_ids=self._group_ids(spec), times=times)

    def _row_ids(self) -> list[str]:
        return self.ids or columns.read_ids(self.table, self.rows, [*self.text, *(self.label or ())])

    def _group_ids(self, spec: TaskSpec | None) -> list[str | None] | None:
        position = self.group
        if position is None and spec and spec.group_column:
            position = columns.find_column(self.table, spec.group_column)
        if position is None:
            return None
        return [read_group_id(row[position]) for row in self.rows]

    def labelled(self, spec: TaskSpec) -> Examples:
        """The rows that have a label."""
        for side, position in enumerate(self.text):
            if not any(texts[side] for texts in self.texts):
                raise columns.empty_text_error(self.table, position)
        if (task := make_task(spec)).has_queries:
            return pairs.graded_rows(self)
        labels = task.read_column(self.label_column)
        kept = [row for row, label in enumerate(labels) if label is not None]
        if not kept:
            raise SlothError(f"The column {self.label_column.name} of {self.name} is empty. Fill it in.")
        if task.has_sets:
            self._check_sets(spec, labels)
        if skipped := len(labels) - len(kept):
            may_be_empty_sets = task.has_sets and self.options.missing is None
            cure = f" If none applies to them, pass {setting('missing', [])}." if may_be_empty_sets else ""
            log.info(
                f"{self.name}: skipped {count_of(skipped, 'row')} with no label, "
                f"starting with row {labels.index(None) + 1:,}.{cure}"
            )
        examples = self.unlabelled(spec).take(kept)
        return replace(examples, labels=[label for label in labels if label is not None])

    def _check_sets(self, task: TaskSpec, labels: list[Label | None]) -> None:
        columns, empty = len(self.label or ()), labels.count(LabelSet())
        if 1 < columns < len(task.classes):
            raise SlothError(
                f"The model has {len(task.classes):,} labels, and {self.name} has a column for only "
                f"{columns:,}. Add the others, with zeros where they do not apply."
            )
        if empty and columns == 1 and self.options.missing is None:
            log.info(
                f"{self.name}: no label applies to {count_of(empty, 'row')}. If an empty list means "
                f"that a row is not labelled yet, pass {setting('missing', ['[]'])}."
            )


def _load(source: Source, options: ReadOptions) -> tuple[Table, list[Row]]:
    table = open_table(source, options)
    if rows := list(table.rows()):
        return table, rows
    raise SlothError(f"{table.name} has a header and no rows. Add some.")
