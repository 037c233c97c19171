"""The types of a label: a class, a score or a set of classes."""

import json

JOINER = "|"  # between the labels of a row that has several

Class = bool | int | float | str


class LabelSet(tuple[Class, ...]):
    """A row's classes, in the task's order. It is joined in a table, and a list in JSON."""

    def __str__(self) -> str:
        """As JSON where joining could not be undone."""
        names = [json.dumps(each) if isinstance(each, bool) else str(each) for each in self]
        is_plain = not any(JOINER in name or name.startswith('["') for name in names)
        return JOINER.join(names) if is_plain else json.dumps(names, ensure_ascii=False)

    @staticmethod
    def names_in(cell: str) -> list[str]:
        """The inverse of `str`."""
        return json.loads(cell) if cell.startswith('["') else list(filter(None, cell.split(JOINER)))


Label = Class | LabelSet  # a class, a score or a set of classes


def classes_in(label: Label) -> tuple[Class, ...]:
    return label if isinstance(label, tuple) else (label,)  # DDP hands a LabelSet on as a plain tuple


def for_python(label: Label | None) -> Class | list[Class] | None:
    return list(label) if isinstance(label, LabelSet) else label
