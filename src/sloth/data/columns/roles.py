"""Describing a table's columns, and finding those that hold the texts and the ids."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, permutations
from statistics import fmean

from sloth.console import log
from sloth.data.columns.reviews import names_annotator
from sloth.data.labels.column import as_list, label_texts
from sloth.data.tables import Cell, Row, Table, cell_text, names
from sloth.errors import SlothError, setting, suggest
from sloth.runtime.cells import MAX_DEPTH, is_sequence, looks_numeric
from sloth.runtime.names import find_name
from sloth.runtime.task_spec import TaskSpec

SAMPLE_ROWS = 2000
MAX_COUNTED_CHARS = 1000  # of a cell, when its words are counted
# A word, or one character of a script that is written without spaces (Thai to Burmese, and CJK).
WORD = re.compile(r"[\u0e00-\u109f\u3040-\u9fff]|(?<!\S)[^\s\w]*[^\W\d_][^\s\u0e00-\u109f\u3040-\u9fff]*")
CODE = re.compile(r"[A-Za-z_#-]*[0-9][A-Za-z0-9_-]*(\.0)?")
# The words of the names that corpora give to their pairs, such as sentence1 or text_b.
STANDARD_PAIR_WORDS = {"sentence", "sent", "text", "question", "premise", "hypothesis", "1", "2", "a", "b"}


@dataclass(frozen=True)
class Column:
    """Statistics of a sample of one column's cells.

    Attributes:
        position: The column's index in the table.
        name: The column's name.
        filled: The number of cells that are not empty.
        distinct: The number of different values among them.
        words: Their mean number of words.
        is_numeric: Whether nearly all of them are numbers.
        is_id: Whether the column seems to identify rows.
        is_list: Whether it holds lists or objects. Such a column is a text only if there is no other.
        is_nested: Whether it is a field inside another column, which is often only metadata.
    """

    position: int
    name: str
    filled: int
    distinct: int
    words: float
    is_numeric: bool
    is_id: bool
    is_list: bool
    is_nested: bool

    @property
    def repeats(self) -> bool:
        """Whether the average value occurs at least twice."""
        return 2 * self.distinct <= self.filled

    @property
    def is_named_label(self) -> bool:
        """Whether the column is named like a label and could be one, as whole sentences could not."""
        return names.names_label(self.name) and (self.repeats or self.words <= 3)


def describe_columns(table: Table, rows: Sequence[Row] | None = None) -> list[Column]:
    """Compute the statistics of each column from a sample of rows.

    Args:
        table: The table.
        rows: All of its rows, if they are in memory. The sample is then spread evenly over them, which a
            file sorted by label needs. Otherwise it is the table's first rows.

    Returns:
        The statistics of each column, in the table's order.
    """
    sample: Sequence[Row]
    if rows is None:
        sample = list(islice(table.rows(), SAMPLE_ROWS))
    else:
        stride = len(rows) // SAMPLE_ROWS + 1
        sample = rows[::stride]
    return [_describe_column(table, position, sample) for position in range(len(table.columns))]


def _describe_column(table: Table, position: int, sample: Sequence[Row]) -> Column:
    name = table.columns[position]
    cells = [row[position] for row in sample]
    is_list = any(isinstance(cell, dict) or is_sequence(cell) for cell in cells) or _are_printed_lists(cells)
    if is_list:
        # An object counts as empty, because its fields are columns of their own.
        texts = [", ".join(label_texts(cell) or ()) for cell in cells]
    else:
        texts = [cell_text(cell) for cell in cells]
    values = [text for text in texts if text]
    numbers = [value for value in values if looks_numeric(value)]
    return Column(
        position=position,
        name=name,
        filled=len(values),
        distinct=len(set(values)),
        words=fmean([_count_words(value) for value in values] or [0]),
        is_numeric=len(numbers) > 0.8 * len(values),
        is_id=position == table.ids or _holds_ids(name, position, values),
        is_list=is_list,
        is_nested=position >= len(table.own_columns),
    )


def _count_words(text: str) -> int:
    return len(WORD.findall(text[:MAX_COUNTED_CHARS]))


def _are_printed_lists(cells: list[Cell]) -> bool:
    texts = [cell for cell in cells if isinstance(cell, str) and cell]
    return bool(texts) and all(is_sequence(as_list(text)) for text in texts)


def _holds_ids(name: str, position: int, values: list[str]) -> bool:
    if names.names_label(name) or names.names_text(name):
        return False
    if names.names_id(name):
        return True
    are_unique = len(set(values)) == len(values)
    if len(values) < 3 or not are_unique or not all(CODE.fullmatch(value) for value in values):
        return False
    # Whole numbers that all differ could be scores, unless they come first, count up, or are many.
    if position == 0 or len(values) > 100 or not all(value.isdecimal() for value in values):
        return True
    return all(int(previous) + 1 == int(value) for previous, value in pairwise(values))


def find_column(table: Table, name: str) -> int | None:
    """Find a column by its name.

    Args:
        table: The table to look in.
        name: The exact name. Failing that, one that differs in case, spacing or punctuation. Failing that,
            the last part of a nested field's name, such as `text` for `data.text`.

    Returns:
        The column's position, or None if there is no such column.
    """
    return find_name(name, table.columns)


def require_column(table: Table, name: str | int) -> int:
    """Find a column that the user has named.

    Args:
        table: The table to look in.
        name: The column's name, or its number counted from 1.

    Returns:
        The column's position.

    Raises:
        SlothError: If there is no such column.
    """
    name = str(name)
    position = find_column(table, name)
    if position is not None:
        return position
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return int(name) - 1
    raise SlothError(f"{table.name} has no column {name!r}. {suggest(name, table.columns)}")


def require_text_columns(table: Table, text: Sequence[str]) -> list[int]:
    """Find the one or two text columns that the user has named.

    Args:
        table: The table to look in.
        text: The names, as a list or as one string with a comma.

    Returns:
        The positions of the columns.

    Raises:
        SlothError: If a column is missing or named twice, or if there are more than two.
    """
    wanted = [text] if isinstance(text, str | int) else list(text)
    if len(wanted) == 1 and find_column(table, str(wanted[0])) is None:
        wanted = str(wanted[0]).split(",")
    positions = [require_column(table, name) for name in wanted]
    if len(positions) > 2 or len(set(positions)) < len(positions):
        raise SlothError(f"Name one text column, or two different ones, not {', '.join(map(str, wanted))}.")
    return positions


def find_text_columns(table: Table, task: TaskSpec, text: Sequence[str] | None = None) -> list[int]:
    """Find the text columns of a table for a task that is already known.

    Args:
        table: The table to look in.
        task: The task, whose own column names are tried first. Failing those, the columns are inferred,
            unless the task reads further columns, among which a guess could go wrong.
        text: The columns that the user has named, which override the task's.

    Returns:
        The position of each text that the task reads.

    Raises:
        SlothError: If the columns cannot be found, or `text` names the wrong number of them.
    """
    count = len(task.text_columns)
    if text:
        positions = require_text_columns(table, text)
        if len(positions) != count:
            raise SlothError(f"This task reads {_describe_texts(count)}. Name {_text_setting(count)}.")
        return positions

    matches = [find_column(table, name) for name in task.text_columns]
    positions = [position for position in matches if position is not None]
    # A name made up for a file with no header says nothing about another file.
    are_made_up = all(re.fullmatch(r"column\d+", name) for name in task.text_columns)
    if table.has_header and len(set(positions)) == count and not are_made_up:
        return positions
    is_bare_list = not table.has_header and not table.read_as
    if len(table.columns) == count and (count == 1 or is_bare_list):
        return list(range(count))
    if task.fields and table.has_header and not are_made_up:
        absent = [name for name, position in zip(task.text_columns, matches, strict=True) if position is None]
        raise SlothError(
            f"The model reads its text from {' and '.join(absent or task.text_columns)}, which {table.name} "
            f"lacks. It has: {', '.join(table.columns):.500}. "
            f"Rename the column, or name {_text_setting(count)}."
        )

    columns = describe_columns(table)
    if table.has_header:
        label = find_column(table, task.label_column)
        columns = [column for column in columns if column.position != label]
    positions = infer_text_columns(table, columns, count)
    chosen_names = " and ".join(table.columns[position] for position in positions)
    log.info(f"{table.name}: reading the text from {chosen_names}.")
    return positions


def infer_text_columns(
    table: Table, columns: list[Column], count: int | None = None, has_fields: bool = False
) -> list[int]:
    """Infer which columns hold the text or the pair of texts, from their names and their lengths.

    Args:
        table: The table.
        columns: Those of its columns that have no other role.
        count: How many texts to find. None accepts one or two.
        has_fields: Whether further texts may be left over, to be read as fields.

    Returns:
        The positions of the text columns, in the order in which a model reads them.

    Raises:
        SlothError: If the choice is unclear, or the texts are empty or nested in lists.
    """
    candidates = _text_candidates(table, columns, count)
    _refuse_empty_texts(table, columns, candidates)
    longest = max((column.words for column in candidates), default=0)
    named = [column for column in candidates if names.names_text(column.name)]
    if not named:
        _refuse_nested_texts(table, columns, longest)

    likely = [column for column in candidates if column in named or _is_wordy(column, longest)]
    pairs = _named_pairs(table, candidates, likely)
    choices = [_clearest_pair(pairs), likely, named]
    if not likely:  # the texts are very short
        choices.append([column for column in candidates if not column.repeats])
        choices.append([column for column in candidates if column.words > longest / 2])
    elif has_fields and len(likely) > 2 and not _has_separate_pairs(pairs, main_text(likely)):
        choices.append([main_text(likely)])

    accepted_counts = [count] if count else [1, 2]
    for choice in choices:
        if len(choice) in accepted_counts:
            return [column.position for column in choice]
    raise SlothError(
        f"Cannot tell where {table.name} has {_describe_texts(count)}. Its columns are: "
        f"{', '.join(table.columns)}. Name {_text_setting(count)}.{separator_hint(table)}"
    )


def _text_candidates(table: Table, columns: list[Column], count: int | None) -> list[Column]:
    """List the columns that could hold a text. Lists and nested fields count only if they are needed."""
    candidates = []
    for column in columns:
        is_answer = column.name in (*table.labels, "guess") or column.position == table.answers
        is_answer = is_answer or _is_annotators_answer(table, column)
        if column.words and not (column.is_numeric or column.is_id or column.is_named_label or is_answer):
            candidates.append(column)
    candidates = [column for column in candidates if not column.is_list] or candidates
    top_level = [column for column in candidates if not column.is_nested]
    named_top_level = [column for column in top_level if names.names_text(column.name)]
    if len(named_top_level) >= (count or 1):
        return top_level
    return candidates


def _is_annotators_answer(table: Table, column: Column) -> bool:
    """Whether a column named `answer` or `response` is an annotator's choice, and no second text."""
    if table.is_literal or names.name_key(column.name) not in ("answer", "response"):
        return False
    lacks_label = any(map(names_annotator, table.columns)) and not any(map(names.names_label, table.columns))
    return lacks_label and column.repeats and column.words <= 3


