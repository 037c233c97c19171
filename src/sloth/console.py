"""Console output: results go to stdout, and progress goes through the logger `sloth` to stderr."""

import io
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

# Markup is off, so that brackets in a user's text are printed as they are.
stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)


class StderrHandler(logging.Handler):
    """A log handler that prints to stderr, unless the program's own logging prints the record already."""

    def emit(self, record: logging.LogRecord) -> None:
        if log.propagate:
            root_streams = [getattr(handler, "stream", None) for handler in logging.root.handlers]
            if sys.stderr in root_streams or sys.stdout in root_streams:
                return
        prefix = "Warning: " if record.levelno == logging.WARNING else ""
        stderr.print(prefix + record.getMessage(), soft_wrap=True)


log = logging.getLogger("sloth")
log.addHandler(StderrHandler())
log.setLevel(log.level or logging.INFO)


def speak_as_a_command() -> None:
    """Make sloth's logs and warnings print as plain lines, whatever a library does to the root logger."""
    log.propagate = False
    # On Windows, redirected output would be in a code page that lacks most scripts.
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors=sys.stdout.errors)
    show_other_warning = warnings.showwarning

    def show_warning(message: Any, *arguments: Any, **keywords: Any) -> None:
        if isinstance(message, SlothWarning):
            log.warning(message)
        else:
            show_other_warning(message, *arguments, **keywords)

    warnings.showwarning = show_warning


@contextmanager
def silenced(warnings_too: bool = False) -> Iterator[None]:
    """Hide sloth's progress messages during the block, and optionally its warnings."""
    level = log.level
    log.setLevel(logging.ERROR if warnings_too else logging.WARNING)
    try:
        yield
    finally:
        log.setLevel(level)


def shell_word(value: str | Path) -> str:
    """Quote a value for a shell command that the user may paste."""
    return shlex.quote(str(value))


def with_progress(chunks: Iterable[list[Item]], rows: int, done: str) -> Iterator[list[Item]]:
    """Yield chunks of rows, logging a line such as "Scored 5,000 of 20,000 rows" about once a minute.

    Args:
        chunks: The work, in chunks.
        rows: The number of rows in all chunks.
        done: The verb that starts each line.
    """
    count = 0
    last_logged = monotonic()
    for chunk in chunks:
        if count and monotonic() - last_logged >= SECONDS_BETWEEN_LINES:
            log.info(f"{done} {count:,} of {rows:,} rows.")
            last_logged = monotonic()
        yield chunk
        count += len(chunk)
