"""A file or a pipe, compressed or not, as bytes or lines that can be read more than once."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

from sloth.errors import SlothError, setting, suggest

MAX_LINE_CHARS = 10_000_000
# Python writes these two in the machine's byte order, unless it is told the file's.
BYTE_ORDERS = {
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF32_LE), "-le"),
    **dict.fromkeys((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE), "-be"),
}


class InputFile:
    def __init__(self, source: str | Path, encoding: str | None = None) -> None:
        self.name = "standard input" if source == "-" else str(source)
        self.path = Path(source).expanduser()
        self._given_encoding = encoding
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
    def text(self) -> Iterator[IO[str]]:
        encoding = self.encoding
        try:
            with self.open() as file, io.TextIOWrapper(file, encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            at, raw = getattr(error, "start", 0), getattr(error, "object", b"")
            near = str(raw[max(at - 20, 0) : at + 20])[1:]
            raise SlothError(
                f"{self.name} is not {encoding.upper()} near {near}, and sloth does not guess an encoding. "
                f"Save it as UTF-8, or name its own: {setting('encoding', 'cp1252')} for Excel's CSV in "
                "Western Europe and the Americas, cp1250 in Central Europe, cp1251 for Cyrillic."
            ) from error

    def read(self, most_chars: int = -1) -> str:
        with self.text() as text:
            return text.read(most_chars).removeprefix("\ufeff")

    def lines(self) -> Iterator[str]:
        with self.text() as text:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise SlothError(
                        f"{self.name}, line {number:,}, is over the limit of {MAX_LINE_CHARS:,} characters. "
                        "Save the table with one row on each line, and shorten any longer text."
                    )
                # On any line, because files joined with `cat` have a mark where each one began.
                yield line.removeprefix("\ufeff")

    @cached_property
    def encoding(self) -> str:
        """The one that the file's byte-order mark names; else the given one, or UTF-8. None is guessed."""
        given = self._given_encoding
        try:
            "".encode(given or "utf-8")
        except LookupError as error:
            raise SlothError(f"{given} is no encoding. Try utf-8, utf-16, cp1252 or cp1251.") from error
        if marked := self._mark()[0]:
            return marked.replace("_", "-")
        head = self.head()
        # Such a file may be valid UTF-8. In UTF-16, each line ends with a null byte at least.
        if not given and head.count(0) >= max(head.count(b"\n"), 1):
            raise SlothError(
                f"{self.name} holds null bytes: it is no table in a known format, or is UTF-16 without a "
                f"byte-order mark. If it is text, name its encoding: {setting('encoding', 'utf-16-le')}."
            )
        if given and not codecs.lookup(given).name.startswith("utf") and self._has_utf8():
            raise SlothError(  # the option was meant for another file of the same command
                f"{self.name} is UTF-8, which {given} would garble. Leave {setting('encoding', given)} out, "
                "and save any file that needs it as UTF-8."
            )
        return given or "utf-8"

    def _has_utf8(self) -> bool:
        with suppress(SlothError):
            return sum(not line.isascii() for line in InputFile(self.path, "utf-8").lines()) > 0
        return False

    def written_as(self) -> tuple[bytes, str]:
        """The byte-order mark and the codec that give its text back as the same bytes."""
        mark = self._mark()[1]
        return mark, self.encoding + BYTE_ORDERS.get(mark, "")

    def _mark(self) -> tuple[str | None, bytes]:
        from charset_normalizer.utils import identify_sig_or_bom

        return identify_sig_or_bom(self.head())
