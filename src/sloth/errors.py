"""The error that a user can put right, and how it is worded."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class SlothError(Exception):
    """A mistake in the input or the set-up. The message gives the cause and the cure."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that names the closest known word, or else all of them."""
    known = list(known)
    if closest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {closest[0]}?"
    return f"Choose from: {', '.join(known)}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SlothError(
            f"This needs {module}, which comes with the '{extra}' extra: "
            f"in the sloth checkout, run pip install '.[{extra}]'."
        ) from error
