"""Queries, documents, and which documents answer which query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from sloth.data.examples import Examples

# A row's label is its grade. Above 0 is relevant. A 0 was judged, so its query ranks only its own candidates.
NEGATIVE = -1  # not relevant, and no more than an example: its query still ranks every document


class Corpus(NamedTuple):
    """Documents, or queries."""

    ids: list[Any]
    texts: list[str]

    def without_copies(self) -> "Corpus":
        """Each text under its first id."""
        first: dict[str, Any] = {}
        for name, text in zip(*self, strict=True):
            first.setdefault(text, name)
        return Corpus(list(first.values()), list(first))


class Hits(NamedTuple):
    """One query's documents, as places in their corpus."""

    places: np.ndarray
    scores: np.ndarray

    def best(self, count: int | None = None) -> "Hits":
        order = np.argsort(-self.scores, kind="stable")[:count]
        return Hits(self.places[order], self.scores[order])

    def listed(self, corpus: Corpus) -> list[dict[str, Any]]:
        return [
            {"doc_id": corpus.ids[place], "rank": rank, "score": score, "text": corpus.texts[place]}
            for rank, (place, score) in enumerate(
                zip(self.places.tolist(), self.scores.tolist(), strict=True), 1
            )
        ]


@dataclass(frozen=True)
class Collection:
    queries: Corpus  # each has a relevant document
    documents: Corpus
    grades: list[dict[int, int]]  # for each query, by the document's place
    is_closed: bool = False  # whether a query ranks only the documents in its `grades`
    lost: Sequence[Sequence[int]] = ()  # for each query, the grades of documents that the corpus lacks
    group_ids: list[str | None] | None = None  # for each query, the value of the group column

    @classmethod
    def of(cls, examples: Examples) -> Self:
        places: dict[str, int] = {}
        texts: dict[str, str] = {}
        grades: dict[str, dict[int, int]] = {}
        for group, (query, document), grade in zip(
            groups_of(examples), examples.texts, grades_of(examples), strict=True
        ):
            texts.setdefault(group, query)
            own, place = grades.setdefault(group, {}), places.setdefault(document, len(places))
            own[place] = max(grade, own.get(place, grade))
        kept = [group for group, own in grades.items() if max(own.values()) > 0]
        group_ids = None
        if examples.group_ids:
            group_of_query = dict(zip(groups_of(examples), examples.group_ids, strict=True))
            group_ids = [group_of_query[query] for query in kept]
        return cls(
            Corpus(kept, [texts[group] for group in kept]),
            Corpus([None] * len(places), list(places)),
            [grades[group] for group in kept],
            is_closed=0 in grades_of(examples),
            group_ids=group_ids,
        )

    def as_examples(self) -> Examples:
        queries, documents = self.queries, self.documents
        cells = [(query, *each) for query, own in enumerate(self.grades) for each in own.items()]
        return Examples(
            [f"{queries.ids[query]} {documents.ids[place] or place}" for query, place, _ in cells],
            [(queries.texts[query], documents.texts[place]) for query, place, _ in cells],
            [grade if grade > 0 else 0 if self.is_closed else NEGATIVE for *_, grade in cells],
            [queries.ids[query] for query, *_ in cells],
            self.group_ids and [self.group_ids[query] for query, *_ in cells],
        )

    def copies_of(self, query: int, places: Sequence[int]) -> list[int]:
        """Some corpora hold their queries too. Finding itself is neither right nor wrong for one."""
        name, text, (ids, texts) = self.queries.ids[query], self.queries.texts[query], self.documents
        copies = (at for at in places if texts[at] == text or (ids[at] == name and texts[at].endswith(text)))
        return [place for place in copies if self.grades[query].get(place, 0) <= 0]


def groups_of(examples: Examples) -> list[str]:
    """The name of each row's query."""
    return examples.queries or [" ".join(query.casefold().split()) for query, _ in examples.texts]


def grades_of(examples: Examples) -> list[int]:
    return examples.labels or [1] * len(examples)  # type: ignore[return-value]
