"""Whether a vocabulary suits the texts."""

from collections.abc import Sequence
from itertools import chain

from sloth.errors import SlothError
from sloth.runtime.legibility import LATIN, UNREADABLE, lost_shares, words_in
from sloth.runtime.tokenizer import Tokenizer

# Common in English, and rare in other languages.
ENGLISH = "the and of is it you that this with for my i have are not what how be can your from but they we"
SPELLED_OUT = 0.4  # the share of a foreign text's words that an English vocabulary splits, at the least
# The shares of the texts that call for a multilingual model. In Latin letters, slang passes for foreign.
OTHER_SCRIPTS, OTHER_LANGUAGES = 0.02, 0.06
MOST_UNREADABLE = 0.2


def not_english(texts: Sequence[str], english: Tokenizer) -> str | None:
    """What shows that the texts are not English, if anything does."""
    rows = [[word.lower() for word in words_in(text) if word[:1].isalpha()] for text in texts]
    rows, common = list(filter(None, rows)), set(ENGLISH.split())
    pieces = english.pieces(set(chain(*rows)))

    def is_other_script(words: list[str]) -> bool:
        return 2 * sum(len(word) for word in words if not LATIN.match(word)) > sum(map(len, words))

    def is_other_language(words: list[str]) -> bool:
        split = sum(len(pieces[word]) > 1 for word in words)
        return (
            split >= max(SPELLED_OUT * len(words), 2)
            and sum(map(common.__contains__, words)) < len(words) / 10
        )

    if rows and (share := sum(map(is_other_script, rows)) / len(rows)) >= OTHER_SCRIPTS:
        return f"{share:.0%} of the texts are not in Latin letters"
    if rows and (share := sum(map(is_other_language, rows)) / len(rows)) >= OTHER_LANGUAGES:
        return f"{share:.0%} of the texts or more are not English"
    return None


def check_can_read(name: str, texts: Sequence[str], tokenizer: Tokenizer, cure: str) -> None:
    if texts and (share := (lost_shares(texts, tokenizer) > UNREADABLE).mean()) > MOST_UNREADABLE:
        raise SlothError(
            f"{name} cannot read {share:.0%} of these texts: its vocabulary lacks their script. {cure} "
            "To train it all the same, set backbone.check_language=false."
        )
