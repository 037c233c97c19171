"""Reading a train file in the terms of the models that a run starts from or is taught by."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.label_choice import class_names_of, find_label_columns
from sloth.data.columns.record_pairs import RecordColumns
from sloth.data.columns.reserved import SplitColumns
from sloth.data.columns.roles import find_column
from sloth.data.examples import Examples
from sloth.data.labels.classes import find_classes, meaning, negative_first
from sloth.data.labels.guessing import guess_kind
from sloth.data.labels.kinds import kind_named
from sloth.data.tables import ReadOptions, Table, cell_text
from sloth.data.tables.names import names_label
from sloth.errors import SlothError
from sloth.runtime.labels import Class, Label, LabelSet
from sloth.runtime.rows import Texts, cells_of
from sloth.runtime.task_spec import TaskSpec

UNORDERED_KINDS = ("binary", "multiclass")  # which differ only in the number of classes
LEAST_OVERLAP = 0.5  # of two lists of classes, or of two scales, for them to be of one task


@dataclass(frozen=True)
class EarlierModels:
    """The tasks and renamed classes of a run's starting model and teachers, for reading its files.

    Attributes:
        updatable: The tasks of `init_from` that this run may update. Empty for plain transfer learning.
        readers: Every task that will be asked about this run's rows, and so needs its own columns of them.
        rename: The new name of each renamed class, in the earlier model and in the files alike.
    """

    updatable: Sequence[TaskSpec] = ()
    readers: Sequence[TaskSpec] = ()
    rename: Mapping[str, str] = field(default_factory=dict)

    def text_columns(self, table: Table) -> Sequence[str] | None:
        """Return the text columns of the model being updated, if the table has all its input columns.

        Args:
            table: The train table.

        Returns:
            The model's text columns, or None to infer them. Among further columns, a few rows are too
            little to infer them from.
        """
        for task in self.updatable:
            if task.fields and not _absent_columns(table, task.text_columns + task.fields):
                return task.text_columns
        return None

    def label_columns(self, table: Table) -> str | None:
        """Return the label columns of the model being updated, unless another column is named like a label.

        Args:
            table: The train table.

        Returns:
            Their names with commas between them, or None to infer them.
        """
        label = ",".join(task.label_column for task in self.updatable)
        positions = find_label_columns(table, label)
        if not (label and positions and table.has_header):
            return None
        named = {position for position, name in enumerate(table.columns) if names_label(name)}
        classes = {cell_text(name) for task in self.updatable for name in task.classes}
        # Where each class has a column, the table may have columns for new classes too.
        are_classes = not classes.isdisjoint(class_names_of(table, positions))
        if are_classes or not named <= set(positions):
            return None
        return label

    def split_columns(self, table: Table, named: SplitColumns) -> SplitColumns:
        """Add the group and weight columns of the model being updated, where the user has named none.

        Args:
            table: The train table. Only columns that it has are added.
            named: The columns that the settings name.

        Returns:
            The columns to divide and weigh the table's rows by.
        """
        for task in self.updatable:
            if named.group == "auto" and _has_column(table, task.group_column):
                named = replace(named, group=task.group_column)
            if named.weights is None and _has_column(table, task.weight_column):
                named = replace(named, weights=task.weight_column)
        return named

    def read_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options`, reading votes as the model being updated did unless they say otherwise."""
        for task in self.updatable:
            options = options.with_default_votes(task.votes)
        return options

    def record_columns(self, table: Table, named: RecordColumns | None = None) -> RecordColumns | None:
        """Return the records' columns in the order of the model being updated, whose trees rely on it.

        Args:
            table: The train table.
            named: The columns that the user has named, if any.

        Returns:
            The model's columns, or `named` if it reads no records or the table lacks its two texts.

        Raises:
            SlothError: If the named columns are not the model's.
        """
        for task in self.updatable:
            if not task.reads_records or _absent_columns(table, task.text_columns):
                continue
            records = RecordColumns(*task.record_columns)
            if named and set(named.names) != set(records.names):
                raise SlothError(
                    f"An update reads the same records as the earlier model: {', '.join(records.names)}. "
                    "Leave dataset.left and dataset.right out or, for a new model, set update=false."
                )
            return records
        return named

    def updated_task(self, table: ExampleTable, kind: str | None, is_only_task: bool) -> TaskSpec | None:
        """Find the task of the `init_from` model for which a table holds further training rows.

        Args:
            table: The train table, with one task's label column chosen.
            kind: The kind of task that the user asked for, if any.
            is_only_task: False if the file has other label columns. Their names must then match.

        Returns:
            The earlier task, with its name and its columns, and widened to the table's classes or scores.
            None if the table poses another task.

        Raises:
            SlothError: If the table lacks one of that task's columns, or a new name is misspelt.
        """
        if not self.updatable or table.label is None or table.poses_ranking(kind):
            return None
        candidates = [task for task in self.updatable if task.label_column == table.label_name]
        if is_only_task and not candidates:
            candidates = list(self.updatable)

        for earlier in candidates:
            task = self._continue_task(earlier, table, kind)
            if task is None:
                continue
            absent = _absent_columns(table.table, earlier.fields)
            if absent:
                raise SlothError(
                    f"The earlier model reads {', '.join(absent)}, which {table.name} lacks. Add the "
                    "columns, with empty cells where the values are unknown. To train a model without them, "
                    "and lose what the earlier one knew, set update=false."
                )
            return replace(task, text_columns=tuple(table.text_names), label_column=table.label_name)
        return None

    def with_new_names(self, task: TaskSpec) -> TaskSpec:
        """Apply `dataset.rename` to the classes of a task that was inferred from its file alone.

        Args:
            task: The task, whose classes may have old names, new names or both.

        Returns:
            The task with each class once, under its new name.
        """
        old_names = self._old_names()
        if not any(_key(name) in old_names for name in task.classes):
            return task
        return _with_classes(task, _renamed(task.classes, old_names, task.classes))

    def with_readers_columns(self, task: TaskSpec, table: Table) -> TaskSpec:
        """Extend a task with the table's extra columns that a teacher or the starting model reads.

        Args:
            task: The run's task.
            table: One of its tables. Only columns that it has are added.

        Returns:
            A task to read the table with. The run's own model ignores the added cells.
        """
        for reader in self.readers:
            unwanted = {*task.fields, *task.text_columns, *_absent_columns(table, reader.fields)}
            task = replace(
                task,
                text_fields=task.text_fields + tuple(_without(reader.text_fields, unwanted)),
                table_fields=task.table_fields + tuple(_without(reader.table_fields, unwanted)),
                typed_fields=task.typed_fields
                + tuple(column for column in reader.typed_fields if column.name not in unwanted),
            )
        return task

    def with_old_names(self, task: TaskSpec, table: ExampleTable) -> TaskSpec:
        """Add the old names of renamed classes, which a table's rows may still have.

        Args:
            task: The run's task, whose classes have their new names.
            table: One of its tables.

        Returns:
            A task to read the table's labels with.
        """
        new_classes = self._new_classes(task)
        accepted = [*task.classes, *new_classes]
        if len(table.label or ()) > 1:  # a column for each class, which is then under one name only
            headers = {_key(table.table.columns[position]) for position in table.label or ()}
            replaced = {new for old, new in new_classes.items() if _key(old) in headers}
            unused = {name for name in (*replaced, *new_classes) if _key(name) not in headers}
            accepted = [name for name in accepted if name not in unused]
        return replace(task, classes=tuple(accepted))

    def labelled_rows(self, table: ExampleTable, task: TaskSpec) -> Examples:
        """Read a table's labelled rows, giving those of a renamed class its new name.

        Args:
            table: A train, dev or test table.
            task: The run's task, whose classes have their new names.

        Returns:
            The rows, with the cells that teachers and the earlier model read too.
        """
        rows = table.labelled(self.with_old_names(self.with_readers_columns(task, table.table), table))
        new_classes = self._new_classes(task)
        if not new_classes:
            return rows

        def rename_label(label: Label) -> Label:
            if not isinstance(label, LabelSet):
                return new_classes.get(label, label)
            names = {new_classes.get(name, name) for name in label}
            return LabelSet(name for name in task.classes if name in names)

        rows = rows.with_renamed_soft_labels(new_classes)
        if rows.soft_labels:  # two classes that are merged may together overtake a third
            pairs = zip(rows.soft_labels, rows.texts, strict=True)
            return replace(rows, labels=[label.most_likely(texts) for label, texts in pairs])
        return replace(rows, labels=[rename_label(label) for label in rows.labels or []])

    def _continue_task(self, earlier: TaskSpec, table: ExampleTable, kind: str | None) -> TaskSpec | None:
        label_kind = kind_named(earlier.kind)
        if label_kind.has_queries or label_kind.reads_tokens or earlier.is_pair != (len(table.text) == 2):
            return None
        if kind and kind != earlier.kind and not {kind, earlier.kind} <= set(UNORDERED_KINDS):
            return None

        column = table.label_column
        try:
            if not label_kind.has_classes:
                return _continue_scale(earlier, label_kind.infer_spec(earlier, column), table.table)
            if label_kind.has_sets:
                file_classes = list(label_kind.infer_spec(earlier, column).classes)
            else:
                file_classes = find_classes(column)
                if len(file_classes) > 1 and not kind and kind_named(guess_kind(column)).has_sets:
                    return None
        except SlothError:  # these are no labels of the earlier task's kind
            return None
        return self._continue_classes(earlier, file_classes)

    def _continue_classes(self, earlier: TaskSpec, file_classes: list[Class]) -> TaskSpec | None:
        spellings = [*earlier.classes, *file_classes]
        new_names = {_key(old): new for old, new in self.rename.items()}
        known = _renamed(earlier.classes, new_names, spellings)
        given = _renamed(file_classes, self._old_names(), spellings)
        known_keys = set(map(_key, known))
        given_keys = set(map(_key, given))
        added = [name for name in given if _key(name) not in known_keys]

        # A sheet may have few of the classes, or bring many new ones. Numbers are too common to go by so.
        compared = len(given)
        if all(isinstance(name, str) for name in given):
            compared = min(len(given), len(known))
        if len(given) - len(added) < LEAST_OVERLAP * compared:
            return None

        earlier_keys = set(map(_key, earlier.classes))
        for old, new in self.rename.items():
            if added and _key(old) in earlier_keys and _key(new) not in given_keys | earlier_keys:
                raise SlothError(f"dataset.rename: this data has no class {new}.")
        absent = [name for name in known if _key(name) not in given_keys]
        if added and absent:
            log.info(
                f"The file has no rows of {', '.join(map(str, absent)):.300}, which the model keeps. "
                "If one of them has a new name, set dataset.rename.OLD=NEW."
            )
        return _with_classes(earlier, [*known, *added])

    def _new_classes(self, task: TaskSpec) -> dict[Class, Class]:
        """Map the old name of each renamed class to the task's class that has replaced it."""
        classes = {_key(name): name for name in task.classes}
        return {
            old: classes[_key(new)]
            for old, new in self.rename.items()
            if _key(old) not in classes and _key(new) in classes
        }

    def _old_names(self) -> dict[Hashable, str]:
        """Map each old class name to its new one, except for old names that are also new names."""
        new_keys = set(map(_key, self.rename.values()))
        return {_key(old): new for old, new in self.rename.items() if _key(old) not in new_keys}


