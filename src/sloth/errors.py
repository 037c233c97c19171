"""Errors that a user can put right: ending a command on one, and naming options in their messages.

One option has several spellings: `--encoding cp1252`, `dataset.encoding=cp1252` and `encoding="cp1252"`.
Code that raises an error calls `setting`, `flag` or `dataset_key`, and gets its caller's spelling.
"""

import errno
import importlib
import json
import os
import re
import shlex
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from sloth.runtime.errors import SlothError, SlothWarning, suggest  # noqa: F401

Value = str | bool | Sequence[str]
Spelling = Callable[[str, Value], str]  # how a Python function takes an option and its value

DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

_spelling: ContextVar[Spelling | None] = ContextVar("spelling", default=None)


class Interrupted(BaseException):
    """The exception for a stop signal. Like Ctrl-C, it passes through `except Exception` and ends a sweep."""

    def __init__(self, number: int, advice: str = "") -> None:
        super().__init__(number, advice)
        self.number = number
        self.advice = advice
        self.status = 128 + number

    def __str__(self) -> str:
        return f"Interrupted by {signal.Signals(self.number).name}. {self.advice}".strip()


@contextmanager
def user_errors() -> Iterator[None]:
    """End a command with a short message and a non-zero status, in place of a traceback."""
    try:
        try:
            yield
        finally:
            _flush_results()
    except SlothError as error:
        sys.exit(f"error: {error}")
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        sys.exit(1)
    except OSError as error:
        if "No usable temporary directory" in str(error):  # how a full disk looks to a library being imported
            sys.exit("error: No folder has room for temporary files. Free some space, or set TMPDIR.")
        if error.errno not in DISK_FULL_ERRORS:
            raise
        sys.exit(f"error: Could not write {error.filename or 'the output'}: {error.strerror}.")
    except Interrupted as error:
        print(error, file=sys.stderr)
        sys.exit(error.status)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)


@contextmanager
def unwinding_on_stop_signals() -> Iterator[None]:
    """Turn SIGTERM and SIGHUP into `Interrupted`, so that `finally` blocks can remove half-written files."""
    has_ended = threading.Event()

    def interrupt(number: int, _: object) -> None:
        # A second signal must not cut the tidying short.
        if not (has_ended.is_set() or isinstance(sys.exception(), Interrupted)):
            threading.Thread(target=repeat, args=(number,), daemon=True).start()
            raise Interrupted(number)

    def repeat(number: int) -> None:
        # The exception is lost if it is raised in a finaliser, or in a library that swallows it.
        if not has_ended.wait(1):
            os.kill(os.getpid(), number)

    def report_lost(lost: "sys.UnraisableHookArgs") -> None:
        if not isinstance(lost.exc_value, Interrupted):  # which is about to be repeated
            sys.__unraisablehook__(lost)

    sys.unraisablehook = report_lost
    for name in ("SIGTERM", "SIGHUP"):
        number = getattr(signal, name, None)  # Windows has no SIGHUP
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores it
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        has_ended.set()


def _flush_results() -> None:
    try:
        sys.stdout.flush()
    except OSError:
        # Python would try again as it exits, and complain in its own words.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise


def setting(key: str, value: Value) -> str:
    """Format an option for an error message, both as a command's flag and as a key of `sloth train`."""
    spelling = _spelling.get()
    if spelling:
        return spelling(key, value)
    return f"{flag(key, value)} (in training, {dataset_key(key, value)})"


def flag(key: str, value: Value) -> str:
    """Spell an option of the commands, such as `--task NAME`, for an error message."""
    spelling = _spelling.get()
    if spelling:
        return spelling(key, value)
    if isinstance(value, bool):
        return f"--{key}" if value else f"--no-{key}"
    if isinstance(value, str):
        value = [value]
    return " ".join(f"--{key} {shlex.quote(word)}" for word in value or [""])


def dataset_key(key: str, value: Value) -> str:
    """Spell a `dataset` key of training, such as `dataset.dev=FILE`, for an error message."""
    spelling = _spelling.get()
    if spelling:
        return spelling(key, value)
    if isinstance(value, bool):
        return f"dataset.{key}={str(value).lower()}"
    if isinstance(value, str):
        return f"dataset.{key}={shlex.quote(value)}"
    if all(word.isupper() and len(word) == 1 for word in value):  # placeholders, as in [A,B]
        return f"dataset.{key}=[{','.join(value)}]"
    as_list = json.dumps(list(value), ensure_ascii=False, separators=(",", ":"))
    return f"dataset.{key}={shlex.quote(as_list)}"


def where_setting(column: str, values: Sequence[str]) -> str:
    """Spell the option that keeps the rows with some values in a column, for an error message."""
    spelling = _spelling.get()
    if spelling:
        condition: Any = {column: list(values)}
        return spelling("where", condition)
    flags = flag("where", [f"{column}={value}" for value in values])
    # Hydra allows few characters in a key, and a column is found whatever its punctuation.
    key = "where." + re.sub(r"\W", "_", column)
    in_training = dataset_key(key, values[0] if len(values) == 1 else values)
    return f"{flags} (in training, +{in_training})"


@contextmanager
def options_spelled(spelling: Spelling) -> Iterator[None]:
    """Make messages in the block spell options as Python arguments. If calls nest, the outermost wins."""
    token = _spelling.set(_spelling.get() or spelling)
    try:
        yield
    finally:
        _spelling.reset(token)


def as_argument(key: str, value: Value) -> str:
    """Spell an option as a keyword argument, such as `encoding="cp1252"`."""
    return f"{key}={_python_literal(value)}"


def as_fit_argument(key: str, value: Value) -> str:
    """Spell an option as `sloth.fit` takes it, such as `dataset={"encoding": "cp1252"}`."""
    return f'dataset={{"{key}": {_python_literal(value)}}}'


def _python_literal(value: Value) -> str:
    return str(value) if isinstance(value, bool) else json.dumps(value, ensure_ascii=False)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SlothError(
            f"This needs {module}, which comes with the '{extra}' extra: "
            f"in the sloth checkout, run pip install '.[{extra}]'."
        ) from error
