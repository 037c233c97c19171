"""Layouts: how a row's texts become the sequences that the backbone reads.

This is where a cross-encoder and SBERT part ways. One joins a pair into a sequence, and the other does not.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from .decoding import make_decoder
from .rows import Texts
from .spec import PredictionSpec
from .task_spec import TaskSpec
from .tokenizer import Tokenizer, TokenRow


@dataclass(frozen=True)
class Layout:
    """The base class of layouts, which decide how a row's texts become the backbone's input sequences.

    To add a layout, subclass this and give it a case in `make_layout`.
    """

    is_siamese: ClassVar[bool] = False  # whether a pair gives two vectors, which the head must join

    tokenizer: Tokenizer
    both_orders: bool = False  # whether an answer is the mean over both orders of a pair
    # A task with further text columns, such as a title or a record's brand, which are joined to its texts.
    task: TaskSpec | None = field(default=None, kw_only=True)

    def tokenize(self, texts: Sequence[Texts]) -> list[TokenRow]:
        """Turn each text of each row into token ids."""
        if self.task:
            texts = list(map(self.task.full_texts, texts))
        return self.tokenizer.tokenize(texts)

    def sequences(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        """Split rows into the sequences that the backbone reads separately. Each gives one vector."""
        return list(rows)

    def to_pack(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], np.ndarray | None]:
        """Return a batch's sequences and, if repeated ones were merged, the indices that restore them."""
        return self.sequences(rows), None

    def longest_sequence(self, row: TokenRow) -> int:
        """Count the tokens of a row's longest sequence, before any truncation."""
        return max(map(self.tokenizer.length, self.sequences([row])))

    def orders(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        """With `both_orders`, follow each pair with its reverse. Otherwise return the rows unchanged."""
        if not self.both_orders:
            return rows
        return [pair for row in rows for pair in (row, row[::-1])]

    def mean_over_orders(self, outputs: Any) -> Any:
        """Average an array or tensor of outputs over each pair and its reverse, undoing `orders`."""
        if not self.both_orders:
            return outputs
        return (outputs[0::2] + outputs[1::2]) / 2


class Single(Layout):
    """The layout for rows of one text."""


class JoinedPair(Layout):
    """The cross-encoder's layout: a pair is pre-concatenated, so that every token attends to both texts."""


class Siamese(Layout):
    """SBERT's layout: each text of a pair is a sequence of its own, so K pairs make 2K sequences."""

    is_siamese = True

    def sequences(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        return [(text,) for row in rows for text in row]


@dataclass(frozen=True)
class QueryDocument(Siamese):
    """The siamese layout for a ranking: each side gets its own prompt, and a repeated text is read once."""

    prompts: tuple[str, str] = ("", "")

    def tokenize(self, texts: Sequence[Texts]) -> list[TokenRow]:
        query_prompt, document_prompt = self.prompts
        queries = self.tokenizer.tokenize([(row[0],) for row in texts], query_prompt)
        documents = self.tokenizer.tokenize([(row[1],) for row in texts], document_prompt)
        return [query + document for query, document in zip(queries, documents, strict=True)]

    def to_pack(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], np.ndarray | None]:
        sequences = self.sequences(rows)
        if len(sequences) == len(rows):  # queries or documents alone
            return sequences, None
        keys = []
        for query, document in rows:
            # A text that is paired with itself is packed twice, and so gets two dropout masks, as in SimCSE.
            is_twin = np.array_equal(query, document)
            keys += [(query.tobytes(), False), (document.tobytes(), is_twin)]
        distinct = dict(zip(keys, sequences, strict=True))
        indices = {key: index for index, key in enumerate(distinct)}
        return list(distinct.values()), np.array([indices[key] for key in keys])


def make_layout(spec: PredictionSpec, task: TaskSpec, tokenizer: Tokenizer) -> Layout:
    """Create the layout for one of a model's tasks."""
    joining_task = task if task.text_fields else None
    if not task.is_pair:
        return Single(tokenizer, task=joining_task)

    both_orders = spec.both_orders and task.symmetric
    if not spec.is_siamese:
        return JoinedPair(tokenizer, both_orders, task=joining_task)
    if make_decoder(task).has_queries:
        return QueryDocument(tokenizer, both_orders, spec.side_prompts)
    return Siamese(tokenizer, both_orders, task=joining_task)
