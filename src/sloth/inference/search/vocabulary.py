"""Which texts, and which parts of them, a model's vocabulary cannot represent.

A tokenizer turns whatever it lacks into one unknown token. Two different emoji, or two Thai sentences, then
get the very same vector, and their similarity of 1.0 says nothing about them.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sloth.runtime.legibility import UNREADABLE, lost_shares
from sloth.runtime.predictor import Predictor
from sloth.runtime.tokenizer import Tokenizer, in_chunks

OVERLONG_WORD = re.compile(r"\b\w{101}")  # WordPiece gives up on a word of more than 100 characters


class UnknownWords(NamedTuple):
    """The words of one text that became the unknown token."""

    words: frozenset[str]
    share: float  # of the text's tokens


class Coverage(NamedTuple):
    """How well a model's vocabulary covers some texts.

    Attributes:
        are_unreadable: For each text, whether so much of it is lost that its vector is meaningless.
        unknown_words: By the text's index, the unknown words of those texts that have any.
    """

    are_unreadable: np.ndarray
    unknown_words: dict[int, UnknownWords]


def vocabulary_coverage(texts: Sequence[str], predictor: Predictor) -> Coverage:
    """Find the texts that a model cannot read, and the unknown words in the others.

    A text is unreadable if most of it is in a script that the vocabulary lacks or only spells out, or if it
    has unknown tokens and no letter or digit beside them.

    Args:
        texts: The texts to check.
        predictor: The model.

    Returns:
        What the vocabulary misses in each text.
    """
    tokenizer = predictor.tokenizer
    are_unreadable = np.zeros(len(texts), dtype=bool)
    unknown_words = {}

    suspects = [index for index, text in enumerate(texts) if _may_have_unknown_tokens(text)]
    for indices in in_chunks(suspects, lambda index: len(texts[index])):
        chunk = [texts[index] for index in indices]
        are_unreadable[indices] = _are_in_unknown_script(chunk, predictor)
        for index, (known, unknown) in zip(indices, _split_tokens(chunk, tokenizer), strict=True):
            if unknown:
                share = len(unknown) / (len(known) + len(unknown))
                unknown_words[index] = UnknownWords(frozenset(map(str.casefold, unknown)), share)
            has_known_word = any(map(str.isalnum, "".join(known)))
            if not known or (unknown and not has_known_word):
                are_unreadable[index] = True
    return Coverage(are_unreadable, unknown_words)


def _may_have_unknown_tokens(text: str) -> bool:
    """A quick test that spares plain English a second pass through the tokenizer."""
    return not text.isascii() or (len(text) > 100 and OVERLONG_WORD.search(text) is not None)


def _are_in_unknown_script(texts: list[str], predictor: Predictor) -> np.ndarray:
    tokenizer = predictor.tokenizer
    are_lost = lost_shares(texts, tokenizer) > UNREADABLE
    lexicon = predictor.spec.lexicon
    if lexicon and are_lost.any():
        # Fine-tuning teaches a model the words of its training texts, even if it has to spell them out.
        are_lost &= lexicon.are_nonsense(texts, tokenizer)
    return are_lost


def _split_tokens(texts: list[str], tokenizer: Tokenizer) -> Iterator[tuple[list[str], list[str]]]:
    """Yield, for each text, the pieces of it that became known tokens and those that became unknown ones."""
    encodings = tokenizer.backend.encode_batch(texts, add_special_tokens=False)
    for text, encoding in zip(texts, encodings, strict=True):
        known = []
        unknown = []
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token_id == tokenizer.unknown_id:
                unknown.append(text[start:end].strip())
            else:
                known.append(text[start:end])
        yield known, unknown
