"""The error and the warning that a user can put right."""

import difflib
from collections.abc import Iterable


class SlothError(Exception):
    """A mistake in the input or the set-up. The message gives the cause and the cure."""


class SlothWarning(UserWarning):
    """The work goes on, but probably not as the caller meant."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the closest known word, or else all of them."""
    known = list(known)
    if closest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {closest[0]}?"
    return f"Choose from: {', '.join(known)}."
