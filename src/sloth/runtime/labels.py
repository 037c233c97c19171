"""The types of a label: a class, a score or a set of classes."""

import json

JOINER = "|"  # between the labels of a row that has several

Class = bool | int | float | str


class LabelSet(tuple[Class, ...]):
    """The classes of a multi-label row, in the task's order. A table joins them, and JSON lists them."""

    def __str__(self) -> str:
        """Join the classes into one cell, or write them as JSON if joining could not be undone."""
        names = [json.dumps(label) if isinstance(label, bool) else str(label) for label in self]
        if any(JOINER in name or name.startswith('["') for name in names):
            return json.dumps(names, ensure_ascii=False)
        return JOINER.join(names)

    @staticmethod
    def names_in(cell: str) -> list[str]:
        """Split a cell that `str` wrote back into the names of its classes."""
        if cell.startswith('["'):
            return json.loads(cell)
        return [name for name in cell.split(JOINER) if name]


Label = Class | LabelSet  # a class, a score or a set of classes


def classes_in(label: Label) -> tuple[Class, ...]:
    """Return the classes of a multi-label row, or a single label as a tuple of one."""
    if isinstance(label, tuple):  # DDP hands a LabelSet on as a plain tuple
        return label
    return (label,)


def for_python(label: Label | None) -> Class | list[Class] | None:
    """Return a label as the Python API gives it, with a set of classes as a plain list."""
    if isinstance(label, LabelSet):
        return list(label)
    return label
