"""Giving every row an answer: its group of duplicates, or its match in another file."""

import re
from typing import NamedTuple

import numpy as np
import torch

from sloth.console import log
from sloth.data.columns.listings import as_model_inputs
from sloth.data.examples import Examples
from sloth.data.tables import Row, count_of
from sloth.inference.search.approximate import DUPLICATES_EFFORT, ApproximateIndex, should_use_ann_once
from sloth.inference.search.distinct import DistinctTexts, group_copies
from sloth.inference.search.duplicates import Sides
from sloth.inference.search.model_numbers import MIN_COSINE_TO_GAIN, ModelNumbers, corrected
from sloth.inference.search.neighbours import top_k
from sloth.inference.search.scorers import Embedder, Reranker

NEIGHBOURS = 10  # the candidates that are considered for each text
QUERY_BATCH_SIZE = 2**14
# Duplicates say the same thing, whereas two catalogues describe one thing in their own words.
MIN_GROUP_SIMILARITY = 0.9
MIN_MATCH_SIMILARITY = 0.6
MIN_SHARE_OF_SCALE = 0.8  # the default threshold of a reranker that predicts a score on a scale
DIFFERENT_NUMBERS_PENALTY = 0.2  # two model numbers, sizes or order numbers have almost the same vector
NUMBER = re.compile(r"\d+")


class _Candidates(NamedTuple):
    pairs: np.ndarray  # [pairs, 2]: the indices of two distinct texts
    scores: np.ndarray

    def where(self, selection: np.ndarray) -> "_Candidates":
        return _Candidates(self.pairs[selection], self.scores[selection])


