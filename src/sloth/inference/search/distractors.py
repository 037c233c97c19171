"""Adding distractors to a ranking's dev set: wrong documents among which each query must find its own."""

import random
from dataclasses import replace

from sloth.data.collection import NEGATIVE, Collection, Corpus, grades_of
from sloth.data.examples import Dataset, Examples
from sloth.inference.search.lexical import Bm25
from sloth.models.tasks import make_task

DEFAULT_CORPUS_SIZE = 1000
BM25_CANDIDATES = 20  # for each query of a cross-encoder, which needs a forward pass for every pair


def with_distractors(dataset: Dataset, examples: Examples, reads_pairs: bool, size: int | None) -> Examples:
    """Add irrelevant documents for held-out queries to rank, where the data gives only relevant ones.

    Args:
        dataset: The data set, whose documents are the distractors.
        examples: The held-out rows.
        reads_pairs: Whether the model is a cross-encoder. Each query then gets BM25's best documents.
            Otherwise all the queries share one random sample.
        size: How many documents that shared corpus has in all. None uses `DEFAULT_CORPUS_SIZE`.

    Returns:
        The rows with their distractors, or `examples` itself if they need none.
    """
    if examples.labels is None or not make_task(dataset.task).has_queries:
        return examples
    collection = Collection.of(examples)
    if collection.is_closed:
        return examples

    held_out_documents = dict.fromkeys(collection.documents.texts)
    all_documents = dataset.documents or (document for _, document in dataset.train.texts)
    other_documents = [text for text in dict.fromkeys(all_documents) if text not in held_out_documents]
    if reads_pairs:
        return _with_bm25_candidates(collection, [*held_out_documents, *other_documents]).as_examples()

    missing = max((size or DEFAULT_CORPUS_SIZE) - len(held_out_documents), 0)
    distractors = random.Random(0).sample(other_documents, min(missing, len(other_documents)))
    # These ids must not change: they are part of the checksum by which runs are compared.
    distractor_ids = [f"rival {number}" for number in range(len(distractors))]
    return Examples(
        [*examples.ids, *distractor_ids],
        [*examples.texts, *(("", text) for text in distractors)],
        [*grades_of(examples), *[NEGATIVE] * len(distractors)],
        examples.queries and [*examples.queries, *[""] * len(distractors)],
        examples.group_ids and [*examples.group_ids, *[None] * len(distractors)],
    )


def _with_bm25_candidates(collection: Collection, documents: list[str]) -> Collection:
    """Let each query rank only its judged documents and BM25's best, which count as not relevant."""
    all_hits = Bm25(documents).search(collection.queries.texts, BM25_CANDIDATES)
    grades = [
        dict.fromkeys(hits.indices.tolist(), 0) | judged
        for hits, judged in zip(all_hits, collection.grades, strict=True)
    ]
    corpus = Corpus([None] * len(documents), documents)
    return replace(collection, documents=corpus, grades=grades, is_closed=True)
