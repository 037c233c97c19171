"""An answer for every row: its group of duplicates, or its match in another file."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sloth.console import log
from sloth.data.examples import Examples
from sloth.data.tables import Row, count_of
from sloth.inference.search.approximate import NARROW, Approximate
from sloth.inference.search.duplicates import Sides, are_many, encode_distinct, group_copies
from sloth.inference.search.neighbours import top_k
from sloth.inference.search.scorers import Embedder, Reranker

NEIGHBOURS = 10
# The least cosine. Duplicates say the same, where two catalogues describe one thing in their own ways.
IN_A_GROUP, FOR_A_MATCH = 0.9, 0.6
OTHER_NUMBERS = 0.2  # what a cosine loses for them


def differ_in_numbers(first: str, second: str) -> bool:
    """Whether each has one that the other lacks. Two models, sizes or orders have all but the same vector."""
    ours, theirs = ({*re.findall(r"\d+", text)} for text in (first, second))
    return bool(ours - theirs and theirs - ours)


@dataclass(frozen=True)
class Matcher:
    embedder: Embedder
    judge: Reranker | None = None  # which then scores the neighbours, and `least` is of its score
    least: float | None = None
    exact: bool = False

    def groups(self, examples: Examples) -> list[int]:
        """Numbered from 1, in the order of their first rows. Each text is close to its group's first."""
        copies = group_copies(examples)
        vectors, _ = encode_distinct(self.embedder, examples, copies, "different texts")
        leaders, least = np.arange(len(copies)), self._least(IN_A_GROUP)
        scores, places = self._neighbours((examples, examples), (copies, copies), vectors, vectors, least)
        # Not by chains, which would join texts that are nothing alike.
        for text, place in zip(*np.nonzero((scores >= least) & (places < leaders[:, None])), strict=True):
            leader = leaders[other := places[text, place]]
            is_close = leader == other or (
                not self.judge
                and vectors[text] @ vectors[leader] >= least
                and not differ_in_numbers(*(examples.texts[copies[each][0]][0] for each in (text, leader)))
            )
            if leaders[text] == text and is_close:
                leaders[text] = leader
        firsts = np.arange(len(examples))
        for rows, leader in zip(copies, leaders, strict=True):
            firsts[rows] = copies[leader][0]
        groups = np.unique(firsts, return_inverse=True)[1] + 1
        log.info(
            f"{count_of(len(groups), 'row')} in {count_of(groups.max(), 'group')}, at {least:g} or more."
        )
        return groups.tolist()

    def matches(self, sides: Sides, one_to_one: bool) -> list[Row]:
        """For each row of the first, its match's id and text and their score; or nothing."""
        copies = _, theirs = group_copies(sides[0]), group_copies(sides[1])
        (vectors, _), (others, _) = (
            encode_distinct(self.embedder, side, own, "different texts")
            for side, own in zip(sides, copies, strict=True)
        )
        least, found = self._least(FOR_A_MATCH), list[Row]([[None] * 3] * len(sides[0]))
        scores, places = self._neighbours(sides, copies, vectors, others, least)
        waiting, free = ([rows[::-1] for rows in side] for side in copies)
        for cell in np.argsort(-scores, axis=None, kind="stable")[: np.count_nonzero(scores >= least)]:
            text, other = cell // scores.shape[1], places.flat[cell]
            while waiting[text] and free[other]:
                match = free[other].pop() if one_to_one else theirs[other][0]
                score = round(float(scores.flat[cell]), 6)
                found[waiting[text].pop()] = [sides[1].ids[match], *sides[1].texts[match], score]
        matched = sum(score is not None for *_, score in found)
        log.info(f"{matched:,} of {len(found):,} rows have a match, at {least:g} or more.")
        return found

    def _neighbours(
        self, sides: Sides, copies: tuple[list[list[int]], ...], vectors: Tensor, others: Tensor, least: float
    ) -> tuple[np.ndarray, np.ndarray]:
        if not (len(vectors) and len(others)):
            return np.empty((len(vectors), 0)), np.empty((len(vectors), 0), int)
        if self.exact or not are_many(vectors, others):
            scores, places = top_k(vectors, others, NEIGHBOURS)
        else:
            index = Approximate(others, NARROW)
            scores, places = map(
                torch.cat, zip(*(index.top_k(part, NEIGHBOURS) for part in vectors.split(2**14)), strict=True)
            )
        firsts, seconds = (
            [side.texts[rows[0]][0] for rows in own] for side, own in zip(sides, copies, strict=True)
        )
        if not self.judge:
            cosines, found = scores.clamp(max=1).numpy(), places.numpy()
            for text, rank in np.argwhere(cosines >= least).tolist():
                if differ_in_numbers(firsts[text], seconds[found[text, rank]]):
                    cosines[text, rank] -= OTHER_NUMBERS
            return cosines, found
        pairs = [
            (text, seconds[place]) for text, own in zip(firsts, places.tolist(), strict=True) for place in own
        ]
        judged, order = torch.from_numpy(self.judge.score(pairs)).view(places.shape).sort(descending=True)
        return judged.numpy(), places.gather(1, order).numpy()

    def _least(self, cosine: float) -> float:
        if self.least is not None or not self.judge:
            return cosine if self.least is None else self.least
        if (spec := self.judge.spec).classes:
            return self.judge.ensemble.threshold  # type: ignore[return-value]
        return 0.0 if self.judge.gives_logits else spec.low + 0.8 * (spec.high - spec.low)