NO_EARLIER_MODELS = EarlierModels()


def with_earlier_fields(task: TaskSpec, earlier: TaskSpec) -> TaskSpec:
    """Give a task the extra input columns of the model that it updates, followed by its new ones.

    Args:
        task: The update's task, with its own choice of further columns.
        earlier: The earlier task. Its trees know their columns by position.

    Returns:
        The task with the columns of both, each parsed as the earlier model parses it.
    """
    return replace(
        task,
        text_fields=(*earlier.text_fields, *_without(task.text_fields, earlier.fields)),
        table_fields=(*earlier.table_fields, *_without(task.table_fields, earlier.fields)),
        typed_fields=earlier.typed_fields,
        record_fields=earlier.record_fields or task.record_fields,
    )


def unfilled_fields(task: TaskSpec, rows: Iterable[Texts]) -> list[str]:
    """List the further columns of a task that no row has a value in.

    Args:
        task: The task of a model that is to answer the rows.
        rows: The rows.

    Returns:
        The names of those columns.
    """
    filled = {name for row in rows for name in cells_of(row)}
    return _without(task.fields, filled)


def _continue_scale(earlier: TaskSpec, inferred: TaskSpec, table: Table) -> TaskSpec | None:
    low = min(earlier.low, inferred.low)
    high = max(earlier.high, inferred.high)
    overlap = min(earlier.high, inferred.high) - max(earlier.low, inferred.low)
    has_its_columns = bool(earlier.fields) and not _absent_columns(table, earlier.fields)
    if overlap >= LEAST_OVERLAP * (high - low) or (overlap > 0 and has_its_columns):
        return replace(earlier, low=low, high=high)
    return None


