"""How a row's texts become the sequences that the backbone reads, and how their results become the row's."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from sloth.models.spec import ModelSpec
from sloth.models.tasks import Task
from sloth.runtime.rows import Texts
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import Tokenizer, TokenRow


@dataclass(frozen=True)
class Layout:
    """A row as one sequence. A new layout is a subclass, and its case in `make_layout`."""

    is_siamese: ClassVar[bool] = False  # whether a pair gives two vectors, which the head must join

    tokenizer: Tokenizer
    both_orders: bool = False  # whether an answer is the mean over both orders of a pair

    def tokenize(self, texts: Sequence[Texts]) -> list[TokenRow]:
        return self.tokenizer.tokenize(texts)

    def sequences(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        """The parts that the backbone reads separately, row after row. Each gives one vector."""
        return list(rows)

    def to_pack(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], Tensor | None]:
        """The sequences of a batch, and its `shared` if those that recur are packed once."""
        return self.sequences(rows), None

    def longest_sequence(self, row: TokenRow) -> int:
        """Before truncation."""
        return max(map(self.tokenizer.length, self.sequences([row])))

    def orders(self, rows: Sequence[TokenRow]) -> Sequence[TokenRow]:
        """What must be read to answer these rows. `mean_over_orders` makes one output of each again."""
        return [order for row in rows for order in (row, row[::-1])] if self.both_orders else rows

    def mean_over_orders(self, outputs: Tensor) -> Tensor:
        return (outputs[0::2] + outputs[1::2]) / 2 if self.both_orders else outputs


class Single(Layout):
    """One text."""


@dataclass(frozen=True, kw_only=True)
class Fields(Single):
    """One text, after the row's further texts."""

    task: TaskSpec

    def tokenize(self, texts: Sequence[Texts]) -> list[TokenRow]:
        return super().tokenize(list(map(self.task.full_texts, texts)))


class JoinedPair(Layout):
    """A cross-encoder's pair: one sequence, so that every token attends to both texts."""


class Siamese(Layout):
    """SBERT's pair: each text is read alone, so K pairs are 2K sequences in one pass."""

    is_siamese = True

    def sequences(self, rows: Sequence[TokenRow]) -> list[TokenRow]:
        return [(text,) for row in rows for text in row]


@dataclass(frozen=True)
class QueryDocument(Siamese):
    """A siamese pair whose sides differ: each has its prompt, and a query comes with many documents."""

    prompts: tuple[str, str] = ("", "")

    def tokenize(self, texts: Sequence[Texts]) -> list[TokenRow]:
        queries, documents = (
            self.tokenizer.tokenize([(row[side],) for row in texts], prompt)
            for side, prompt in enumerate(self.prompts)
        )
        return [query + document for query, document in zip(queries, documents, strict=True)]

    def to_pack(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], Tensor | None]:
        sequences = self.sequences(rows)
        if len(sequences) == len(rows):  # queries or documents alone
            return sequences, None
        keys = [text.tobytes() for (text,) in sequences]
        distinct = dict(zip(keys, sequences, strict=True))
        places = {key: place for place, key in enumerate(distinct)}
        return list(distinct.values()), torch.tensor([places[key] for key in keys])


def make_layout(spec: ModelSpec, task: Task, tokenizer: Tokenizer) -> Layout:
    if not task.spec.is_pair:
        return Fields(tokenizer, task=task.spec) if task.spec.text_fields else Single(tokenizer)
    both_orders = spec.both_orders and task.spec.symmetric
    if not spec.is_siamese:
        return JoinedPair(tokenizer, both_orders)
    if task.has_queries:
        return QueryDocument(tokenizer, both_orders, spec.side_prompts)
    return Siamese(tokenizer, both_orders)
