"""A file's own content with columns added. Nothing that it holds is parsed and spelled again."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence

from sloth.errors import SlothError
from sloth.tables.cells import escape_cell, for_json, spell, unescape_cell
from sloth.tables.dialect import NO_SEPARATOR, Dialect
from sloth.tables.grid import Layout, Tally
from sloth.tables.stream import Stream
from sloth.tables.table import Additions, Cell, Row, column_names

# A text, which is a key if a colon follows; a bracket; or the end of an object, with the space before it.
JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?|[\[\]{]|(?<!\s)\s*+\}', re.DOTALL)


def extended_json(stream: Stream, encoding: str, is_lines: bool, new: Additions) -> Iterator[str]:
    """For a list of objects, or an object on each line."""
    row_depth, depth, answers = 1 if is_lines else 2, 0, iter(new.rows)

    def change(token: re.Match[str]) -> str:
        nonlocal depth
        if token[1]:
            key = json.loads(token[1], strict=False).strip() if token[2] and depth == row_depth else ""
            return json.dumps(new.renamed[key]) + token[2] if key in new.renamed else token[0]
        depth += 1 if token[0] in "[{" else -1
        if depth != row_depth - 1 or not token[0].endswith("}"):
            return token[0]
        added = dict(zip(new.columns, map(for_json, next(answers)), strict=True))
        members = json.dumps(added, ensure_ascii=not encoding.lower().startswith("utf"), default=spell)[1:-1]
        return ("" if token.string[token.start() - 1] == "{" else ", ") + members + token[0]

    if is_lines:
        yield from (JSON_TOKEN.sub(change, line) for line in stream.lines(encoding))
    else:
        with stream.text(encoding) as text:
            yield JSON_TOKEN.sub(change, text.read().removeprefix("\ufeff"))


def extended_delimited(
    stream: Stream, encoding: str, dialect: Dialect, layout: Layout, new: Additions
) -> Iterator[str]:
    """Lines that are no rows stay as they are. A file with no header gets one, which names what is added."""
    written = dialect
    if dialect.separator == NO_SEPARATOR:  # a second column needs a separator, and then texts need quotes
        written = Dialect("\t" if ".tsv" in stream.name.lower() else ",", quoting=True)

    def extended(record: str, cells: Row, added: Sequence[Cell]) -> str:
        own = record.rstrip("\r\n")
        if written is not dialect:
            return _joined(written, [*(cells or [""]), *_escaped(added)]) + record[len(own) :]
        missing = layout.width - max(len(cells), 1)  # below zero, the row ends in empty cells
        kept = own.rsplit(dialect.separator, max(-missing, 0))[0] + dialect.separator * missing
        return kept + _joined(written, ["", *_escaped(added)]) + record[len(own) :]

    answers = zip((line for line, _ in layout.body(Tally())), new.rows, strict=True)
    next_line, answer = next(answers, (0, []))
    for line, record, cells in _records(stream.lines(encoding), dialect):
        if line == 1 and layout.header is None:
            ending = record[len(record.rstrip("\r\n")) :] or "\n"
            yield _joined(written, [*column_names([""] * layout.width), *new.columns]) + ending
        if line == next_line:
            yield extended(record, cells, answer)
            next_line, answer = next(answers, (0, []))
        elif layout.is_header(list(map(unescape_cell, cells))):
            if new.renamed:
                cells = [new.renamed.get(cell.strip(), cell) for cell in cells]
                record = _joined(written, cells) + record[len(record.rstrip("\r\n")) :]
            yield extended(record, cells, new.columns)
        else:
            yield record


def _records(lines: Iterable[str], dialect: Dialect) -> Iterator[tuple[int, str, Row]]:
    """Each row's first line number, its text as the file has it, and its cells."""
    taken: list[str] = []

    def watched() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    number = 1
    for cells in dialect.reader(watched(), strict=True):
        yield number, "".join(taken), cells
        number += len(taken)
        taken.clear()


def _escaped(cells: Sequence[Cell]) -> list[str]:
    return [escape_cell(spell(cell)) for cell in cells]


def _joined(dialect: Dialect, cells: Sequence[str]) -> str:
    line = io.StringIO()
    try:
        csv.writer(line, delimiter=dialect.separator, quotechar='"' if dialect.quoting else None).writerow(
            cells
        )
    except csv.Error as error:
        raise SlothError(
            f"A file without quoting cannot hold {' '.join(cells).strip()!r:.80}. Write to another file."
        ) from error
    return line.getvalue().removesuffix("\r\n")
