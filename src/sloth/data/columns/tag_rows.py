"""Reading a table that has a row for each of a text's labels, as a database exports its tags."""

from collections.abc import Sequence
from dataclasses import replace

from sloth.data.examples import Examples
from sloth.data.tables import Table, count_of
from sloth.data.tables.names import words
from sloth.errors import setting
from sloth.runtime.labels import Label, LabelSet, classes_in
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec

TAG_WORDS = {"tag", "tags"}


def names_tags(column_name: str) -> bool:
    """Return whether a column's name says that it holds tags."""
    return not TAG_WORDS.isdisjoint(words(column_name))


def merge_tag_rows(table: Table, examples: Examples, task: TaskSpec) -> Examples:
    """Merge the rows of each text into one, if each row has just one of its text's labels.

    Args:
        table: The table that the examples come from, which gets a note of the merge.
        examples: Rows with a set of labels each.
        task: Their multi-label task.

    Returns:
        The first row of each text with all of its labels, or else the examples as they are.
    """
    row_classes = [list(classes_in(label)) for label in examples.labels or ()]
    if any(len(classes) > 1 for classes in row_classes):
        return examples
    first_rows: dict[Texts, int] = {}
    classes_of_text: dict[Texts, set[Label]] = {}
    for row, (texts, classes) in enumerate(zip(examples.texts, row_classes, strict=True)):
        first_rows.setdefault(texts, row)
        classes_of_text.setdefault(texts, set()).update(classes)
    if all(len(classes) < 2 for classes in classes_of_text.values()):
        return examples

    table.note(f"merged {len(examples):,} rows of one label each into {count_of(len(first_rows), 'text')}")
    labels: list[Label] = []
    for merged in classes_of_text.values():
        labels.append(LabelSet(name for name in task.classes if name in merged))
    return replace(examples.take(list(first_rows.values())), labels=labels)


def warn_of_unmerged_tags(table: Table, texts: Sequence[Texts], tags: Sequence[str]) -> None:
    """Warn if a column of tags, which is being read as one class for each row, gives a text several.

    Args:
        table: The table, which gets the warning.
        texts: The text or the pair of each row.
        tags: The tag of each row, which may be empty.
    """
    tagged = {(row_texts, tag) for row_texts, tag in zip(texts, tags, strict=True) if tag}
    if len({row_texts for row_texts, _ in tagged}) < len(tagged):
        hint = setting("kind", "multilabel")
        table.doubt(f"some texts have a row for each of several tags; to merge them, pass {hint}")
