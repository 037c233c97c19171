"""Giving held-out queries documents to choose among."""

import random
from dataclasses import replace

from sloth.data.collection import NEGATIVE, Collection, Corpus, grades_of
from sloth.data.examples import Dataset, Examples
from sloth.inference.search.lexical import Bm25
from sloth.models.tasks import make_task

DOCUMENTS = 1000
CANDIDATES = 20  # for a cross-encoder, which pays for each pair


def with_distractors(dataset: Dataset, examples: Examples, reads_pairs: bool, size: int | None) -> Examples:
    """Queries that have no lists of candidates get other documents of the data set to tell their own from."""
    if examples.labels is None or not make_task(dataset.task).has_queries:
        return examples
    collection = Collection.of(examples)
    if collection.is_closed:
        return examples
    own = dict.fromkeys(collection.documents.texts)
    others = [
        text
        for text in dict.fromkeys(dataset.documents or (document for _, document in dataset.train.texts))
        if text not in own
    ]
    if reads_pairs:
        return _with_candidates(collection, [*own, *others]).as_examples()
    fillers = random.Random(0).sample(others, min(max((size or DOCUMENTS) - len(own), 0), len(others)))
    return Examples(  # these ids are part of the checksum by which runs are compared
        [*examples.ids, *(f"rival {number}" for number in range(len(fillers)))],
        [*examples.texts, *(("", text) for text in fillers)],
        [*grades_of(examples), *[NEGATIVE] * len(fillers)],
        examples.queries and [*examples.queries, *[""] * len(fillers)],
    )


def _with_candidates(collection: Collection, texts: list[str]) -> Collection:
    found = Bm25(texts).search(collection.queries.texts, CANDIDATES)
    grades = [
        dict.fromkeys(hits.places.tolist(), 0) | own
        for hits, own in zip(found, collection.grades, strict=True)
    ]
    return replace(collection, documents=Corpus([None] * len(texts), texts), grades=grades, is_closed=True)