class Matcher:
    """Groups the duplicates in one column, or matches the rows of one file to those of another.

    People delete and join rows by these answers. So a long text is always read whole, and a text that the
    model cannot read matches only its own copies.

    Args:
        embedder: The model whose vectors find each text's nearest neighbours.
        reranker: A model that scores those neighbours, in place of their similarity.
        min_score: The least similarity of a pair, or the least score if there is a reranker. None chooses
            a default.
        exact: Whether to compare all pairs, however many texts there are.
    """

    def __init__(
        self,
        embedder: Embedder,
        reranker: Reranker | None = None,
        min_score: float | None = None,
        exact: bool = False,
    ) -> None:
        self._embedder = embedder.with_windows(True)
        self._embedder.reads_whole_texts = True
        self._reranker = reranker
        self._min_score = min_score
        self._exact = exact

    def groups(self, examples: Examples) -> list[int]:
        """Put each row into a group of duplicates.

        A text joins a group only if it is similar to the group's first text. Following chains of similar
        texts would join some that are nothing alike.

        Args:
            examples: Rows of one text each.

        Returns:
            Each row's group. Groups are numbered from 1, in the order of their first rows.
        """
        texts = DistinctTexts(self._embedder, examples, group_copies(examples))
        threshold = self._threshold(MIN_GROUP_SIMILARITY)
        neighbours = self._neighbours(texts, texts)
        earlier_neighbours = neighbours.where(neighbours.pairs[:, 1] < neighbours.pairs[:, 0])
        accepted = self._accept(texts, texts, earlier_neighbours, MIN_GROUP_SIMILARITY)

        leaders = list(range(len(texts)))  # the first text of each text's group
        by_text_then_score = np.lexsort((-accepted.scores, accepted.pairs[:, 0]))
        for text, neighbour in accepted.pairs[by_text_then_score].tolist():
            if leaders[text] != text:
                continue
            leader = leaders[neighbour]
            if leader == neighbour or self._is_similar_to_leader(texts, text, leader):
                leaders[text] = leader

        first_rows = np.arange(len(examples))
        for rows, leader in zip(texts.rows, leaders, strict=True):
            first_rows[rows] = texts.rows[leader][0]
        groups = np.unique(first_rows, return_inverse=True)[1] + 1
        log.info(
            f"{count_of(len(groups), 'row')} in {count_of(groups.max(), 'group')}, at {threshold:g} or more."
        )
        return groups.tolist()

    def matches(self, sides: Sides, one_to_one: bool) -> list[Row]:
        """Match each row of the first file to the most similar row of the second.

        Args:
            sides: The rows of the two files.
            one_to_one: Whether a row of the second file is matched at most once. The best pairs go first.

        Returns:
            For each row of the first file, its match's id, text and score, or three Nones.
        """
        first_file, second_file = sides
        firsts = DistinctTexts(self._embedder, first_file, group_copies(first_file))
        seconds = DistinctTexts(self._embedder, second_file, group_copies(second_file))
        candidates = _with_copies(self._neighbours(firsts, seconds), firsts.copies_in(seconds))
        accepted = self._accept(firsts, seconds, candidates, MIN_MATCH_SIMILARITY)
        accepted = accepted.where(np.argsort(-accepted.scores, kind="stable"))

        matches: list[Row] = [[None, None, None]] * len(first_file)
        # Reversed, so that pop() takes a text's rows in the order of the file.
        unmatched_rows = [rows[::-1] for rows in firsts.rows]
        free_rows = [rows[::-1] for rows in seconds.rows]
        for (first, second), score in zip(accepted.pairs.tolist(), accepted.scores.tolist(), strict=True):
            while unmatched_rows[first] and free_rows[second]:
                match = free_rows[second][-1]
                if one_to_one:
                    free_rows[second].pop()
                row = unmatched_rows[first].pop()
                matches[row] = [second_file.ids[match], *second_file.texts[match], round(score, 6)]

        matched_count = sum(score is not None for *_, score in matches)
        threshold = self._threshold(MIN_MATCH_SIMILARITY)
        log.info(f"{matched_count:,} of {len(matches):,} rows have a match, at {threshold:g} or more.")
        return matches

    def _neighbours(self, firsts: DistinctTexts, seconds: DistinctTexts) -> _Candidates:
        """Pair each readable text with its nearest neighbours among `seconds`, scored by their cosines."""
        if not len(firsts.vectors) or not len(seconds.vectors):
            return _Candidates(np.empty((0, 2), dtype=np.int64), np.empty(0, dtype=np.float32))

        if not self._exact and should_use_ann_once(len(firsts.vectors), len(seconds.vectors)):
            index = ApproximateIndex(seconds.vectors, DUPLICATES_EFFORT)
            batches = [index.top_k(batch, NEIGHBOURS) for batch in firsts.vectors.split(QUERY_BATCH_SIZE)]
            cosines = torch.cat([cosines for cosines, _ in batches])
            positions = torch.cat([positions for _, positions in batches])
        else:
            cosines, positions = top_k(firsts.vectors, seconds.vectors, NEIGHBOURS)

        first_indices = firsts.readable.repeat(positions.shape[1])
        second_indices = seconds.readable[positions.numpy().ravel()]
        return _Candidates(np.stack([first_indices, second_indices], axis=1), cosines.numpy().ravel())

    def _accept(
        self, firsts: DistinctTexts, seconds: DistinctTexts, candidates: _Candidates, min_similarity: float
    ) -> _Candidates:
        """Turn the candidates' cosines into final scores, and keep those that reach the threshold."""
        threshold = self._threshold(min_similarity)
        if self._reranker:
            listings = [(firsts.listings[a], seconds.listings[b]) for a, b in candidates.pairs.tolist()]
            scores = self._reranker.score(as_model_inputs(listings, self._reranker.spec))
            is_accepted = scores >= threshold
            pairs, cosines = candidates.where(is_accepted)
            # The reranker may be as blind to a difference as the vectors were, so it cannot overrule one.
            similarities = firsts.similarities(seconds, pairs, cosines)
            is_ruled_out = (similarities < cosines) & (similarities < min_similarity)
            return _Candidates(pairs, scores[is_accepted]).where(~is_ruled_out)

        are_two_files = firsts is not seconds
        least_cosine = min(threshold, MIN_COSINE_TO_GAIN) if are_two_files else threshold
        pairs, cosines = candidates.where(candidates.scores >= least_cosine)
        similarities = firsts.similarities(seconds, pairs, cosines)
        verdicts = np.zeros(len(pairs), dtype=int)
        if are_two_files:
            verdicts = ModelNumbers(firsts.listings, seconds.listings).verdicts(pairs)
            similarities = corrected(similarities, verdicts)
        for position, (first, second) in enumerate(pairs.tolist()):
            names = (firsts.listings[first].name, seconds.listings[second].name)
            if verdicts[position] == 0 and _differ_in_numbers(*names):
                similarities[position] -= DIFFERENT_NUMBERS_PENALTY
        return _Candidates(pairs, similarities).where(similarities >= threshold)

    def _is_similar_to_leader(self, texts: DistinctTexts, text: int, leader: int) -> bool:
        """Whether a text is similar enough to the first member of a group of duplicates to join it."""
        if self._reranker or _differ_in_numbers(texts.texts[text], texts.texts[leader]):
            return False
        cosines = np.array([texts.cosine(text, leader)])
        (similarity,) = texts.similarities(texts, np.array([[text, leader]]), cosines)
        return bool(similarity >= self._threshold(MIN_GROUP_SIMILARITY))

    def _threshold(self, min_similarity: float) -> float:
        """The least score to accept: the user's, or else the reranker's own, or else `min_similarity`."""
        if self._min_score is not None:
            return self._min_score
        if self._reranker is None:
            return min_similarity
        spec = self._reranker.spec
        if spec.classes:
            return self._reranker.ensemble.threshold  # type: ignore[return-value]
        if self._reranker.gives_logits:
            return 0.0
        return spec.low + MIN_SHARE_OF_SCALE * (spec.high - spec.low)


def _with_copies(neighbours: _Candidates, copies: np.ndarray) -> _Candidates:
    """Add the pairs of identical texts before the nearest neighbours, with a cosine of 1.

    Vectors miss the copies that the model cannot read.
    """
    pairs = np.concatenate([copies, neighbours.pairs])
    cosines = np.concatenate([np.ones(len(copies), dtype=np.float32), neighbours.scores])
    pair_ids = pairs[:, 0] * (pairs.max(initial=0) + 1) + pairs[:, 1]
    _, first_occurrences = np.unique(pair_ids, return_index=True)
    return _Candidates(pairs, cosines).where(np.sort(first_occurrences))


def _differ_in_numbers(first: str, second: str) -> bool:
    """Whether each text has a number that the other lacks."""
    first_numbers = set(NUMBER.findall(first))
    second_numbers = set(NUMBER.findall(second))
    return bool(first_numbers - second_numbers and second_numbers - first_numbers)
