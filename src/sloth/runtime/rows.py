"""The types of an input row: its texts, and the cells of its other columns."""

from collections.abc import Iterable

Texts = tuple[str, ...]  # any number


class RowWithFeatures(Texts):
    """A row's texts, which carry the cells of its other columns along. It equals the bare texts."""

    cells: dict[str, str]

    @classmethod
    def of(cls, texts: Iterable[str], cells: dict[str, str]) -> Texts:
        """Empty cells are left out."""
        if not any(cells.values()):
            return tuple(texts)
        row = cls(texts)
        row.cells = {name: cell for name, cell in cells.items() if cell}
        return row


def cells_of(row: Texts) -> dict[str, str]:
    return row.cells if isinstance(row, RowWithFeatures) else {}
