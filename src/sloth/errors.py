"""The error that a user can put right, and how it is worded."""

import difflib
import importlib
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class SlothError(Exception):
    """A mistake in the input or the set-up. The message gives the cause and the cure."""


class Interrupted(BaseException):
    """A signal stopped the run. Like Ctrl-C, it passes through `except Exception`, and so ends a sweep."""

    def __init__(self, number: int, advice: str = "") -> None:
        super().__init__(number, advice)
        self.number, self.advice = number, advice
        self.status = 128 + number

    def __str__(self) -> str:
        return f"Interrupted by {signal.Signals(self.number).name}. {self.advice}".strip()


@contextmanager
def user_errors() -> Iterator[None]:
    """End a command with a short message and a non-zero status, in place of a traceback."""
    try:
        yield
    except SlothError as error:
        sys.exit(f"error: {error}")
    except Interrupted as error:
        print(error, file=sys.stderr)
        sys.exit(error.status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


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
