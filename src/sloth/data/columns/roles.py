"""What each column looks like, and which ones hold the texts and the id."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, permutations
from statistics import fmean

from sloth.console import log
from sloth.data.labels.column import as_list, label_texts
from sloth.data.tables import Cell, Row, Table, cell_text, names
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.cells import MAX_DEPTH, is_sequence, looks_numeric
from sloth.runtime.task_spec import TaskSpec

SAMPLE_ROWS = 2000
# A word, or one character of a script that is written without spaces (Thai to Burmese, and CJK).
WORD = re.compile(r"[\u0e00-\u109f\u3040-\u9fff]|(?<!\S)[^\s\w]*[^\W\d_][^\s\u0e00-\u109f\u3040-\u9fff]*")
CODE = re.compile(r"[A-Za-z_#-]*[0-9][A-Za-z0-9_-]*(\.0)?")


@dataclass(frozen=True)
class Column:
    """What a sample of a column's values looks like."""

    position: int
    name: str
    filled: int
    distinct: int
    words: float  # in the average value
    is_numeric: bool
    is_id: bool
    is_list: bool  # of labels, tokens or comments, which is a text only if there is no other
    is_nested: bool  # a field inside another column, which is often only metadata

    @property
    def repeats(self) -> bool:
        return 2 * self.distinct <= self.filled

    @property
    def is_named_label(self) -> bool:
        """A column of whole sentences is a text even if it is called `paraphrase` or `target`."""
        return names.names_label(self.name) and (self.repeats or self.words <= 3)