def _is_wordy(column: Column, longest: float) -> bool:
    """Whether a column has enough words to be a text, compared with the table's longest column."""
    min_words = 1.2
    if column.repeats or longest > 6:
        min_words = 3
    return column.words > max(longest / 3, min_words)


def _named_pairs(table: Table, candidates: list[Column], likely: list[Column]) -> list[list[Column]]:
    """List the pairs of columns whose names belong together, such as premise and hypothesis."""
    pairable = [
        column for column in candidates if column in likely or (table.has_header and not column.repeats)
    ]
    pairs = []
    for first, second in permutations(pairable, 2):
        if names.precedes(first.name, second.name) and (not likely or first in likely or second in likely):
            pairs.append([first, second])
    return pairs


def _clearest_pair(pairs: list[list[Column]]) -> list[Column]:
    """Choose the table's main pair of text columns. The result is empty if no pair stands out."""

    def name_words(pair: list[Column]) -> set[str]:
        return {word for column in pair for word in names.words(column.name)}

    # sentence1_parse and sentence2_parse are derived from sentence1 and sentence2.
    originals = [pair for pair in pairs if not any(name_words(other) < name_words(pair) for other in pairs)]
    standard = [pair for pair in originals if name_words(pair) <= STANDARD_PAIR_WORDS]
    for choice in (originals, standard):
        if len(choice) == 1:
            return choice[0]
    return []


