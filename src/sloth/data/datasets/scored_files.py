"""Reading a labelled file that a known task is to be scored on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from sloth.console import log
from sloth.data.collection import Collection
from sloth.data.columns.example_table import ExampleTable
from sloth.data.datasets import beir
from sloth.data.datasets.from_tables import read_ranking
from sloth.data.examples import Examples
from sloth.data.labels.classes import match_classes
from sloth.data.labels.kinds import kind_named
from sloth.data.tables import ReadOptions, cell_text, count_of
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.labels import Class, Label, LabelSet
from sloth.runtime.task_spec import TaskSpec


class LabelledRows(NamedTuple):
    """A file's labelled rows, divided into those of a model's classes and those of unknown classes.

    The labels are under the model's own names for its classes.

    Attributes:
        known: The rows whose label the model can give.
        unknown: The rows of classes that it lacks, which it ought to decline. None if there are none.
    """

    known: Examples
    unknown: Examples | None = None


def read_labelled(table: ExampleTable, spec: TaskSpec, rename: Mapping[str, str]) -> LabelledRows:
    """Read a table's labelled rows for scoring a task, allowing for renamed and unknown classes.

    Args:
        table: The table, with its label column chosen.
        spec: The model's task.
        rename: The table's name for some of the model's classes.

    Returns:
        The rows.

    Raises:
        SlothError: If the labels do not suit the task, or `rename` would merge two classes.
    """
    renamed = spec.renamed(rename)
    if len(set(map(cell_text, renamed.classes))) < len(spec.classes):
        raise SlothError(
            "Two of the model's classes would have one name. To merge classes, train with dataset.rename."
        )
    table.task = renamed
    unknown_classes = _unknown_classes(table, renamed)
    rows = table.labelled(replace(renamed, classes=(*renamed.classes, *unknown_classes)))
    model_class: dict[Label, Class] = dict(zip(renamed.classes, spec.classes, strict=True))

    unknown_rows = None
    indices = [row for row, label in enumerate(rows.labels or []) if label not in model_class]
    if unknown_classes and indices:  # a class may have only votes that lost
        unknown_rows = rows.take(indices)
        rows = rows.without(indices)
        _warn_of_unknown_classes(table, renamed, unknown_classes, len(indices))

    labels: list[Label] = []
    for label in rows.labels or []:
        if isinstance(label, LabelSet):
            labels.append(LabelSet(model_class[name] for name in label))
        else:
            labels.append(model_class.get(label, label))  # a score stays as it is
    rows = rows.with_renamed_soft_labels(model_class)
    return LabelledRows(replace(rows, labels=labels), unknown_rows)


def _unknown_classes(table: ExampleTable, spec: TaskSpec) -> list[str]:
    """List the classes in a table that a single-label task does not have."""
    kind = kind_named(spec.kind)
    if not kind.has_classes or kind.has_sets:
        return []
    matched = match_classes(table.label_column, spec.classes, refuses=False)
    if not matched:  # the column is of another task altogether, which reading it will say
        return []
    return [text for text in table.label_column.counts if text not in matched]


def _warn_of_unknown_classes(table: ExampleTable, spec: TaskSpec, classes: list[str], rows: int) -> None:
    hint = suggest(classes[0], map(cell_text, spec.classes))
    if not hint.startswith("Did"):
        hint = f"If it means no label, pass {setting('missing', classes[:1])}."
    log.warning(
        f"{table.name} has {count_of(rows, 'row')} of classes that the model lacks: "
        f"{', '.join(classes):.300}. They are scored apart, as rows to decline. {hint}"
    )


def read_collection(
    source: Any,
    spec: TaskSpec,
    options: ReadOptions,
    *,
    split: str = "test",
    text: Sequence[str] | None = None,
    label: str | None = None,
) -> tuple[TaskSpec, Collection]:
    """Read the queries, documents and judgements that a ranking is scored on.

    Args:
        source: A BEIR folder, or a table of queries and documents.
        spec: The ranking task. If it has no text columns, the table's are inferred.
        options: How to read a file.
        split: Which judgements of a BEIR folder to read.
        text: The query and document columns, in place of the task's own.
        label: The column of grades, if it is not to be inferred.

    Returns:
        The task as the data poses it, with the main metric of `spec`, and the collection.

    Raises:
        SlothError: If the source cannot be read as a ranking.
    """
    if beir.is_beir(source):
        return replace(beir.TASK, metric=spec.metric), beir.BeirFolder(source).collection(split)
    posed, examples = read_ranking(source, spec.text_columns, text, label, options)
    return replace(posed, name=spec.name, metric=spec.metric), Collection.of(examples)
