"""Reading a file or a pipe, compressed or not, as bytes or as lines, any number of times."""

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
GZIP_START = b"\x1f\x8b"
# Python writes UTF-16 and UTF-32 in the machine's byte order, unless the codec's name ends in the file's.
BYTE_ORDERS = {
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF32_LE), "-le"),
    **dict.fromkeys((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE), "-be"),
}


class InputFile:
    """A file, a pipe or standard input, which can be read again from the start.

    Args:
        source: A path, or "-" for standard input.
        encoding: The text encoding, for a file with no byte-order mark. The default is UTF-8.

    Raises:
        SlothError: If there is no such file.
    """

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
            similar = sorted(str(path) for path in self.path.parent.glob(f"*{self.path.suffix}"))
            hint = "Check the path."
            if 0 < len(similar) <= 20:
                hint = suggest(self.name, similar)
            raise SlothError(f"There is no file {self.name}. {hint}")

    def _spool(self, pipe: IO[bytes]) -> None:
        """Copy a pipe's content to a temporary file, which is deleted with this object."""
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
        """Open the file for reading bytes, decompressing gzip."""
        try:
            with self.path.open("rb") as file:
                if file.peek(2).startswith(GZIP_START):
                    yield gzip.GzipFile(fileobj=file)
                else:
                    yield file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise SlothError(f"{self.name} is a damaged gzip file ({error}). Copy it again.") from error
        except OSError as error:
            raise SlothError(f"Could not read {self.name}: {error.strerror or error}.") from error

    def head(self) -> bytes:
        """Read the first few thousand bytes, which are enough to tell the format."""
        with self.open() as file:
            return file.read(4096)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        """Open the file for reading text, turning a decoding error into advice on encodings."""
        encoding = self.encoding
        try:
            with self.open() as file, io.TextIOWrapper(file, encoding, newline="") as text:
                yield text
        except UnicodeError as error:
            offset = getattr(error, "start", 0)
            raw = getattr(error, "object", b"")
            near = str(raw[max(offset - 20, 0) : offset + 20]).removeprefix("b")
            raise SlothError(
                f"{self.name} is not {encoding.upper()} near {near}, and sloth does not guess an encoding. "
                f"Save it as UTF-8, or name its own: {setting('encoding', 'cp1252')} for Excel's CSV in "
                "Western Europe and the Americas, cp1250 in Central Europe, cp1251 for Cyrillic."
            ) from error

    def read(self, max_chars: int = -1) -> str:
        """Read the whole text, or its first `max_chars` characters, without a byte-order mark."""
        with self.text() as text:
            return text.read(max_chars).removeprefix("\ufeff")

    def lines(self) -> Iterator[str]:
        """Yield each line with its ending, and raise SlothError at one that is over the limit."""
        with self.text() as text:
            read_line = partial(text.readline, MAX_LINE_CHARS + 1)
            for number, line in enumerate(iter(read_line, ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise SlothError(
                        f"{self.name}, line {number:,}, is over the limit of {MAX_LINE_CHARS:,} characters. "
                        "Save the table with one row on each line, and shorten any longer text."
                    )
                # Files that were joined with `cat` have a byte-order mark where each one began.
                yield line.removeprefix("\ufeff")

    @cached_property
    def encoding(self) -> str:
        """The text encoding: the one that a byte-order mark names, else the given one, else UTF-8."""
        given = self._given_encoding
        try:
            "".encode(given or "utf-8")
        except LookupError as error:
            raise SlothError(f"{given} is no encoding. Try utf-8, utf-16, cp1252 or cp1251.") from error
        marked_encoding, _ = self._byte_order_mark()
        if marked_encoding:
            return marked_encoding.replace("_", "-")

        head = self.head()
        # UTF-16 can pass for UTF-8, but it has at least one null byte in each line.
        if not given and head.count(0) >= max(head.count(b"\n"), 1):
            raise SlothError(
                f"{self.name} holds null bytes: it is no table in a known format, or is UTF-16 without a "
                f"byte-order mark. If it is text, name its encoding: {setting('encoding', 'utf-16-le')}."
            )
        if given and not codecs.lookup(given).name.startswith("utf") and self._is_utf8_beyond_ascii():
            raise SlothError(  # the option was meant for another file of the same command
                f"{self.name} is UTF-8, which {given} would garble. Leave {setting('encoding', given)} out, "
                "and save any file that needs it as UTF-8."
            )
        return given or "utf-8"

    def _is_utf8_beyond_ascii(self) -> bool:
        with suppress(SlothError):
            # All lines are read, since a later one may turn out not to be UTF-8.
            non_ascii_lines = sum(not line.isascii() for line in InputFile(self.path, "utf-8").lines())
            return non_ascii_lines > 0
        return False

    def written_as(self) -> tuple[bytes, str]:
        """Return the byte-order mark and the codec that would write the file's text as the same bytes."""
        _, mark = self._byte_order_mark()
        return mark, self.encoding + BYTE_ORDERS.get(mark, "")

    def _byte_order_mark(self) -> tuple[str | None, bytes]:
        from charset_normalizer.utils import identify_sig_or_bom

        return identify_sig_or_bom(self.head())
