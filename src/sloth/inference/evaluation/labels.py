"""A labelled file in a model's terms, though it has renamed some classes or has others besides."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from sloth.console import log
from sloth.data.columns.example_table import ExampleTable
from sloth.data.examples import Examples
from sloth.data.labels.classes import match_classes
from sloth.data.tables import cell_text, count_of
from sloth.errors import SlothError, setting, suggest
from sloth.models.tasks import make_task
from sloth.models.tasks.classification import Classification
from sloth.runtime.labels import Class, Label, LabelSet
from sloth.runtime.task_spec import TaskSpec


class Relabelled(NamedTuple):
    known: Examples
    unknown: Examples | None  # the rows of other classes, whose right answer is none


def read_labelled(table: ExampleTable, spec: TaskSpec, rename: Mapping[str, str]) -> Relabelled:
    """`rename` gives the file's name for some of the model's classes."""
    theirs = spec.renamed(rename)
    if len(set(map(cell_text, theirs.classes))) < len(spec.classes):
        raise SlothError(
            "Two of the model's classes would have one name. To merge classes, train with dataset.rename."
        )
    table.task, others = theirs, []
    if isinstance(make_task(spec), Classification):
        matched = match_classes(table.label_column, theirs.classes, refuses=False)
        others = [text for text in table.label_column.counts if text not in matched] if matched else []
    rows = table.labelled(replace(theirs, classes=(*theirs.classes, *others)))
    ours: dict[Label, Class] = dict(zip(theirs.classes, spec.classes, strict=True))

    def own(label: Label) -> Label:
        return (
            LabelSet(map(ours.__getitem__, label)) if isinstance(label, LabelSet) else ours.get(label, label)
        )

    strangers = [row for row, label in enumerate(rows.labels or []) if others and label not in ours]
    known = rows.without(strangers)
    if others:
        if not (hint := suggest(others[0], map(cell_text, theirs.classes))).startswith("Did"):
            hint = f"If it means no label, pass {setting('missing', others[:1])}."
        log.warning(
            f"{table.name} has {count_of(len(strangers), 'row')} of classes that the model lacks: "
            f"{', '.join(others):.300}. They are scored apart, as rows to decline. {hint}"
        )
    return Relabelled(
        replace(known, labels=list(map(own, known.labels or []))), rows.take(strangers) if others else None
    )
