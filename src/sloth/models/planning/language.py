"""Checking whether a backbone's vocabulary suits the language of the texts."""

import re
from collections.abc import Sequence
from itertools import chain
from statistics import fmean

from sloth.errors import SlothError
from sloth.runtime.legibility import LATIN, UNREADABLE, lost_shares, words_in
from sloth.runtime.tokenizer import Tokenizer

# Common in English, and rare in other languages.
ENGLISH = "the and of is it you that this with for my i have are not what how be can your from but they we"
ENGLISH_WORDS = frozenset(ENGLISH.split())
MIN_SPLIT_SHARE = 0.4  # an English vocabulary splits at least this share of a foreign text's words
# A product's name is full of brands, which are split too. What shows it to be English is its share
# of long words that the vocabulary has whole.
LONG_WORD_LETTERS = 5
LONG_WORD_SHARE = 0.2
# A model number, such as KX-TG4B, is in no language.
CODE = re.compile(r"(?<![A-Za-z0-9-])[A-Za-z-]*[0-9][A-Za-z0-9-]*")

# The shares of the texts that call for a multilingual model. In Latin letters, slang passes for foreign.
OTHER_SCRIPT_SHARE = 0.02
OTHER_LANGUAGE_SHARE = 0.06
MAX_UNREADABLE_SHARE = 0.2


def not_english(texts: Sequence[str], english: Tokenizer) -> str | None:
    """Describe the evidence that many of the texts are not English, or return None if there is none.

    Args:
        texts: A sample of the texts.
        english: The tokenizer of an English model.
    """
    texts = [CODE.sub(" ", text) for text in texts]
    rows = [[word.lower() for word in words_in(text) if word[:1].isalpha()] for text in texts]
    rows = [words for words in rows if words]
    if not rows:
        return None
    pieces = english.pieces(set(chain(*rows)))

    def is_other_script(words: list[str]) -> bool:
        other_letters = sum(len(word) for word in words if not LATIN.match(word))
        return other_letters > sum(map(len, words)) / 2

    def is_other_language(words: list[str]) -> bool:
        split_words = [word for word in words if len(pieces[word]) > 1]
        long_words = [word for word in words if len(pieces[word]) == 1 and len(word) >= LONG_WORD_LETTERS]
        if len(long_words) >= LONG_WORD_SHARE * len(words):
            return False
        english_words = [word for word in words if word in ENGLISH_WORDS]
        is_spelled_out = len(split_words) >= max(MIN_SPLIT_SHARE * len(words), 2)
        return is_spelled_out and len(english_words) < len(words) / 10

    share = fmean(map(is_other_script, rows))
    if share >= OTHER_SCRIPT_SHARE:
        return f"{share:.0%} of the texts are not in Latin letters"
    share = fmean(map(is_other_language, rows))
    if share >= OTHER_LANGUAGE_SHARE:
        return f"{share:.0%} of the texts or more are not English"
    return None


def check_can_read(name: str, texts: Sequence[str], tokenizer: Tokenizer, hint: str) -> None:
    """Raise SlothError, with a `hint`, if a model's vocabulary lacks the script of many of the texts."""
    if not texts:
        return
    share = (lost_shares(texts, tokenizer) > UNREADABLE).mean()
    if share > MAX_UNREADABLE_SHARE:
        raise SlothError(
            f"{name} cannot read {share:.0%} of these texts: its vocabulary lacks their script. {hint} "
            "To train it all the same, set backbone.check_language=false."
        )
