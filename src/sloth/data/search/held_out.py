"""Holding out queries, and giving them documents to choose among."""

import random
from collections.abc import Set
from dataclasses import replace

from sloth.data.examples import Dataset, Examples, plain
from sloth.data.search.collection import NEGATIVE, Collection, Corpus, grades_of
from sloth.data.search.lexical import Bm25
from sloth.errors import SlothError, dataset_key

MOST_QUERIES = 2000  # enough for an interval of a point or so
DOCUMENTS = 1000
CANDIDATES = 20  # for a cross-encoder, which pays for each pair


def split_by_query(
    examples: Examples, dev_fraction: float, seed: int, among: Set[int] | None = None
) -> tuple[Examples, Examples]:
    queries = [plain(query) for query, _ in examples.texts]
    answered = sorted({query for query, grade in zip(queries, grades_of(examples), strict=True) if grade > 0})
    if len(answered) < 4:
        raise SlothError(
            f"Only {len(answered)} different queries have a relevant document, too few to split into train "
            f"and dev. Add rows, or give a dev file with {dataset_key('dev', 'FILE')}."
        )
    count = min(max(round(dev_fraction * len(answered)), 2), MOST_QUERIES, len(answered) - 2)
    if among is not None:
        answered = sorted({queries[row] for row in among}.intersection(answered))
        if (count := min(count, len(answered) // 2)) < 2:
            raise SlothError("Too few of the queries can be held out.")
    held = set(random.Random(seed).sample(answered, count))
    train, dev = ([row for row, query in enumerate(queries) if (query in held) == side] for side in (0, 1))
    return examples.take(train), examples.take(dev)


def among_rivals(dataset: Dataset, examples: Examples, reads_pairs: bool, size: int | None) -> Examples:
    """Rows that are no lists of candidates get other documents of the data set to tell their own from."""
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
    return Examples(
        [*examples.ids, *(f"rival {number}" for number in range(len(fillers)))],
        [*examples.texts, *(("", text) for text in fillers)],
        [*grades_of(examples), *[NEGATIVE] * len(fillers)],
        examples.groups and [*examples.groups, *[""] * len(fillers)],
    )


def _with_candidates(collection: Collection, texts: list[str]) -> Collection:
    found = Bm25(texts).search(collection.queries.texts, CANDIDATES)
    grades = [
        dict.fromkeys(hits.places.tolist(), 0) | own
        for hits, own in zip(found, collection.grades, strict=True)
    ]
    return replace(collection, documents=Corpus([None] * len(texts), texts), grades=grades, is_closed=True)
