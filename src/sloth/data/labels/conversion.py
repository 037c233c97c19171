"""From the labels of a file to those of a task."""

from collections.abc import Mapping
from decimal import Decimal

from sloth.data.examples import JOINER, Label, LabelSet, TaskSpec
from sloth.data.labels.classes import class_numbers, meaning
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.lists import label_texts
from sloth.data.labels.numbers import read_scores
from sloth.data.labels.several import parts_of, separate
from sloth.errors import setting, suggest
from sloth.tables import cell_text, count_of


def convert_labels(column: LabelColumn, task: TaskSpec) -> list[Label | None]:
    """For each row its label in the task's terms, or None where it has none."""
    if task.kind == "multilabel":
        return _sets(column, task)
    converted = _classes(column, task) if task.classes else _scores(column, task)
    return list(map(converted.get, column.texts))


def _sets(column: LabelColumn, task: TaskSpec) -> list[Label | None]:
    parts = parts_of(column, task.classes)
    classes = _classes(separate(column, parts), task)
    places: dict[Label, int] = {label: place for place, label in enumerate(task.classes)}
    sets = {
        own: LabelSet(task.classes[place] for place in sorted({places[classes[part]] for part in own}))
        for own in set(parts)
    }
    return [
        sets[own] if text or row in column.without_classes else None
        for row, (text, own) in enumerate(zip(column.texts, parts, strict=True))
    ]


def _scores(column: LabelColumn, task: TaskSpec) -> Mapping[str, Label]:
    scores = read_scores(column, (task.low, task.high))
    outside = sum(rows for text, rows in column.counts.items() if not task.low <= scores[text] <= task.high)
    if task.activation != "identity" and 2 * outside > column.counts.total():
        column.table.doubt(
            f"found {count_of(outside, 'score')} outside the model's scale of {task.low:g} to {task.high:g}"
        )
    return scores


def _classes(column: LabelColumn, task: TaskSpec) -> Mapping[str, Label]:
    names: dict[Label, str] = {label: JOINER.join(sorted(label_texts(label) or ())) for label in task.classes}
    # The model's classes are read as the file's labels are, so that both have one idea of a number.
    own = LabelColumn(column.table, column.name, list(names.values()), column.decimal, _typed(names))
    own_numbers, numbers = class_numbers(own), class_numbers(column)
    classes = {meaning(name, own_numbers.get(name)): label for label, name in names.items()}
    by_name = {name: label for label, name in names.items()}
    converted: dict[str, Label] = {}
    firsts: dict[Label, str] = {}
    for text, _ in column.counts.most_common():
        found = by_name.get(text, classes.get(meaning(text, numbers.get(text))))
        if found is not None:
            converted[text] = found
            if firsts.setdefault(found, text) != text and not (text in numbers and firsts[found] in numbers):
                column.table.doubt(f"took {text!r} and {firsts[found]!r} for one class")
    unused = {label: own_numbers.get(name) for label, name in names.items() if label not in firsts}
    for text in [text for text in column.counts if text not in converted]:
        converted[text] = _respelled(column, text, numbers.get(text), unused, task)
        del unused[converted[text]]
    return converted


def _typed(names: Mapping[Label, str]) -> set[str]:
    return {name for label, name in names.items() if not isinstance(label, str)}


def _respelled(
    column: LabelColumn,
    text: str,
    number: Decimal | None,
    unused: Mapping[Label, Decimal | None],
    task: TaskSpec,
) -> Label:
    """A spreadsheet saves 01 as 1, and may save 0.5 as 0.50. That is safe to undo if only one class fits."""
    fitting = [label for label, own in unused.items() if number is not None and own == number]
    if len(fitting) == 1:
        column.table.doubt(f"took {text} for the class {fitting[0]}")
        return fitting[0]
    if text in column.listed:
        raise column.refuse(text, "is several labels, and the model gives one to each row. Keep one.")
    raise column.refuse(
        text,
        f"is not a class that the model is trained on. {suggest(text, map(cell_text, task.classes))} "
        f"If it means no label, pass {setting('missing', [text])}.",
    )
