"""The types of an input row: its texts, and the cells of its other columns."""

from collections.abc import Iterable, Mapping

Texts = tuple[str, ...]  # any number
Value = str | float  # a cell as the schema has parsed it: a text, a category or a number


class RowWithFeatures(Texts):
    """A tuple of a row's texts that also carries the values of its other columns.

    It compares equal to the plain tuple of texts.
    """

    cells: dict[str, Value]

    @classmethod
    def of(cls, texts: Iterable[str], cells: Mapping[str, Value]) -> Texts:
        """Attach the values of a row's other columns to its texts.

        Args:
            texts: The row's text, or its pair of texts.
            cells: The parsed values by column. Empty ones are left out.

        Returns:
            The row, which is a plain tuple if it has no values.
        """
        filled = {name: cell for name, cell in cells.items() if cell != ""}
        if not filled:
            return tuple(texts)
        row = cls(texts)
        row.cells = filled
        return row


def cells_of(row: Texts) -> dict[str, Value]:
    """Give the values of a row's other columns.

    Args:
        row: A model's input.

    Returns:
        The value of each filled cell, by column. A bare text has none.
    """
    if isinstance(row, RowWithFeatures):
        return row.cells
    return {}


def value_text(value: Value) -> str:
    """Spell a parsed cell. A number gives the same text whether it came as `409`, `409.00` or `$409`."""
    if isinstance(value, float):
        return f"{value:.15g}"
    return value
