"""fastText's lines: a text, with `__label__` before each of its labels."""

import re
from collections.abc import Iterator

from sloth.tables.stream import Stream
from sloth.tables.table import ReadOptions, Row, Table

PREFIX = "__label__"
# Some of fastText's own data sets have a lone comma after the label.
LABEL = re.compile(rf"(?<!\S){PREFIX}([^\s,]+)(?: ,)?(?:\s+|$)")


def is_fasttext(start: str) -> bool:
    """Whether most lines have a label. A table with such labels has a header or a separator as well."""
    first, *others = start.splitlines() or [""]
    if re.search(f"[,;|]{PREFIX}", start):
        return False
    is_mostly_labelled = 2 * sum(LABEL.search(line) is not None for line in others) > len(others)
    return LABEL.search(first) is not None or (is_mostly_labelled and "\t" not in first)


def read_fasttext(stream: Stream, encoding: str, options: ReadOptions) -> Table:
    def lines() -> Iterator[tuple[str, list[str]]]:
        for line in filter(str.strip, stream.lines(encoding)):
            parts = LABEL.split(line)
            yield "".join(parts[::2]).strip(), parts[1::2]

    is_pair = all(text.count("\t") == 1 for text, _ in lines())

    def rows() -> Iterator[Row]:
        for text, labels in lines():
            texts = text.split("\t") if is_pair else [text]
            yield [*texts, labels if len(labels) > 1 else "".join(labels)]

    columns = ["text1", "text2", "label"] if is_pair else ["text", "label"]
    read_as = {"format": "fasttext", "encoding": encoding}
    return Table(stream.name, columns, rows, read_as=read_as, labels=["label"])
