"""(query, positive), (query, positive, negative, ...) or (query, candidate, label), as graded rows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from sloth.console import log
from sloth.data.collection import NEGATIVE, grades_of, groups_of
from sloth.data.columns.roles import Column, require_column
from sloth.data.examples import Examples, plain
from sloth.data.labels.kinds import infer_task, make_label_kind
from sloth.data.tables import Cell, Table, cell_text, count_of, names
from sloth.errors import SlothError, setting
from sloth.runtime.cells import is_sequence

if TYPE_CHECKING:
    from sloth.data.columns.example_table import ExampleTable

POSITIVE_WORDS, NEGATIVE_WORDS = {"positive", "positives", "pos"}, {"negative", "negatives", "neg"}
QUERY_WORDS = {"query", "question", "anchor"}
GRADE_WORDS = {"relevance", "relevant", "rel", "grade", "correct", "selected", "match", "clicked"}
YES = {"1", "1.0", "true", "yes"}
TOP_GRADE = 100


def negative_columns(
    table: Table, columns: list[Column], named: Sequence[str] | None, ranks: bool, skip: int = 2
) -> list[int]:
    """`ranks`: the table is known to be a ranking. With no header, all texts after `skip` are negatives."""
    if named is not None:
        return [require_column(table, name) for name in named]
    texts = [c for c in columns if not (c.is_numeric or c.is_id or c.is_nested) and (c.words or not c.filled)]
    if ranks and not table.has_header:
        return [c.position for c in texts[skip:] if not (c.repeats and c.words <= 1)]
    found = [c.position for c in texts if _is_named(c.name, NEGATIVE_WORDS)]
    # Reviews come with what was liked and disliked, and with a rating.
    is_clear = bool(query_and_positive(columns)) or (
        len(texts) - len(found) == 2
        and not any(c.is_named_label or _is_named(c.name, POSITIVE_WORDS) for c in columns)
    )
    return found if ranks or is_clear else []


def query_and_positive(columns: list[Column]) -> list[int]:
    """Where their names leave no doubt. Either may be short, and the positives a list."""
    found = [
        [c.position for c in columns if c.words and not c.is_nested and _is_named(c.name, words)]
        for words in (QUERY_WORDS, POSITIVE_WORDS)
    ]
    return [*found[0], *found[1]] if len(found[0]) == len(found[1]) == 1 else []


def check_has_queries(table: Table, first: str, second: str) -> None:
    if _is_named(first, POSITIVE_WORDS) and _is_named(second, NEGATIVE_WORDS):
        raise SlothError(f"{table.name} has {first} and {second}, but no column of queries. Add one.")


def _is_named(name: str, words: set[str]) -> bool:
    own = {word for word in names.words(name) if not word.isdigit()}
    return bool(own & words) and own <= words | names.TEXT_WORDS | {"hard", "doc", "passages"}


def grade_columns(table: Table, columns: list[Column]) -> list[Column]:
    """Those that may hold grades. A FAQ's category, or its count of views, does not."""
    return [
        c
        for c in columns
        if names.names_label(c.name)
        or not GRADE_WORDS.isdisjoint(names.words(c.name))
        or (c.is_numeric and (c.distinct <= 2 or not table.has_header))
    ]


def holds_only_matches(loaded: "ExampleTable") -> bool:
    if len(loaded.text) != 2:
        return False
    if loaded.label is None:  # an empty label column is a mistake, not an absence
        others = (name for at, name in enumerate(loaded.table.columns) if at not in loaded.text)
        return bool(loaded.negatives) or not any(map(names.names_label, others))
    return bool(counts := loaded.label_column.counts) and {text.casefold() for text in counts} <= YES


def graded_rows(loaded: "ExampleTable") -> Examples:
    table_rows = loaded.unlabelled()
    ids = table_rows.ids
    grades = _grades(loaded)
    query_ids = _query_ids(loaded)
    rows: list[tuple[str, tuple[str, str], int, int]] = []
    skipped = []
    for number, (row, grade) in enumerate(zip(loaded.rows, grades, strict=True)):
        query, documents = cell_text(row[loaded.text[0]]), texts_in(row[loaded.text[1]])
        if grade is None or not (query and documents):
            skipped.append(number + 1)
            continue
        own = [(text, grade) for text in documents]
        own += [(text, NEGATIVE) for at in loaded.negatives for text in texts_in(row[at])]
        rows += [
            (f"{ids[number]}.{place}" if place else ids[number], (query, text), grade, number)
            for place, (text, grade) in enumerate(own)
        ]
    name = loaded.name
    if not any(grade > 0 for _, _, grade, _ in rows):
        raise SlothError(f"No query of {name} has a relevant document with any text. Add some.")
    if skipped:
        log.info(
            f"{name}: skipped {count_of(len(skipped), 'row')} with an empty query, document or label, "
            f"starting with row {skipped[0]:,}."
        )
    row_ids, texts, labels, numbers = map(list, zip(*rows, strict=True))
    queries = query_ids and [query_ids[number] for number in numbers]
    # Each document keeps the group and the time of the row that it came from.
    examples = replace(table_rows.take(numbers), ids=row_ids, texts=texts, labels=labels, queries=queries)
    examples = replace(examples, queries=groups_of(examples))
    _mention_unanswered(name, examples)
    return examples


def texts_in(cell: Cell) -> list[str]:
    return list(filter(None, map(cell_text, cell if is_sequence(cell) else [cell])))


def _grades(loaded: "ExampleTable") -> Sequence[int | None]:
    if loaded.label is None:
        return [1] * len(loaded.rows)
    column = loaded.label_column
    if holds_only_matches(loaded):
        return [1 if text else None for text in column.texts]
    if len(column.counts) < 2 and not any(text.isdecimal() and int(text) for text in column.counts):
        return [0 if text else None for text in column.texts]
    if len(column.counts) > 1:
        task = make_label_kind(infer_task(column, loaded.text_names))
        labels: list[Any] = task.read_column(column)
        if isinstance(task.match_label, str):  # a word for yes, and one for no
            return [None if label is None else int(label == task.match_label) for label in labels]
    else:
        labels = [int(text) if text else None for text in column.texts]
    for label in set(labels) - {None}:
        if not (isinstance(label, int | float) and label == int(label) and label <= TOP_GRADE):
            raise SlothError(
                f"The column {column.name} of {loaded.name} holds {label!r:.60}, which is no grade. "
                f"Use 0 for irrelevant and whole numbers from 1 to {TOP_GRADE} for relevant, "
                f"or name another column with {setting('label', 'NAME')}."
            )
    return [None if label is None else max(int(label), 0) for label in labels]


def _query_ids(loaded: "ExampleTable") -> list[str] | None:
    """Two queries with the same text may have candidates of their own."""
    for at, name in enumerate(loaded.table.columns):
        if names.name_key(name) in ("qid", "queryid", "questionid"):
            ids = [cell_text(row[at]) for row in loaded.rows]
            pairs = set(zip(ids, (plain(query) for query, _ in loaded.texts), strict=True))
            if all(ids) and len(pairs) == len(set(ids)):
                return ids
    return None


def _mention_unanswered(name: str, examples: Examples) -> None:
    groups = groups_of(examples)
    answered = {group for group, grade in zip(groups, grades_of(examples), strict=True) if grade > 0}
    if lacking := [group for group in dict.fromkeys(groups) if group not in answered]:
        log.info(
            f"{name}: {len(lacking):,} of {len(lacking) + len(answered):,} queries have no relevant "
            f"document, such as {lacking[0]!r:.80}. They are neither trained on nor scored."
        )