def describe_columns(table: Table, rows: Sequence[Row] | None = None) -> list[Column]:
    """From an even spread of `rows`, which a file sorted by label needs; or else from the table's top."""
    sample = (
        list(islice(table.rows(), SAMPLE_ROWS)) if rows is None else rows[:: len(rows) // SAMPLE_ROWS + 1]
    )
    columns = []
    for position, name in enumerate(table.columns):
        cells = [row[position] for row in sample]
        is_list = any(isinstance(cell, dict) or is_sequence(cell) for cell in cells)
        is_list = is_list or _are_printed_lists(cells)
        values = list(filter(None, map(_listed_text if is_list else cell_text, cells)))
        words = fmean([len(WORD.findall(value[:1000])) for value in values] or [0])
        is_numeric = sum(map(looks_numeric, values)) > 0.8 * len(values)
        is_id = position == table.ids or _holds_ids(name, position, values)
        is_nested = position >= len(table.own_columns)
        columns.append(
            Column(
                position, name, len(values), len(set(values)), words, is_numeric, is_id, is_list, is_nested
            )
        )
    return columns


def _are_printed_lists(cells: list[Cell]) -> bool:
    texts = [cell for cell in cells if isinstance(cell, str) and cell]
    return bool(texts) and all(is_sequence(as_list(text)) for text in texts)


def _listed_text(cell: Cell) -> str:
    """Objects count as empty: their fields are columns of their own."""
    return ", ".join(label_texts(cell) or ())


def _holds_ids(name: str, position: int, values: list[str]) -> bool:
    if names.names_label(name) or names.names_text(name):
        return False
    if names.names_id(name):
        return True
    if len(values) < 3 or len(set(values)) < len(values) or not all(map(CODE.fullmatch, values)):
        return False
    # Whole numbers that all differ could be scores, unless they come first, count up, or are many.
    if position == 0 or len(values) > 100 or not all(value.isdecimal() for value in values):
        return True
    return all(int(a) + 1 == int(b) for a, b in pairwise(values))


def find_column(table: Table, name: str) -> int | None:
    """By its exact name; else ignoring case and spacing; else by a field's own: `text` for `data.text`."""
    if name in table.columns:
        return table.columns.index(name)
    keys = [names.name_key(column) for column in table.columns]
    if (key := names.name_key(name)) in keys:
        return keys.index(key)
    fields = [at for at, column in enumerate(table.columns) if column.endswith(f".{name}")]
    return fields[0] if len(fields) == 1 else None


def require_column(table: Table, name: str | int) -> int:
    """By its name, or by its position counted from 1."""
    name = str(name)
    if (position := find_column(table, name)) is not None:
        return position
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    raise SlothError(f"{table.name} has no column {name!r}. {suggest(name, table.columns)}")


def require_text_columns(table: Table, text: Sequence[str]) -> list[int]:
    wanted = [text] if isinstance(text, str | int) else list(text)
    if len(wanted) == 1 and find_column(table, str(wanted[0])) is None:
        wanted = str(wanted[0]).split(",")
    positions = [require_column(table, name) for name in wanted]
    if len(positions) > 2 or len(set(positions)) < len(positions):
        raise SlothError(f"Name one text column, or two different ones, not {', '.join(map(str, wanted))}.")
    return positions


def find_text_columns(table: Table, task: TaskSpec, text: Sequence[str] | None = None) -> list[int]:
    """The columns that a task reads: those named by `text`, else by the task, else the likeliest."""
    count = len(task.text_columns)
    if text:
        positions = require_text_columns(table, text)
        if len(positions) != count:
            raise SlothError(f"This task reads {_texts(count)}. Name {_text_setting(count)}.")
        return positions
    own = [position for name in task.text_columns if (position := find_column(table, name)) is not None]
    # A name made up for a file with no header says nothing about another file.
    is_made_up = all(re.fullmatch(r"column\d+", name) for name in task.text_columns)
    if table.has_header and len(set(own)) == count and not is_made_up:
        return own
    is_bare_list = not table.has_header and not table.read_as
    if len(table.columns) == count and (count == 1 or is_bare_list):
        return list(range(count))
    label = find_column(table, task.label_column) if table.has_header else None
    positions = infer_text_columns(table, [c for c in describe_columns(table) if c.position != label], count)
    log.info(f"{table.name}: reading the text from {' and '.join(table.columns[i] for i in positions)}.")
    return positions


def infer_text_columns(
    table: Table, columns: list[Column], count: int | None = None, has_fields: bool = False
) -> list[int]:
    """`count` columns of text, or with no count, one or two. With `has_fields`, texts may be left over."""
    possible = [c for c in columns if c.words and not (c.is_numeric or c.is_id or c.is_named_label)]
    possible = [c for c in possible if c.name not in (*table.labels, "guess") and c.position != table.answers]
    possible = [c for c in possible if not c.is_list] or possible
    if sum(names.names_text(c.name) and not c.is_nested for c in possible) >= (count or 1):
        possible = [c for c in possible if not c.is_nested]
    _refuse_empty_texts(table, columns, possible)
    longest = max((c.words for c in possible), default=0)
    named = [c for c in possible if names.names_text(c.name)]
    if not named:
        _refuse_nested_texts(table, columns, longest)
    # Beside a real text, a few words are a name, a place or a category.
    wordy = [c for c in possible if c.words > max(longest / 3, 3 if c.repeats or longest > 6 else 1.2)]
    likely = [c for c in possible if c in named or c in wordy]
    pairable = [c for c in possible if c in likely or (table.has_header and not c.repeats)]
    pairs = [[a, b] for a, b in permutations(pairable, 2) if names.precedes(a.name, b.name)]
    pairs = [pair for pair in pairs if not likely or pair[0] in likely or pair[1] in likely]
    choices = [pairs[0] if len(pairs) == 1 else [], likely, named]
    if not likely:  # the texts are very short
        choices += [[c for c in possible if not c.repeats], [c for c in possible if c.words > longest / 2]]
    elif has_fields and len(likely) > 2:
        choices.append([main_text(likely)])
    for choice in choices:
        if len(choice) in ([count] if count else [1, 2]):
            return [column.position for column in choice]
    raise SlothError(
        f"Cannot tell where {table.name} has {_texts(count)}. Its columns are: {', '.join(table.columns)}. "
        f"Name {_text_setting(count)}.{separator_hint(table)}"
    )


def main_text(columns: Sequence[Column]) -> Column:
    return max(columns, key=lambda c: (not names.names_title(c.name), names.names_text(c.name), c.words))


def _refuse_empty_texts(table: Table, columns: list[Column], possible: list[Column]) -> None:
    """Where the column that is named as the text is empty, no other one is likely to be meant."""
    named = [c for c in possible if names.names_text(c.name)]
    for empty in (c for c in columns if names.names_text(c.name) and not c.filled and not c.is_list):
        is_half = any(names.precedes(empty.name, c.name) or names.precedes(c.name, empty.name) for c in named)
        is_missed = is_half or not (named or any(c.words > 3 for c in possible))
        if is_missed and not any(cell_text(row[empty.position]) for row in table.rows()):
            raise empty_text_error(table, empty.position)


def _refuse_nested_texts(table: Table, columns: list[Column], longest: float) -> None:
    """A short column beside lists of sentences is their title or their class, and no text."""
    sample = list(islice(table.rows(), 50)) if any(c.is_list for c in columns) else []
    for column in (c for c in columns if c.is_list):
        if sum(_listed_words(row[column.position]) for row in sample) > 3 * longest * len(sample):
            raise SlothError(
                f"The texts of {table.name} seem to be nested in lists under {column.name}. Save it with one "
                f"row for each text, or to read a column as it is, name it with {setting('text', ['A'])}."
            )


def _listed_words(cell: Cell, is_listed: bool = False, depth: int = 0) -> int:
    """The words of the sentences that lie in a list, at any depth."""
    if isinstance(cell, str):
        count = len(WORD.findall(cell[:1000]))
        return count if is_listed and count > 2 else 0
    inner = cell.values() if isinstance(cell, dict) else cell if is_sequence(cell) else ()
    return sum(
        _listed_words(each, is_listed or is_sequence(cell), depth + 1) for each in inner if depth < MAX_DEPTH
    )


def empty_text_error(table: Table, position: int) -> SlothError:
    return SlothError(
        f"The text column {table.columns[position]} of {table.name} is empty in every row. "
        f"Fill it in, or name another with {setting('text', ['A'])}."
    )


def _texts(count: int | None) -> str:
    return {1: "one text", 2: "a pair of texts", None: "its text or pair of texts"}[count]


def _text_setting(count: int | None) -> str:
    return f"it with {setting('text', ['A'])}" if count == 1 else f"them with {setting('text', ['A', 'B'])}"


def separator_hint(table: Table) -> str:
    if table.read_as.get("separator") != "none":
        return ""
    return f" If it has more than one column, pass {setting('separator', 'SEPARATOR')}."


def read_ids(table: Table, rows: Sequence[Row], used: Sequence[int | None]) -> list[str]:
    """From a column that is named like an id and has a different value in each row; or row numbers."""
    if table.ids is not None:
        return checked_ids(table, [cell_text(row[table.ids]) for row in rows], table.columns[table.ids])
    named = [i for i, name in enumerate(table.columns) if names.names_id(name) and i not in used]
    # `id` before `pair_ID` before `index`, which a tool may have added.
    for position in sorted(named, key=lambda i: ("id" not in (w := names.words(table.columns[i])), len(w))):
        ids = [cell_text(row[position]) for row in rows]
        if all(ids) and len(set(ids)) == len(ids):
            return ids
    return [str(number) for number in range(1, len(rows) + 1)]


def checked_ids(table: Table, ids: list[str], column: str) -> list[str]:
    seen = set()
    for row, name in enumerate(ids, 1):
        if name in seen or not name:
            first = ids.index(name) + 1
            fault = f"repeats the {column} {name!r:.60} of row {first:,}" if name else f"has no {column}"
            raise SlothError(
                f"Row {row:,} of {table.name} {fault}. Give each row an id of its own, "
                "or do without that column, for row numbers."
            )
        seen.add(name)
    return ids
