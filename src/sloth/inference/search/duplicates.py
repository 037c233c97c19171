"""Listing the most similar pairs of texts, within one column or between two files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sloth.console import log
from sloth.data.columns.listings import Listing, as_model_inputs
from sloth.data.examples import Examples
from sloth.data.tables import count_of, write_table
from sloth.inference.search.approximate import DUPLICATES_EFFORT, ApproximateIndex, should_use_ann_once
from sloth.inference.search.distinct import DistinctTexts, group_copies
from sloth.inference.search.model_numbers import ModelNumbers, corrected
from sloth.inference.search.neighbours import closest_pairs
from sloth.inference.search.scorers import Embedder, Reranker
from sloth.runtime.rows import Texts

Sides = tuple[Examples, Examples]  # the rows that the first and the second text of each pair come from

RESCORED_PER_PAIR = 5  # the pairs that a reranker reads for each one that is listed
SPARE_PAIRS = 1000  # to take the place of pairs whose similarity turns out to be lower than their cosine


class Pair(NamedTuple):
    """Two similar texts.

    Attributes:
        rows: The first row that holds each text.
        copies: The number of rows that hold each text.
        similarity: The cosine of their vectors, as `DistinctTexts.similarities` and, between two files,
            `ModelNumbers` correct it.
        score: The reranker's score, if there is one.
        truncated: Whether the similarity or the score was computed from only the start of a text.
    """

    rows: tuple[int, int]
    copies: tuple[int, int]
    similarity: float
    score: float | None = None
    truncated: bool = False


def find_duplicates(
    embedder: Embedder,
    examples: Examples,
    top: int,
    *,
    reranker: Reranker | None = None,
    copies: bool = True,
    exact: bool = False,
) -> list[Pair]:
    """Find the most similar pairs of texts in one column.

    All the copies of a text count as one text, and make one pair among themselves.

    Args:
        embedder: The model whose vectors are compared.
        examples: Rows of one text each.
        top: How many pairs to return.
        reranker: A model that scores the most similar pairs again, and decides their order.
        copies: Whether a repeated text is listed as a pair.
        exact: Whether to compare all pairs, however many texts there are.

    Returns:
        The pairs, most similar first.
    """
    rows_by_text = group_copies(examples)
    text_count = len(rows_by_text)
    repeated = sorted((rows for rows in rows_by_text.values() if len(rows) > 1), key=len, reverse=True)
    log.info(f"{count_of(text_count, 'different text')}, {len(repeated):,} of them in more than one row.")

    wanted = top * RESCORED_PER_PAIR if reranker else top
    pairs = []
    if copies:
        pairs = [Pair((rows[0], rows[1]), (len(rows), len(rows)), 1.0) for rows in repeated[:wanted]]
        if len(repeated) >= top:
            log.info("Copies alone can fill the list. To see other pairs, add --no-copies or raise --top.")
    if len(pairs) < wanted and text_count > 1:
        texts = DistinctTexts(embedder, examples, rows_by_text)
        log.info(f"Comparing {count_of(text_count * (text_count - 1) // 2, 'pair')}.")
        pairs += _most_similar(texts, texts, wanted - len(pairs), exact)
    if reranker:
        pairs = _rescore(reranker, (examples, examples), pairs)
    return pairs[:top]


def find_matches(
    embedder: Embedder,
    sides: Sides,
    top: int,
    *,
    reranker: Reranker | None = None,
    copies: bool = True,
    exact: bool = False,
) -> list[Pair]:
    """Find the most similar pairs of a text from one file and a text from another.

    Args:
        embedder: The model whose vectors are compared.
        sides: The rows of the two files.
        top: How many pairs to return.
        reranker: A model that scores the most similar pairs again, and decides their order.
        copies: Whether a text that is in both files is listed as a pair.
        exact: Whether to compare all pairs, however many texts there are.

    Returns:
        The pairs, most similar first.
    """
    first_copies, second_copies = map(group_copies, sides)
    log.info(f"Comparing {count_of(len(first_copies), 'different text')} with {len(second_copies):,}.")
    firsts = DistinctTexts(embedder, sides[0], first_copies, "different texts of the first file")
    seconds = DistinctTexts(embedder, sides[1], second_copies, "different texts of the second file")

    wanted = top * RESCORED_PER_PAIR if reranker else top
    shared = firsts.copies_in(seconds).tolist()
    pairs = []
    if copies:
        pairs = [_pair(firsts.rows[first], seconds.rows[second], 1.0) for first, second in shared[:wanted]]
    if len(pairs) < wanted:
        pairs += _most_similar(firsts, seconds, wanted - len(pairs), exact, copy_count=len(shared))
    if reranker:
        pairs = _rescore(reranker, sides, pairs)
    return pairs[:top]


def write_pairs(path: Path | None, sides: Sides, pairs: Sequence[Pair], *, scored: bool) -> None:
    """Write pairs as a table, with their ids, texts and similarity.

    Args:
        path: The file to write, or None for standard output.
        sides: The rows that the pairs refer to.
        pairs: The pairs.
        scored: Whether a reranker has scored them, which adds the column `score`.
    """
    score_columns = ["similarity", "score"] if scored else ["similarity"]

    def cells(pair: Pair) -> list[object]:
        ids = [side.ids[row] for side, row in zip(sides, pair.rows, strict=True)]
        scores = [round(getattr(pair, column), 6) for column in score_columns]
        return [*ids, *_texts_of(pair, sides), *scores, *pair.copies, pair.truncated]

    columns = ["id1", "id2", "text1", "text2", *score_columns, "copies1", "copies2", "truncated"]
    write_table(path, columns, map(cells, pairs))

    truncated_count = sum(pair.truncated for pair in pairs)
    if truncated_count:
        log.info(
            f"{count_of(truncated_count, 'pair')} had a text that was cut to the model's length, so the two "
            "may differ more than their score shows. The column truncated marks them."
        )
    log.info(f"Listed {count_of(len(pairs), 'pair')}, the closest first.")


def _most_similar(
    firsts: DistinctTexts, seconds: DistinctTexts, count: int, exact: bool, copy_count: int = 0
) -> list[Pair]:
    """The most similar pairs that are not copies. `copy_count` says how many copies there are to skip."""
    candidate_count = count + copy_count + SPARE_PAIRS
    if not exact and should_use_ann_once(len(firsts.vectors), len(seconds.vectors)):
        index = ApproximateIndex(seconds.vectors, DUPLICATES_EFFORT)
        cosines, positions = index.closest_pairs(firsts.vectors, candidate_count)
    elif firsts is seconds:
        cosines, positions = closest_pairs(firsts.vectors, candidate_count)
    else:
        cosines, positions = closest_pairs(firsts.vectors, candidate_count, seconds.vectors)

    first_positions, second_positions = positions.numpy().T
    indices = np.stack([firsts.readable[first_positions], seconds.readable[second_positions]], axis=1)
    similarities = firsts.similarities(seconds, indices, cosines.numpy())
    if firsts is not seconds:
        verdicts = ModelNumbers(firsts.listings, seconds.listings).verdicts(indices)
        similarities = corrected(similarities, verdicts)
    order = np.argsort(-similarities, kind="stable")

    pairs = []
    for (first, second), similarity in zip(
        indices[order].tolist(), similarities[order].tolist(), strict=True
    ):
        if firsts.keys[first] != seconds.keys[second]:
            is_truncated = bool(firsts.are_truncated[first] or seconds.are_truncated[second])
            pairs.append(_pair(firsts.rows[first], seconds.rows[second], similarity, is_truncated))
    return pairs[:count]


def _pair(first_rows: list[int], second_rows: list[int], similarity: float, truncated: bool = False) -> Pair:
    rows = (first_rows[0], second_rows[0])
    return Pair(rows, (len(first_rows), len(second_rows)), similarity, truncated=truncated)


def _texts_of(pair: Pair, sides: Sides) -> Texts:
    return tuple(side.texts[row][0] for side, row in zip(sides, pair.rows, strict=True))


def _rescore(reranker: Reranker, sides: Sides, pairs: list[Pair]) -> list[Pair]:
    """Give each pair the reranker's score, and sort the pairs by it."""
    spec = reranker.spec
    if spec.activation == "identity":
        meaning = "the model's own"
    elif spec.classes:
        meaning = f"the probability of {spec.classes[1]}"
    else:
        meaning = f"from {spec.low:g} to {spec.high:g}"
    log.info(f"Re-scoring {count_of(len(pairs), 'pair')} for {spec.label_column}; the score is {meaning}.")

    listings = [
        (Listing.of(sides[0].texts[first]), Listing.of(sides[1].texts[second]))
        for first, second in (pair.rows for pair in pairs)
    ]
    scores, are_truncated, _ = reranker.ensemble.estimate(as_model_inputs(listings, spec))
    scored = [
        pair._replace(score=score, truncated=pair.truncated or is_truncated)
        for pair, score, is_truncated in zip(pairs, scores[:, -1].tolist(), are_truncated, strict=True)
    ]
    return sorted(scored, key=lambda pair: pair.score or 0.0, reverse=True)
