"""Matching the names of columns, whatever their case, spacing and punctuation."""

import unicodedata
from collections.abc import Sequence

import regex

LETTER = r"\p{L}\p{Nl}\p{No}"
WORD_OR_NUMBER = regex.compile(rf"[{LETTER}][{LETTER}\p{{M}}]*|\d+")
CAMEL_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")


def folded(text: str) -> str:
    """Case-fold and Unicode-normalise a text, for comparing it with others."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def words(name: str) -> list[str]:
    """Split a column name into lower-case words and numbers: `pair_ID` and `pairId` give pair and id."""
    return WORD_OR_NUMBER.findall(folded(CAMEL_HUMP.sub(" ", name)))


def name_key(name: str) -> str:
    """Reduce a column name to a key that ignores case, spacing and punctuation."""
    return "".join(words(name)) or name


def find_name(name: str, names: Sequence[str]) -> int | None:
    """Find a column among the names of a table's columns, or of a row's keys.

    Args:
        name: The exact name. Failing that, one that differs in case, spacing or punctuation. Failing that,
            the last part of a nested field's name, such as `text` for `data.text`.
        names: The names to look among.

    Returns:
        The column's position, or None if there is no such column.
    """
    if name in names:
        return names.index(name)
    keys = list(map(name_key, names))
    if name_key(name) in keys:
        return keys.index(name_key(name))
    nested = [position for position, other in enumerate(names) if other.endswith(f".{name}")]
    if len(nested) == 1:
        return nested[0]
    return None