def _has_separate_pairs(pairs: list[list[Column]], text: Column) -> bool:
    """Whether a text is half of one pair among several, so that reading it alone would be wrong."""
    own_pairs = [pair for pair in pairs if text in pair]
    return any(set(pair).isdisjoint(other) for pair in own_pairs for other in pairs)


def main_text(columns: Sequence[Column]) -> Column:
    """Choose the main text column, preferring one that is no title, then a text-like name, then length."""

    def preference(column: Column) -> tuple[bool, bool, float]:
        return not names.names_title(column.name), names.names_text(column.name), column.words

    return max(columns, key=preference)


def _refuse_empty_texts(table: Table, columns: list[Column], candidates: list[Column]) -> None:
    """Raise an error if the column that is named as the text is empty, and no other can be meant."""
    named = [column.name for column in candidates if names.names_text(column.name)]
    has_other_text = bool(named) or any(column.words > 3 for column in candidates)
    for column in columns:
        if column.filled or column.is_list or not names.names_text(column.name):
            continue
        is_half_of_pair = any(
            names.precedes(column.name, name) or names.precedes(name, column.name) for name in named
        )
        is_needed = is_half_of_pair or not has_other_text
        if is_needed and not any(cell_text(row[column.position]) for row in table.rows()):
            raise empty_text_error(table, column.position)


