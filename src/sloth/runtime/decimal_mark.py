"""Deciding whether a number such as `8.000` has three decimals or a thousands separator."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from .cells import Cell
from .numbers import number_readings, separator_of

WITHOUT_CURRENCY = re.compile(r"[-+−]?[\d.,]+\s?%?")


@dataclass(frozen=True)
class TrainedNumbers:
    """What a column's numbers looked like in training. The defaults are for a model that kept no record.

    Attributes:
        three_decimals_mark: The decimal mark of those with three or more decimals, or None if it had none.
        has_thousands: Whether any reached 1,000.
    """

    three_decimals_mark: str | None = "."
    has_thousands: bool = True


@dataclass
class _WrittenNumbers:
    """What the cells of one column show: a number for each decimal mark, and whether any has no mark."""

    example_by_mark: dict[str, str] = field(default_factory=dict)
    has_whole_numbers: bool = False


class DecimalMark:
    """The decimal mark of one batch of rows: a file, a request, or the rows of one call.

    Args:
        declared: The mark that the user named, if any. Every written number must then follow it.
        number_cells: A function that iterates over the batch, and gives each row's cells of the number
            columns by name. It is called at most once, when a number is ambiguous.
        has_semicolons: Whether the rows are separated by semicolons, as they are where a point marks
            thousands.
        note: Called with a sentence about the first number that another cell had to settle.
    """

    def __init__(
        self,
        declared: str | None = None,
        number_cells: Callable[[], Iterable[Mapping[str, Cell]]] = tuple,
        has_semicolons: bool = False,
        note: Callable[[str], None] | None = None,
    ) -> None:
        self.declared = declared
        self._number_cells = number_cells
        self._has_semicolons = has_semicolons
        self._note = note

    def settle(self, text: str, column: str, trained: TrainedNumbers) -> str | None:
        """Choose the decimal mark of an ambiguous number, where the user has named none.

        The other cells of its column decide first, then those of the other number columns, and then the
        column's training data.

        Args:
            text: A number with one separator and three digits after it, such as `11.025` or `11,025`.
            column: The name of its column.
            trained: What that column looked like in training.

        Returns:
            The decimal mark, or None if the evidence is missing or conflicts, so that the user must be asked.
        """
        separator = separator_of(text)
        written = self._written_numbers.get(column, _WrittenNumbers())
        example_by_mark = written.example_by_mark or self._examples_of_all_columns
        if len(example_by_mark) > 1:
            return None

        is_like_training = separator == trained.three_decimals_mark
        if example_by_mark:
            ((mark, example),) = example_by_mark.items()
            # Another column may come from another program, and cannot give this one its first three decimals.
            if mark == separator and not written.example_by_mark and trained.three_decimals_mark is None:
                return None
            if not (mark == separator and is_like_training):
                self._note_reading(text, mark, example)
            return mark

        # Measurements that are padded to three decimals have them in every row, and have no currency.
        looks_like_an_amount = (
            written.has_whole_numbers or self._has_semicolons or not WITHOUT_CURRENCY.fullmatch(text)
        )
        if is_like_training and not (looks_like_an_amount and trained.has_thousands):
            return separator
        return None

    def _note_reading(self, text: str, mark: str, example: str) -> None:
        if self._note is not None:
            value = number_readings(text)[mark]
            self._note(f"read {text} as {value:.15g}, since {example} shows the decimal mark")
            self._note = None

    @cached_property
    def _written_numbers(self) -> dict[str, _WrittenNumbers]:
        columns: dict[str, _WrittenNumbers] = {}
        for cells in self._number_cells():
            for name, cell in cells.items():
                if not isinstance(cell, str):  # a typed number was never written with a mark
                    continue
                text = cell.strip()
                written = columns.setdefault(name, _WrittenNumbers())
                readings = number_readings(text)
                if len(readings) == 1:
                    written.example_by_mark.setdefault(next(iter(readings)), text)
                elif readings and separator_of(text) is None and any(readings.values()):
                    written.has_whole_numbers = True
        return columns

    @cached_property
    def _examples_of_all_columns(self) -> dict[str, str]:
        examples: dict[str, str] = {}
        for written in self._written_numbers.values():
            examples = written.example_by_mark | examples
        return examples
