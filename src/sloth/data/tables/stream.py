"""A file or a pipe, compressed or not, as bytes or lines that can be read more than once."""

import gzip
import io
import math
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import filterfalse
from pathlib import Path
from typing import IO, Any

from sloth.data.tables.table import MAX_LINE_CHARS
from sloth.errors import SlothError, setting, suggest

UNMARKED_ENCODINGS = ["utf_8", "cp1252"]  # in order of preference
BLOCK_BYTES = 2**16
# What other encodings turn into when read as Windows-1252: whole words of accents, or UTF-8's "Ã©".
NOT_WESTERN = re.compile(r"[À-ÿ]{4}|(?:[ƒ‚][^\s]){3}|[ÂÃ][\xa0-¿]|â€|[a-z][³¹][a-z]")


class Stream:
    def __init__(self, source: str | Path) -> None:
        self.name = "standard input" if source == "-" else str(source)
        self.path = Path(source).expanduser()
        if source == "-":
            if sys.stdin.isatty():
                raise SlothError("Nothing is piped to standard input. Pipe a table in, or name a file.")
            self._spool(sys.stdin.buffer)
        elif self.path.is_fifo():
            with self.path.open("rb") as pipe:
                self._spool(pipe)
        elif not self.path.exists():
            beside = sorted(str(path) for path in self.path.parent.glob(f"*{self.path.suffix}"))
            hint = suggest(self.name, beside) if 0 < len(beside) <= 20 else "Check the path."
            raise SlothError(f"There is no file {self.name}. {hint}")

    def _spool(self, pipe: IO[bytes]) -> None:
        """Keep what a pipe holds on disk, for as long as anything can still read it."""
        try:
            with tempfile.NamedTemporaryFile(prefix="sloth-", delete=False) as copy:
                self.path = Path(copy.name)
                weakref.finalize(self, self.path.unlink, missing_ok=True)
                shutil.copyfileobj(pipe, copy)
        except OSError as error:
            raise SlothError(
                f"Could not keep a temporary copy of {self.name}: {error.strerror or error}. "
                "Point TMPDIR at a folder with more room, or name a file."
            ) from error

    @contextmanager
    def open(self) -> Iterator[Any]:
        try:
            with self.path.open("rb") as file:
                yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise SlothError(f"{self.name} is a damaged gzip file ({error}). Copy it again.") from error
        except OSError as error:
            raise SlothError(f"Could not read {self.name}: {error.strerror or error}.") from error

    def head(self) -> bytes:
        with self.open() as file:
            return file.read(4096)

    @contextmanager
    def text(self, encoding: str) -> Iterator[IO[str]]:
        try:
            with self.open() as file, io.TextIOWrapper(file, encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            raise self._not_in(encoding.upper()) from error

    def lines(self, encoding: str) -> Iterator[str]:
        with self.text(encoding) as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise SlothError(
                        f"{self.name}, line {number:,}, is over the limit of {MAX_LINE_CHARS:,} characters. "
                        "Save the table with one row on each line, and shorten any longer text."
                    )
                # On any line, because files joined with `cat` have a mark where each one began.
                yield line.removeprefix("\ufeff")

    def encoding(self, given: str | None) -> str:
        """The given or marked encoding; else UTF-8; else Windows-1252, if that gives a Western language."""
        from charset_normalizer.utils import identify_sig_or_bom

        if given:
            try:
                "".encode(given)
            except LookupError as error:
                raise SlothError(f"{given} is no encoding. Try utf-8, utf-16, cp1252 or cp1251.") from error
            return given
        head = self.head()
        marked, _ = identify_sig_or_bom(head)
        if not marked and head.count(0) > len(head) / 10:
            raise SlothError(
                f"{self.name} is not a table in a known format, or is UTF-16 without a byte-order mark. "
                f"For the latter, pass {setting('encoding', 'utf-16-le')}."
            )
        return (marked or self._unmarked_encoding()).replace("_", "-")

    def _unmarked_encoding(self) -> str:
        """From the first block that is not ASCII. `text` refuses a file that goes on in another encoding."""
        from charset_normalizer import from_bytes

        with self.open() as file:
            sample = next(filterfalse(bytes.isascii, iter(partial(file.read, BLOCK_BYTES), b"")), None)
            if sample is None:
                return "utf_8"
            sample += file.readline(4 * MAX_LINE_CHARS)  # so as not to end inside a character
        # No threshold: the library's measure of garble also turns away Finnish, and prices in pounds.
        matches = from_bytes(
            sample, cp_isolation=UNMARKED_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
        )
        encoding = min((match.encoding for match in matches), key=UNMARKED_ENCODINGS.index, default=None)
        if encoding is None or (encoding == "cp1252" and self._is_garbled_in(encoding)):
            raise self._not_in("UTF-8 or Windows-1252")
        return encoding

    def _is_garbled_in(self, encoding: str) -> bool:
        with self.text(encoding) as text:
            return any(map(NOT_WESTERN.search, iter(partial(text.read, BLOCK_BYTES), "")))

    def _not_in(self, encodings: str) -> SlothError:
        return SlothError(
            f"{self.name} is not {encodings} throughout. Save it as UTF-8, "
            f"or name its encoding, for example {setting('encoding', 'cp1251')}."
        )
