"""A file or a pipe, compressed or not, as bytes or lines that can be read more than once."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from sloth.data.tables.table import MAX_LINE_CHARS, setting
from sloth.errors import SlothError, suggest

# UTF-32 comes before UTF-16, whose little-endian mark it starts with.
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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
        elif self.path.is_dir():
            raise SlothError(f"{self.name} is a folder. Name a file in it.")
        elif not self.path.exists():
            beside = sorted(str(path) for path in self.path.parent.glob(f"*{self.path.suffix}"))
            hint = suggest(self.name, beside) if 0 < len(beside) <= 20 else "Check the path."
            raise SlothError(f"There is no file {self.name}. {hint}")

    def _spool(self, pipe: IO[bytes]) -> None:
        """Keep what a pipe holds on disk, for as long as anything can still read it."""
        with tempfile.NamedTemporaryFile(prefix="sloth-", delete=False) as copy:
            self.path = Path(copy.name)
            weakref.finalize(self, self.path.unlink, missing_ok=True)
            shutil.copyfileobj(pipe, copy)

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

    def lines(self, encoding: str) -> Iterator[str]:
        with self.open() as file, io.TextIOWrapper(file, encoding, newline="") as text:
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARS + 1), ""), 1):
                if len(line) > MAX_LINE_CHARS:
                    raise SlothError(
                        f"{self.name}, line {number:,}, is over the limit of {MAX_LINE_CHARS:,} characters. "
                        "Save the table with one row on each line."
                    )
                # On any line, because files joined with `cat` have a mark where each one began.
                yield line.removeprefix("\ufeff")

    def encoding(self, given: str | None) -> str:
        """The given or marked encoding, else UTF-8, else Windows-1252: the first that all the file is in."""
        head = self.head()
        marked = next((name for mark, name in BYTE_ORDER_MARKS.items() if head.startswith(mark)), None)
        stated = given or marked
        if not stated and head.count(0) > len(head) / 10:
            raise SlothError(
                f"{self.name} is not a table in a known format, or is UTF-16 without a byte-order mark. "
                f"For the latter, pass {setting('encoding', 'utf-16-le')}."
            )
        for encoding in [stated] if stated else ["utf-8", "cp1252"]:
            is_guess = encoding == "cp1252" and not stated
            try:
                if not any(is_guess and NOT_WESTERN.search(line) for line in self.lines(encoding)):
                    return encoding
            except UnicodeError:
                continue
            except LookupError as error:
                raise SlothError(f"{given} is no encoding. Try utf-8, utf-16, cp1252 or cp1251.") from error
        raise SlothError(
            f"{self.name} is not {stated or 'UTF-8 or Windows-1252'} throughout. Save it as UTF-8, "
            f"or name its encoding, for example {setting('encoding', 'cp1251')}."
        )
