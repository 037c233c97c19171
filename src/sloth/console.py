"""Results go to stdout. Progress goes to the logger `sloth`, and from there to stderr."""

import logging
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic
from typing import Any, TypeVar

from rich.console import Console

from sloth.errors import SlothWarning

Item = TypeVar("Item")
SECONDS_BETWEEN_LINES = 60  # of progress

# Markup is off: users' text stays text.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


class StderrHandler(logging.Handler):
    """Silent where the program's own logging shows the record already."""

    def emit(self, record: logging.LogRecord) -> None:
        streams = [getattr(each, "stream", None) for each in logging.root.handlers if log.propagate]
        if sys.stderr not in streams and sys.stdout not in streams:
            prefix = "Warning: " if record.levelno == logging.WARNING else ""
            stderr.print(prefix + record.getMessage(), soft_wrap=True)


log = logging.getLogger("sloth")
log.addHandler(StderrHandler())
log.setLevel(log.level or logging.INFO)


def speak_as_a_command() -> None:
    """For a process of sloth's own: plain lines, whatever a dependency does to the root logger."""
    log.propagate, usual = False, warnings.showwarning

    def show(message: Any, *details: Any, **more: Any) -> None:
        log.warning(message) if isinstance(message, SlothWarning) else usual(message, *details, **more)

    warnings.showwarning = show


@contextmanager
def silenced(warnings_too: bool = False) -> Iterator[None]:
    level = log.level
    log.setLevel(logging.ERROR if warnings_too else logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def shell_word(value: str | Path) -> str:
    """For a command that the user may paste."""
    return shlex.quote(str(value))


def with_progress(chunks: Iterable[list[Item]], rows: int, done: str) -> Iterator[list[Item]]:
    """Silent unless the work is long."""
    count, last_line = 0, monotonic()
    for chunk in chunks:
        if count and monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            log.info(f"{done} {count:,} of {rows:,} rows.")
            last_line = monotonic()
        yield chunk
        count += len(chunk)
