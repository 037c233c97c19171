"""A table held in memory, with its text and label columns chosen."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from sloth.console import log
from sloth.data.columns import disputes, label_choice, ranking_tables, roles, tag_rows, vote_columns
from sloth.data.columns.group_column import read_group_id
from sloth.data.columns.inputs import check_row_keys, read_inputs
from sloth.data.columns.reviews import check_no_rejected_work, find_review_column, names_annotator
from sloth.data.columns.time_column import read_times
from sloth.data.examples import Examples
from sloth.data.labels.classes import count_classes
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.kinds import infer_task, kind_named, make_label_kind
from sloth.data.labels.missing import with_empty_sets, without_markers
from sloth.data.labels.summaries import without_summaries
from sloth.data.labels.tallies import Tallies
from sloth.data.labels.votes import read_tallies, takes_votes
from sloth.data.soft_label import SoftLabel
from sloth.data.tables import Cell, ReadOptions, Row, Source, Table, cell_text, count_of, open_table
from sloth.data.tables.class_names import decode_classes
from sloth.data.tables.nested import with_list_fields
from sloth.errors import SlothError, setting
from sloth.runtime.labels import Label, LabelSet
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec


@dataclass
class ExampleTable:
    """A table whose columns have been given their roles, from which a task's examples are read.

    Use `infer` for a training table, which defines its own task, and `for_task` for any other.

    Attributes:
        table: The open table.
        rows: All of its rows.
        options: The options that it was read with.
        text: The position of the text column, or of the two in a pair.
        label: The position of the label column, or of a column for each class or task. None without labels.
        task: The task that the table is read for. None if the table defines its own.
        negatives: The positions of the columns of documents that do not answer their row's query.
        partner: The position of a text that is read as a field, though it might have made a pair.
        reserved: The positions of the group, time, split and weight columns, which are no inputs.
        group: The position of the column whose rows stay on one side of every split.
        time: The position of the column of dates.
        ids: In a part of a table, the ids that its rows have in the whole.
        kind: The kind of task that the user has named for a training table, if any.
        weights: Each row's weight in training, if the table has a column of them.
        weight_name: The name of that column.
    """

    table: Table
    rows: list[Row]
    options: ReadOptions
    text: list[int]
    label: list[int] | None
    task: TaskSpec | None = None
    negatives: Sequence[int] = ()
    partner: int | None = None
    reserved: Sequence[int] = ()
    group: int | None = None
    time: int | None = None
    ids: list[str] | None = None
    kind: str | None = None
    weights: list[float] | None = None
    weight_name: str | None = None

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
        """Read a training table, and infer which columns are texts and labels unless the user says.

        Args:
            source: A path, an open table, or rows in memory.
            text: The names of the text columns, or None to infer them.
            label: The name of the label column, or of several with commas between them, or None to infer it.
            options: How to read the file.
            kind: The kind of task, if the user has named it.
            negatives: The names of a ranking's columns of negatives, or None to infer them.
            has_fields: Whether further texts may be left over, to be read as fields.
            reserved: The positions of columns that must not be chosen as a text or the label.

        Returns:
            The table. Its `label` is None if it has no label column.

        Raises:
            SlothError: If the table is empty, a named column is missing, or a role is unclear.
        """
        is_ranking = bool(kind and kind_named(kind, labelled=True).has_queries)
        table, rows = _load(source, options, label)
        labels = []
        if label is not None:
            labels = label_choice.require_label_columns(table, label)
        texts = []
        if text:
            texts = roles.require_text_columns(table, text)
        unassigned = _without(roles.describe_columns(table, rows), [*labels, *reserved])
        if not (labels or negatives) and _may_have_votes(table, options, kind):
            labels = vote_columns.infer_vote_columns(table, rows, _without(unassigned, texts))
            unassigned = _without(unassigned, labels)

        may_be_ranking = is_ranking or bool(negatives) or not (kind or labels or len(texts) == 1)
        negative_positions = []
        if may_be_ranking:
            matches = ranking_tables.negative_columns(table, unassigned, negatives, is_ranking)
            negative_positions = [position for position in matches if position not in texts]
            unassigned = _without(unassigned, negative_positions)
            is_ranking = is_ranking or bool(negative_positions)

        texts = texts or ranking_tables.query_and_positive(unassigned)
        if not texts and is_ranking:
            texts = roles.infer_text_columns(table, unassigned, count=2)
        elif not texts:
            is_labelled = bool(labels) or any(_may_be_label(column) for column in unassigned)
            has_fields = has_fields and is_labelled and table.has_header
            review = find_review_column(table, rows)  # its name, such as review_status, suggests a text
            candidates = [column for column in unassigned if column.position != review]
            texts = roles.infer_text_columns(table, candidates, has_fields=has_fields)
        if set(labels) & set(texts):
            raise SlothError(f"The column {label} cannot be both a text and the label. Name another.")
        unassigned = _without(unassigned, texts)

        if len(texts) == 2:
            grades = ranking_tables.grade_columns(table, unassigned)
            if is_ranking:
                unassigned = grades
            else:
                # Beside a pair, a column with one value is a remark, unless it is named as a label.
                unassigned = [column for column in unassigned if column.distinct > 1 or column in grades]
        label_positions = labels or label_choice.infer_label_columns(table, rows, unassigned)

        # With no header and no label, the texts after a pair are negatives, and would otherwise be lost.
        is_unexplained = not (is_ranking or text or label_positions or table.has_header)
        if may_be_ranking and is_unexplained and len(texts) == 2 and len(table.columns) > 2:
            return cls.infer(table, text, label, options, "ranking", reserved=reserved)
        return cls(table, rows, options, texts, label_positions, negatives=negative_positions, kind=kind)

    @classmethod
    def for_task(
        cls, source: Source, task: TaskSpec, text: Sequence[str] | None, options: ReadOptions
    ) -> Self:
        """Read a table for a task that is already known.

        Args:
            source: A path, an open table, or rows in memory.
            task: The task.
            text: The names of the text columns, if they are not the task's own.
            options: How to read the file.

        Returns:
            The table, with no label column yet. `find_label` looks for one.

        Raises:
            SlothError: If the table is empty, its text columns cannot be found, or a row lacks a key.
        """
        table, rows = _load(source, options, task.label_column)
        text_positions = roles.find_text_columns(table, task, text)
        check_row_keys(table, text_positions, task)
        return cls(table, rows, options.with_default_votes(task.votes), text_positions, None, task)

    def by_task(self) -> list[Self]:
        """Split the table into one for each label column, unless those are one task's flags or votes."""
        if self._has_vote_columns() or label_choice.are_one_label(self.table, self.rows, self.label or []):
            return [self]
        if self.options.votes == "auto" and vote_columns.may_count_votes(self.rows, self.label or []):
            log.info(
                f"{self.name}: each of {self.label_name} is a task of its own. If they hold the votes for "
                f"one label, pass {setting('votes', 'soft')}."
            )
        return [replace(self, label=[position]) for position in self.label or ()]

    def part(self, split: str, indices: Sequence[int]) -> Self:
        """Take the rows that the split column gives to one split, as a table of their own.

        Args:
            split: The name of the split, for messages.
            indices: The indices of its rows.

        Returns:
            A table of those rows, which keep their ids.
        """
        rows = [self.rows[index] for index in indices]
        table = self.table
        if len(rows) < len(self.rows):
            table = replace(table, name=f"{table.name} ({split} rows)", rows=lambda: iter(rows))
        ids = self._row_ids()
        return replace(self, table=table, rows=rows, ids=[ids[index] for index in indices])

    def companion(self, source: Source, task: TaskSpec) -> Self:
        """Read the dev or test table that goes with this training table.

        Args:
            source: A path, an open table, or rows in memory.
            task: The task that this table defines.

        Returns:
            The other table. Its columns are found by name, or by position if it has no header and as many
            columns as this one.
        """
        table, rows = _load(source, self.options, task.label_column)
        if not table.has_header and len(table.columns) == len(self.table.columns):
            return type(self)(table, rows, self.options, self.text, self.label, task, self.negatives)
        label = None
        if table.has_header:
            label = label_choice.find_label_columns(table, task.label_column)
        texts = roles.find_text_columns(table, task)
        matches = [roles.find_column(table, self.table.columns[position]) for position in self.negatives]
        negatives = [position for position in matches if position is not None]
        return type(self)(table, rows, self.options, texts, label, task, negatives)

    def find_label(self, task: TaskSpec, label: str | None = None) -> Self:
        """Choose the label column of a table that was read for a known task.

        Args:
            task: The task, whose own label column is tried first. Failing that, the column is inferred.
            label: The column that the user has named, which overrides the task's.

        Returns:
            This table, changed in place.

        Raises:
            SlothError: If the named column is missing, or several columns could be the label.
        """
        table = self.table
        if label is not None:
            table = with_list_fields(table, str(label))
            if table is not self.table:
                self.table = table
                self.rows = list(table.rows())
            self.label = label_choice.require_label_columns(table, label)
            if not self._has_vote_columns():
                label_choice.check_are_one_label(table, self.rows, self.label)
        elif self.label is None and table.has_header and not table.labels:
            self.label = label_choice.find_label_columns(table, task.label_column)
        elif self.label is None and task.label_column in table.labels:
            self.label = [table.columns.index(task.label_column)]
        if self.label is not None:
            return self

        unassigned = _without(roles.describe_columns(table, self.rows), self.text)
        if task.classes and _may_have_votes(table, self.options, task.kind):
            self.label = vote_columns.infer_vote_columns(table, self.rows, unassigned) or None
        if make_label_kind(task).has_queries:
            if not self.negatives:
                self.negatives = ranking_tables.negative_columns(table, unassigned, None, ranks=True, skip=0)
            unassigned = ranking_tables.grade_columns(table, unassigned)
        self.label = self.label or label_choice.infer_label_columns(table, self.rows, unassigned)
        if self.label is not None:
            log.info(f"{self.name}: reading the label from {self.label_name}.")
        return self

    @property
    def name(self) -> str:
        """The table's name, for messages."""
        return self.table.name

    @property
    def label_name(self) -> str:
        """The name of the label column, or of several with commas between them. Empty without one."""
        return ",".join(self.table.columns[position] for position in self.label or ())

    @property
    def group_name(self) -> str | None:
        """The name of the group column, if there is one."""
        if self.group is None:
            return None
        return self.table.columns[self.group]

    @property
    def declares_votes(self) -> bool:
        """Whether the user, or a column that names the annotator, says that repeated rows are votes."""
        if not _may_have_votes(self.table, self.options, self._known_kind):
            return False
        other_names = [name for name in self.table.columns if name not in (self.label_name, *self.text_names)]
        return self.options.votes != "auto" or any(map(names_annotator, other_names))

    @property
    def text_names(self) -> list[str]:
        """The names of the text columns."""
        return [self.table.columns[position] for position in self.text]

    @cached_property
    def texts(self) -> list[Texts]:
        """The text or the pair of texts of each row."""
        text_columns = [[cell_text(row[position]) for row in self.rows] for position in self.text]
        return list(zip(*text_columns, strict=True))

    @cached_property
    def label_column(self) -> LabelColumn:
        """The labels as text. A row that is no example, such as a footer, has an empty one.

        Where rows have votes or probabilities, it has an entry for each class of each row.
        """
        cells = self._label_cells
        if isinstance(cells, Tallies):
            if self.task:
                cells.check_can_name(self.task.classes, f"{self.label_name} of {self.name}")
            column = cells.as_column(self.table, self.label_name, self.options.decimal_mark)
        else:
            column = LabelColumn.read(self.table, self.label_name, cells, self.options.decimal_mark)
            column = with_empty_sets(column, self.options.missing)
            column = without_summaries(column, self.texts, self.text_names)
        return without_markers(column, self.options.missing, self.task)

    @cached_property
    def _label_cells(self) -> Sequence[Cell] | Tallies:
        """Each row's label as the file has it, or its votes or probabilities."""
        if self.label is None:
            raise label_choice.no_label_error(self.table)
        check_no_rejected_work(self.table, self.rows, self.label, self.options)
        if self._has_vote_columns():
            return vote_columns.read_vote_columns(
                self.table, self.rows, self.label, self.options.decimal_mark
            )
        cells: Sequence[Cell] = label_choice.label_cells(self.table, self.rows, self.label)
        if len(self.label) > 1 or self.table.is_literal:
            return cells

        cells = self._with_class_names(cells, self._known_kind)
        if self.options.votes == "none":
            return cells
        are_votes = self.options.votes != "auto"
        return read_tallies(self.table, self.label_name, cells, self._known_kind, are_votes) or cells

    @property
    def _known_kind(self) -> str | None:
        if self.task:
            return self.task.kind
        return self.kind

    def _has_vote_columns(self) -> bool:
        """Whether the label is several columns that hold votes or probabilities."""
        positions = self.label or []
        if len(positions) < 2 or not _may_have_votes(self.table, self.options, self._known_kind):
            return False
        if self.options.votes != "auto":
            return True
        were_one_task = self.task is not None and self.task.label_column == self.label_name
        if were_one_task and not label_choice.are_one_label(self.table, self.rows, positions):
            return True
        if self._known_kind == "regression":  # a task for each column
            return False
        return vote_columns.are_vote_columns(self.table, self.rows, positions)

    def infer_task(self, kind: str | None = None) -> TaskSpec:
        """Infer the task that the table's labels pose.

        Args:
            kind: The kind of task, or None to infer that too.

        Returns:
            The task, with no fields yet.

        Raises:
            SlothError: If the labels or the columns do not fit the kind.
        """
        if not self.poses_ranking(kind):
            if kind is None and isinstance(self._label_cells, Tallies):  # numbers are then classes too
                kind = "binary" if count_classes(self.label_column, most=3) == 2 else "multiclass"
            task = infer_task(self.label_column, self.text_names, kind)
            if kind is None and task.kind == "multiclass" and tag_rows.names_tags(self.label_name):
                tag_rows.warn_of_unmerged_tags(self.table, self.texts, self.label_column.texts)
            return task
        if len(self.text) != 2:
            raise SlothError(
                f"A ranking has a query and a document. Name them with {setting('text', ['A', 'B'])}."
            )
        query, document = self.text_names
        ranking_tables.check_has_queries(self.table, query, document)
        return TaskSpec("file", kind or "ranking", (query, document), self.label_name, activation="identity")

    def poses_ranking(self, kind: str | None) -> bool:
        """Whether the task is a ranking: `kind` says so, or the table has negatives or only matches."""
        if kind:
            return kind_named(kind).has_queries
        if self.negatives:
            return True
        return len(self.text) == 2 and self._as_ranking().holds_only_matches()

    def read_labels(self, spec: TaskSpec) -> list[Label | None]:
        """Read each row's label as a class, set or score of the task `spec`, or None where it has none."""
        return self._read_labels(spec)[0]

    def _read_labels(self, spec: TaskSpec) -> tuple[list[Label | None], list[SoftLabel | None]]:
        """Read each row's label, and its soft label. The second list is empty if the rows have none."""
        labels = make_label_kind(spec).read_column(self.label_column)
        if not isinstance(self._label_cells, Tallies):
            return labels, []
        soft_labels = self._label_cells.soft_labels(labels)
        if not spec.classes:
            return [None if label is None else label.mean_score() for label in soft_labels], []
        rows = zip(soft_labels, self.texts, strict=True)
        return [None if label is None else label.most_likely(texts) for label, texts in rows], soft_labels

    def unlabelled(self, spec: TaskSpec | None = None) -> Examples:
        """Read every row as an example without a label.

        Args:
            spec: The task whose fields to read too. The default is the table's own task.

        Returns:
            An example for each row.
        """
        spec = spec or self.task
        texts = self.texts
        if spec and spec.fields:
            texts = list(read_inputs(self.table, self.text, spec, self.rows))
        times = None
        if self.time is not None:
            times = read_times(self.table, self.rows, self.time)
        return Examples(
            self._row_ids(), texts, group_ids=self._group_ids(spec), times=times, weights=self.weights
        )

    def labelled(self, spec: TaskSpec) -> Examples:
        """Read the rows that have a label as examples, and log how many have none.

        Args:
            spec: The task.

        Returns:
            The examples. A ranking has one for each query and document.

        Raises:
            SlothError: If a text column or the label column is empty, or a label does not fit the task.
        """
        for side, position in enumerate(self.text):
            if not any(texts[side] for texts in self.texts):
                raise roles.empty_text_error(self.table, position)
        if make_label_kind(spec).has_queries:
            return self._as_ranking().graded_examples(self.unlabelled())

        labels, soft_labels = self._read_labels(spec)
        labelled_rows = [row for row, label in enumerate(labels) if label is not None]
        if not labelled_rows:
            raise SlothError(f"The column {self.label_column.name} of {self.name} is empty. Fill it in.")
        is_multilabel = make_label_kind(spec).has_sets
        if is_multilabel:
            self._check_label_sets(spec, labels)
        if len(labelled_rows) < len(labels):
            hint = ""
            if is_multilabel and self.options.missing is None:
                hint = f" If none applies to them, pass {setting('missing', [])}."
            log.info(
                f"{self.name}: skipped {count_of(len(labels) - len(labelled_rows), 'row')} with no label, "
                f"starting with row {labels.index(None) + 1:,}.{hint}"
            )
        examples = self.unlabelled(spec).take(labelled_rows)
        examples = replace(examples, labels=[label for label in labels if label is not None])
        if is_multilabel and len(self.label or ()) == 1 and not self.table.is_literal:
            if self.label_column.lists:
                return examples
            return tag_rows.merge_tag_rows(self.table, examples, spec)
        if soft_labels:
            examples = replace(examples, soft_labels=[label for label in soft_labels if label])
        elif spec.classes and _may_have_votes(self.table, self.options, spec.kind):
            examples = disputes.merge_annotators_rows(
                self.table, examples, self.label_name, are_votes=self.declares_votes
            )

        if examples.soft_labels:
            disputes.report_disputes(self.table, examples.soft_labels)
            if self.options.votes == "majority":
                return disputes.with_majority_labels(examples)
        return examples

    def _with_class_names(self, cells: Sequence[Cell], kind: str | None) -> Sequence[Cell]:
        """Replace class numbers by the names in the file's metadata, unless the task is about the numbers."""
        class_names: Sequence[Cell] = self.table.class_names.get(self.label_name, ())
        if not class_names:
            return cells
        if self.task is None:
            needs_numbers = kind is not None and (kind == "ordinal" or not kind_named(kind).has_classes)
        else:
            classes = {cell_text(label) for label in self.task.classes}
            needs_numbers = all(map(str.isdecimal, classes)) and not classes <= set(class_names)
            needs_numbers = needs_numbers or not classes
        if needs_numbers:
            class_names = range(len(class_names))
        return [decode_classes(cell, class_names) for cell in cells]

    def _row_ids(self) -> list[str]:
        return self.ids or roles.read_ids(self.table, self.rows, [*self.text, *(self.label or ())])

    def _group_ids(self, spec: TaskSpec | None) -> list[str | None] | None:
        position = self.group
        if position is None and spec and spec.group_column:
            position = roles.find_column(self.table, spec.group_column)
        if position is None:
            return None
        return [read_group_id(row[position]) for row in self.rows]

    def _as_ranking(self) -> ranking_tables.RankingTable:
        label_column = None
        if self.label is not None:
            label_column = self.label_column
        return ranking_tables.RankingTable(self.table, self.rows, self.text, self.negatives, label_column)

    def _check_label_sets(self, task: TaskSpec, labels: list[Label | None]) -> None:
        """Refuse a multi-label table with 0/1 columns for only some classes, and log rows with no class."""
        column_count = len(self.label or ())
        if 1 < column_count < len(task.classes):
            raise SlothError(
                f"The model has {len(task.classes):,} labels, and {self.name} has a column for only "
                f"{column_count:,}. Add the others, with zeros where they do not apply."
            )
        empty_count = labels.count(LabelSet())
        if empty_count and column_count == 1 and self.options.missing is None:
            log.info(
                f"{self.name}: no label applies to {count_of(empty_count, 'row')}. If an empty list means "
                f"that a row is not labelled yet, pass {setting('missing', ['[]'])}."
            )


def _load(source: Source, options: ReadOptions, label: str | None) -> tuple[Table, list[Row]]:
    """Open a table and read its rows, with a column for `label` if that is a path through lists."""
    table = with_list_fields(open_table(source, options), str(label or ""))
    rows = list(table.rows())
    if not rows:
        raise SlothError(f"{table.name} has a header and no rows. Add some.")
    return table, rows


def _may_have_votes(table: Table, options: ReadOptions, kind: str | None) -> bool:
    return not table.is_literal and options.votes != "none" and takes_votes(kind)


def _without(columns: list[roles.Column], positions: Sequence[int]) -> list[roles.Column]:
    return [column for column in columns if column.position not in positions]


def _may_be_label(column: roles.Column) -> bool:
    return column.is_named_label or (column.repeats and column.distinct > 1)
