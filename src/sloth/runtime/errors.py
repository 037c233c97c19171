"""The error and the warning for a user's mistakes."""

import difflib
from collections.abc import Iterable


class SlothError(Exception):
    """A mistake in the input or the set-up. The message gives the cause and the fix."""


class SlothWarning(UserWarning):
    """A warning that the work goes on, but probably not as the caller meant."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Write a sentence for an error message that names the closest known word, or else lists them all."""
    known = list(known)
    closest = difflib.get_close_matches(word, known, n=1)
    if closest:
        return f"Did you mean {closest[0]}?"
    return f"Choose from: {', '.join(known)}."
