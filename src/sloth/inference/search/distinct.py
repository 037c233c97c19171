"""The distinct texts of a column with their vectors, and how similar two of them are.

The cosine of two vectors overstates the similarity of texts whose difference the model did not see: unknown
words all become one token, and a long shared beginning outweighs a different ending. This module corrects it.
"""

import os
import re
from collections.abc import Sequence

import numpy as np
import torch

from sloth.console import log
from sloth.data.columns.listings import Listing
from sloth.data.examples import Examples
from sloth.data.tables import count_of
from sloth.data.tables.names import folded
from sloth.inference.search.scorers import Embedder
from sloth.inference.search.vocabulary import vocabulary_coverage
from sloth.runtime.vectors import normalized

UNKNOWN_WORDS_PENALTY = 0.2  # the least that a cosine loses when two texts have different unknown words
SENTENCE_END = re.compile(r"[.!?] |[。！？]")
MAX_CONTEXT_CHARACTERS = 60  # of the shared text that is kept before the point where two long texts diverge


def group_copies(examples: Examples) -> dict[str, list[int]]:
    """Group the rows whose texts differ only in case, spacing or Unicode form.

    Punctuation counts, so "C++" is no copy of "C#". Rows with no text are left out.

    Args:
        examples: Rows of one text each.

    Returns:
        The rows of each distinct text, by its normalised form, in the order of their first rows.
    """
    copies: dict[str, list[int]] = {}
    for row, (text,) in enumerate(examples.texts):
        key = " ".join(folded(text).split())
        copies.setdefault(key, []).append(row)
    empty_rows = copies.pop("", None)
    if empty_rows:
        log.info(f"Left out {count_of(len(empty_rows), 'row')} with no text.")
    return copies