def _with_classes(task: TaskSpec, classes: list[Class]) -> TaskSpec:
    """Replace a task's classes, switching between binary and multiclass if their number calls for it."""
    if len(classes) < 2:
        raise SlothError(f"dataset.rename leaves only the class {classes[0]}, so there is nothing to learn.")
    if task.kind in UNORDERED_KINDS and len(classes) != len(task.classes):
        if len(classes) == 2:
            return replace(task, kind="binary", classes=negative_first(*classes), metric=None)
        return replace(task, kind="multiclass", classes=tuple(classes), metric=None)
    if task.kind == "ordinal":
        with suppress(ValueError):  # ratings that were renamed to words keep their order
            classes = sorted(classes, key=float)
    return replace(task, classes=tuple(classes))


def _renamed(
    classes: Sequence[Class], new_names: Mapping[Hashable, str], spellings: Sequence[Class]
) -> list[Class]:
    """Rename classes and drop repeats. A new name takes its type from `spellings`, as it may be a number."""
    typed = {cell_text(name): name for name in spellings}
    renamed: dict[Hashable, Class] = {}
    for name in classes:
        if _key(name) in new_names:
            new_name = new_names[_key(name)]
            name = typed.get(new_name, new_name)
        renamed.setdefault(_key(name), name)
    return list(renamed.values())


def _key(name: Class) -> Hashable:
    return meaning(cell_text(name))


def _has_column(table: Table, name: str | None) -> bool:
    return name is not None and find_column(table, name) is not None


def _absent_columns(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if find_column(table, name) is None]


def _without(names: Iterable[str], unwanted: Iterable[str]) -> list[str]:
    excluded = set(unwanted)
    return [name for name in names if name not in excluded]
