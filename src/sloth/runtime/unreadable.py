"""Finding the rows that a model can only guess, and the texts that merely fill an empty cell."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from .legibility import UNREADABLE, Lexicon, lost_shares
from .rows import RowWithFeatures, Texts, cells_of
from .task_spec import TaskSpec
from .tokenizer import Tokenizer


class RowChecker(NamedTuple):
    """Checks whether a model can read the rows of one task.

    A text that is nonsense to the model normally makes its row unreadable. But beside filled category or
    number columns, a text such as `-` or `INV-20931` is a placeholder, and the other columns decide. Only
    words in a script that the model does not know still make such a row unreadable.

    Attributes:
        task: The task, which says what columns a row has.
        tokenizer: The model's tokenizer.
        lexicon: The unusual words of the training texts. Without it, only unknown scripts are found.
    """

    task: TaskSpec
    tokenizer: Tokenizer
    lexicon: Lexicon | None

    def are_unreadable(self, rows: Sequence[Texts]) -> np.ndarray:
        """Return, for each row, whether the model cannot read a text that the answer depends on."""
        is_nonsense = self._are_nonsense(rows)
        if self.task.table_fields:
            is_nonsense &= ~self._are_placeholders(rows, is_nonsense)
        return np.asarray(is_nonsense.any(axis=1))

    def without_placeholders(self, rows: Sequence[Texts]) -> Sequence[Texts]:
        """Return the rows with each placeholder text, such as `-` or `INV-20931`, emptied."""
        if not (self.task.table_fields and self.lexicon):
            return rows
        is_placeholder = self._are_placeholders(rows, self._are_nonsense(rows))
        cleaned = list(rows)
        for index, side in np.argwhere(is_placeholder).tolist():
            texts = list(cleaned[index])
            texts[side] = ""
            own_fields = self.task.fields_of_text(side)
            cells = {name: cell for name, cell in cells_of(cleaned[index]).items() if name not in own_fields}
            cleaned[index] = RowWithFeatures.of(texts, cells)
        return cleaned

    def _are_nonsense(self, rows: Sequence[Texts]) -> np.ndarray:
        """Flag each text that is mostly words the model does not know, as [rows, texts in a row]."""
        if self.task.text_fields:
            rows = [self.task.full_texts(row) for row in rows]
        texts = list(chain.from_iterable(rows))
        if self.lexicon:
            is_nonsense = self.lexicon.are_nonsense(texts, self.tokenizer)
        else:
            is_nonsense = lost_shares(texts, self.tokenizer) > UNREADABLE
        return is_nonsense.reshape(len(rows), len(self.task.text_columns))

    def _are_placeholders(self, rows: Sequence[Texts], is_nonsense: np.ndarray) -> np.ndarray:
        """Flag the texts such as `-` or `INV-20931` in rows whose other columns can decide the answer."""
        nonsense = np.argwhere(is_nonsense).tolist()
        candidates = [(index, side) for index, side in nonsense if self.task.has_cells(rows[index])]
        texts = [self.task.full_texts(rows[index])[side] for index, side in candidates]
        is_placeholder = np.zeros_like(is_nonsense)
        for candidate, lost_share in zip(candidates, lost_shares(texts, self.tokenizer), strict=True):
            is_placeholder[candidate] = lost_share <= UNREADABLE
        return is_placeholder
