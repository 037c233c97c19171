"""A retrieval collection: queries, documents, and judgements of which documents answer which query."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from sloth.data.examples import Examples
from sloth.runtime.labels import Label
from sloth.runtime.rows import Texts

# A ranking row's label is its grade. Above 0, the document is relevant. A grade of 0 means that it was
# judged irrelevant, and its query then ranks only its own candidates. NEGATIVE is irrelevant too, but only
# an example to train on, so its query still ranks every document.
NEGATIVE = -1


class Corpus(NamedTuple):
    """A list of documents or of queries, with their ids."""

    ids: list[Any]
    texts: list[str]

    def without_copies(self) -> "Corpus":
        """Drop repeated texts, keeping each under its first id."""
        first: dict[str, Any] = {}
        for name, text in zip(*self, strict=True):
            first.setdefault(text, name)
        return Corpus(list(first.values()), list(first))


class Hits(NamedTuple):
    """The documents that a search found for one query, as indices into the corpus, with their scores."""

    indices: np.ndarray
    scores: np.ndarray

    def best(self, count: int | None = None) -> "Hits":
        """Sort the hits from the highest score down, and keep the first `count`, or all."""
        order = np.argsort(-self.scores, kind="stable")[:count]
        return Hits(self.indices[order], self.scores[order])

    def listed(self, corpus: Corpus) -> list[dict[str, Any]]:
        """Convert the hits to the dicts of `doc_id`, `rank`, `score` and `text` that users get."""
        hits = zip(self.indices.tolist(), self.scores.tolist(), strict=True)
        return [
            {"doc_id": corpus.ids[index], "rank": rank, "score": score, "text": corpus.texts[index]}
            for rank, (index, score) in enumerate(hits, 1)
        ]


@dataclass(frozen=True)
class Collection:
    """Queries, a corpus, and the grades of the documents that were judged for each query.

    Attributes:
        queries: The queries. Each has at least one relevant document.
        documents: The corpus.
        grades: For each query, the grade of each judged document, by the document's index.
        is_closed: Whether a query ranks only the documents in its `grades`, rather than the whole corpus.
        lost: For each query, the grades of judged documents that the corpus lacks.
        group_ids: For each query, the value of the group column.
    """

    queries: Corpus
    documents: Corpus
    grades: list[dict[int, int]]
    is_closed: bool = False
    lost: Sequence[Sequence[int]] = ()
    group_ids: list[str | None] | None = None

    @classmethod
    def of(cls, examples: Examples) -> Self:
        """Build a collection from (query, document, grade) rows. A repeated pair keeps its highest grade."""
        document_indices: dict[str, int] = {}
        query_texts: dict[str, str] = {}
        grades: dict[str, dict[int, int]] = {}
        query_ids = query_ids_of(examples)
        for query_id, (query, document), grade in zip(
            query_ids, examples.texts, grades_of(examples), strict=True
        ):
            query_texts.setdefault(query_id, query)
            index = document_indices.setdefault(document, len(document_indices))
            query_grades = grades.setdefault(query_id, {})
            query_grades[index] = max(grade, query_grades.get(index, grade))

        kept = [query_id for query_id, query_grades in grades.items() if max(query_grades.values()) > 0]
        group_ids = None
        if examples.group_ids:
            group_of_query = dict(zip(query_ids, examples.group_ids, strict=True))
            group_ids = [group_of_query[query_id] for query_id in kept]
        return cls(
            Corpus(kept, [query_texts[query_id] for query_id in kept]),
            Corpus([None] * len(document_indices), list(document_indices)),
            [grades[query_id] for query_id in kept],
            is_closed=0 in grades_of(examples),
            group_ids=group_ids,
        )

    def as_examples(self) -> Examples:
        """Convert the collection to rows, one for each judgement."""
        irrelevant_grade = 0 if self.is_closed else NEGATIVE
        ids = []
        texts: list[Texts] = []
        labels: list[Label] = []
        query_indices = []
        for query, query_grades in enumerate(self.grades):
            for document, grade in query_grades.items():
                ids.append(f"{self.queries.ids[query]} {self.documents.ids[document] or document}")
                texts.append((self.queries.texts[query], self.documents.texts[document]))
                labels.append(grade if grade > 0 else irrelevant_grade)
                query_indices.append(query)

        query_ids = [self.queries.ids[query] for query in query_indices]
        group_ids = self.group_ids and [self.group_ids[query] for query in query_indices]
        return Examples(ids, texts, labels, query_ids, group_ids)

    def copies_of(self, query: int, indices: Sequence[int]) -> list[int]:
        """Find the documents among `indices` that are the query itself, and were not judged relevant.

        Some corpora hold their queries too, and finding itself is neither right nor wrong for a query.
        """
        query_id = self.queries.ids[query]
        query_text = self.queries.texts[query]
        copies = []
        for index in indices:
            text = self.documents.texts[index]
            is_same_entry = self.documents.ids[index] == query_id and text.endswith(query_text)
            if (text == query_text or is_same_entry) and self.grades[query].get(index, 0) <= 0:
                copies.append(index)
        return copies


def query_ids_of(examples: Examples) -> list[str]:
    """Return the id of each row's query. Where the rows have none, the normalised text serves as one."""
    if examples.queries:
        return examples.queries
    return [" ".join(query.casefold().split()) for query, _ in examples.texts]


def grades_of(examples: Examples) -> list[int]:
    """Return each row's grade. Rows without labels are matching pairs, and get 1."""
    return examples.labels or [1] * len(examples)  # type: ignore[return-value]