class DistinctTexts:
    """The distinct texts of a column, with a unit vector for each one that the model can read.

    Args:
        embedder: The model.
        examples: Rows of one text each.
        copies: What `group_copies` returned for them.
        noun: What the log calls these texts.

    Attributes:
        keys: The normalised form of each text.
        rows: The rows that hold each text.
        texts: Each text, as its first row spells it.
        listings: Each text with its parts, if it is the row of a catalogue.
        are_truncated: Whether each text's vector holds only its start.
        readable: The indices of the texts that the model can read. The others match only their own copies.
        vectors: The vectors of the readable texts, [readable, width].
    """

    def __init__(
        self,
        embedder: Embedder,
        examples: Examples,
        copies: dict[str, list[int]],
        noun: str = "different texts",
    ) -> None:
        self.keys = list(copies)
        self.rows = list(copies.values())
        self.texts = [examples.texts[rows[0]][0] for rows in self.rows]
        self.listings = [Listing.of(examples.texts[rows[0]]) for rows in self.rows]

        self._embedder = embedder.with_windows(embedder.reads_whole_texts)
        self._embedder.similarity = "cosine"  # by a dot product, a text need not be closest to itself
        self.are_truncated = self._embedder.are_truncated(self.texts)
        self._embedder.log_truncated_texts(self.are_truncated, noun)

        self._are_unreadable, self._unknown_words = vocabulary_coverage(self.texts, embedder.model)
        if self._are_unreadable.any():
            log.info(
                f"The model cannot read {self._are_unreadable.sum():,} of {len(self.texts):,} {noun}, so "
                "those match only their own copies. To compare them by meaning, use a multilingual model."
            )
        self.readable = np.flatnonzero(~self._are_unreadable)
        self.vectors = torch.from_numpy(
            self._embed([self.listings[index] for index in self.readable.tolist()])
        )

    def __len__(self) -> int:
        return len(self.texts)

    def copies_in(self, other: "DistinctTexts") -> np.ndarray:
        """Find the texts that another column has too.

        Args:
            other: The other column.

        Returns:
            [shared texts, 2]: the index of each here, and in `other`.
        """
        other_indices = {key: index for index, key in enumerate(other.keys)}
        pairs = [(index, other_indices[key]) for index, key in enumerate(self.keys) if key in other_indices]
        return np.array(pairs, dtype=np.int64).reshape(-1, 2)

    def cosine(self, first: int, second: int) -> float:
        """Compute the plain cosine of two of these texts.

        Args:
            first: The index of a readable text.
            second: The index of another.

        Returns:
            The cosine of their vectors.
        """
        first_vector, second_vector = self.vectors[self.readable.searchsorted([first, second])]
        return float(first_vector @ second_vector)

    def similarities(self, other: "DistinctTexts", pairs: np.ndarray, cosines: np.ndarray) -> np.ndarray:
        """Lower the cosines of pairs that differ in unknown words or beyond the model's length limit.

        If both texts have unknown words and those differ, the pair loses the share of tokens that are
        unknown, and at least `UNKNOWN_WORDS_PENALTY`. If two texts are the same for the whole of the model's
        window, they are no more similar than what follows.

        Args:
            other: Where the second text of each pair is. It may be this object.
            pairs: [pairs, 2]: the index of a text here, and of one in `other`.
            cosines: The cosine of each pair's vectors.

        Returns:
            Each pair's similarity, which is never above its cosine.
        """
        similarities = np.minimum(cosines, 1)
        key_pairs = [(self.keys[first], other.keys[second]) for first, second in pairs.tolist()]
        for position, cosine in self._cosines_of_endings(key_pairs).items():
            similarities[position] = min(similarities[position], cosine)

        for position, (first, second) in enumerate(pairs.tolist()):
            ours = self._unknown_words.get(first)
            theirs = other._unknown_words.get(second)
            if ours and theirs and ours.words != theirs.words and self.keys[first] != other.keys[second]:
                similarities[position] -= max(UNKNOWN_WORDS_PENALTY, ours.share, theirs.share)
        return np.maximum(similarities, -1)

    def _embed(self, listings: Sequence[Listing]) -> np.ndarray:
        """Embed texts. A listing's name counts as much as its whole, which a description may dominate."""
        vectors = self._embedder.embed([listing[0] for listing in listings])
        named = [index for index, listing in enumerate(listings) if listing.name not in ("", listing[0])]
        if named:
            name_vectors = self._embedder.embed([listings[index].name for index in named])
            vectors[named] = normalized(vectors[named] + name_vectors)
        return vectors

    def _cosines_of_endings(self, pairs: Sequence[tuple[str, str]]) -> dict[int, float]:
        """Compute the cosine of the endings of pairs that differ only beyond the model's length limit.

        The result maps each such pair's position to its cosine.
        """
        window = self._embedder.model.tokenizer.max_length
        prefixes = {}
        for position, (first, second) in enumerate(pairs):
            # A window holds at least as many characters as tokens, so this rules most pairs out at once.
            begin_alike = first[:window] == second[:window]
            if begin_alike and not first.startswith(second) and not second.startswith(first):
                prefixes[position] = os.path.commonprefix([first, second])  # noqa: RUF071 (texts, not paths)
        if not prefixes:
            return {}

        fill_the_window = self._embedder.with_windows(False).are_truncated(list(prefixes.values()))
        endings = {}
        for (position, prefix), fills_the_window in zip(prefixes.items(), fill_the_window, strict=True):
            if fills_the_window:
                start = _start_of_last_sentence(prefix)
                endings[position] = [text[start:] for text in pairs[position]]

        texts = list(dict.fromkeys(text for pair in endings.values() for text in pair))
        vectors = dict(zip(texts, self._embedder.embed(texts), strict=True))
        return {position: float(vectors[a] @ vectors[b]) for position, (a, b) in endings.items()}


def _start_of_last_sentence(text: str) -> int:
    """Where the text's last sentence begins, or its last few words if that sentence is long."""
    earliest = max(len(text) - MAX_CONTEXT_CHARACTERS, 0)
    sentence_starts = [match.end() for match in SENTENCE_END.finditer(text, earliest)]
    if sentence_starts:
        return sentence_starts[-1]
    return max(text.find(" ", earliest) + 1, earliest)
