"""Texts as hurried people write them."""

import random
import re
from collections.abc import Callable, Iterable, Sequence

from sloth.data.examples import Texts
from sloth.tables.names import LONG_WORD

SHARE = 0.1  # of a text's words, and one at least


def with_typos(text: str, draw: random.Random) -> str:
    """Two letters swapped, one lost or one doubled."""
    for word in _some(LONG_WORD.finditer(text), draw):
        at = draw.randrange(word.start() + 1, word.end() - 1)
        a, b = text[at], text[at + 1]
        text = text[:at] + draw.choice([b + a, b, a + a + b]) + text[at + 2 :]
    return text


def in_another_case(text: str, draw: random.Random) -> str:
    return draw.choice(
        [each for each in (text.upper(), text.lower(), text.title()) if each != text] or [text]
    )


def with_words_dropped(text: str, draw: random.Random) -> str:
    words = list(re.finditer(r"\S+\s*", text))
    for word in _some(words, draw) if len(words) > 1 else ():
        text = text[: word.start()] + text[word.end() :]
    return text.strip()


NOISES: dict[str, Callable[[str, random.Random], str]] = {
    "typos": with_typos,
    "case": in_another_case,
    "dropped_words": with_words_dropped,
}


def noisy(rows: Sequence[Texts], noise: str) -> list[Texts]:
    """The text alone decides, so that every model meets the same mistakes."""
    return [tuple(NOISES[noise](text, random.Random(text)) for text in row) for row in rows]


def _some(words: Iterable[re.Match[str]], draw: random.Random) -> list[re.Match[str]]:
    """The last first, so that changing one does not move the others."""
    found = list(words)
    chosen = draw.sample(found, min(max(round(SHARE * len(found)), 1), len(found)))
    return sorted(chosen, key=lambda word: -word.start())
