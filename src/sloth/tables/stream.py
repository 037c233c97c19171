"""Until datasets/beir.py takes InputFile."""

from collections.abc import Iterator
from pathlib import Path

from sloth.tables.input_file import InputFile


class Stream:
    def __init__(self, source: Path) -> None:
        self.file = InputFile(source)

    def encoding(self, given: None) -> str:
        return self.file.encoding

    def lines(self, encoding: str) -> Iterator[str]:
        return self.file.lines()