def _refuse_nested_texts(table: Table, columns: list[Column], longest: float) -> None:
    """Raise an error if the real texts lie in lists, beside a short column that is their title or class."""
    list_columns = [column for column in columns if column.is_list]
    if not list_columns:
        return
    sample = list(islice(table.rows(), 50))
    for column in list_columns:
        listed_words = sum(_count_listed_words(row[column.position]) for row in sample)
        if listed_words > 3 * longest * len(sample):
            raise SlothError(
                f"The texts of {table.name} seem to be nested in lists under {column.name}. Save it with one "
                f"row for each text, or to read a column as it is, name it with {setting('text', ['A'])}."
            )


def _count_listed_words(cell: Cell, is_listed: bool = False, depth: int = 0) -> int:
    """Count the words of the sentences that lie in a list, at any depth of a cell."""
    if isinstance(cell, str):
        count = _count_words(cell)
        return count if is_listed and count > 2 else 0
    if depth >= MAX_DEPTH:
        return 0
    if isinstance(cell, dict):
        return sum(_count_listed_words(value, is_listed, depth + 1) for value in cell.values())
    if is_sequence(cell):
        return sum(_count_listed_words(item, True, depth + 1) for item in cell)
    return 0


def empty_text_error(table: Table, position: int) -> SlothError:
    """Build the error for a text column, at `position`, that is empty in every row."""
    return SlothError(
        f"The text column {table.columns[position]} of {table.name} is empty in every row. "
        f"Fill it in, or name another with {setting('text', ['A'])}."
    )


def _describe_texts(count: int | None) -> str:
    return {1: "one text", 2: "a pair of texts", None: "its text or pair of texts"}[count]


def _text_setting(count: int | None) -> str:
    if count == 1:
        return f"it with {setting('text', ['A'])}"
    return f"them with {setting('text', ['A', 'B'])}"


def separator_hint(table: Table) -> str:
    """Suggest naming the separator if the file was read as one column. Otherwise the hint is empty."""
    if table.read_as.get("separator") != "none":
        return ""
    return f" If it has more than one column, pass {setting('separator', 'SEPARATOR')}."


def read_ids(table: Table, rows: Sequence[Row], used: Sequence[int | None]) -> list[str]:
    """Read an id for each row.

    Args:
        table: The table.
        rows: Its rows.
        used: The positions of the columns that have another role.

    Returns:
        The cells of the id column that the user has named, or else of a column that is named like an id and
        has a different value in each row. Failing both, the row numbers from 1.

    Raises:
        SlothError: If the user's id column has an empty or a repeated cell.
    """
    if table.ids is not None:
        return checked_ids(table, [cell_text(row[table.ids]) for row in rows], table.columns[table.ids])

    def preference(position: int) -> tuple[bool, int]:
        # `id` comes before `pair_ID`, and that before `index`, which a tool may have added.
        words = names.words(table.columns[position])
        return "id" not in words, len(words)

    named = [position for position, name in enumerate(table.columns) if names.names_id(name)]
    for position in sorted(named, key=preference):
        if position in used:
            continue
        ids = [cell_text(row[position]) for row in rows]
        if all(ids) and len(set(ids)) == len(ids):
            return ids
    return [str(number) for number in range(1, len(rows) + 1)]


def checked_ids(table: Table, ids: list[str], column: str) -> list[str]:
    """Check that every row has an id of its own.

    Args:
        table: The table, for the message.
        ids: The id of each row.
        column: The name of the id column, for the message.

    Returns:
        The same ids.

    Raises:
        SlothError: If an id is empty or repeated.
    """
    first_rows: dict[str, int] = {}
    for row, row_id in enumerate(ids, 1):
        if not row_id:
            fault = f"has no {column}"
        elif row_id in first_rows:
            fault = f"repeats the {column} {row_id!r:.60} of row {first_rows[row_id]:,}"
        else:
            first_rows[row_id] = row
            continue
        raise SlothError(
            f"Row {row:,} of {table.name} {fault}. Give each row an id of its own, "
            "or do without that column, for row numbers."
        )
    return ids
