"""Reading the documents or the queries of a search, with their ids, from a file or a Python object."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import Any, Literal

from sloth.console import log
from sloth.data.collection import Corpus
from sloth.data.columns import ranking_tables as pairs
from sloth.data.columns import roles as columns
from sloth.data.tables import DETECT, ReadOptions, Source, Table, cell_text, count_of, open_table
from sloth.errors import SlothError, flag
from sloth.runtime.cells import is_sequence

Side = Literal["query", "document"]
BEIR_FILES = {"query": "queries.jsonl", "document": "corpus.jsonl"}
ID_COLUMNS = {
    "query": ("_id", "id", "query_id", "qid"),
    "document": ("_id", "id", "doc_id", "docid", "document_id", "passage_id", "pid"),
}


def read_corpus(
    source: Source,
    side: Side,
    text: Sequence[str] | None = None,
    options: ReadOptions = DETECT,
    known_column: str | None = None,
) -> Corpus:
    """Read documents or queries, leaving out those with no text.

    Ids come from a table's id column or a dict's keys. Failing that, they are row numbers from 1 in a file,
    and in memory pandas' index or the indices from 0.

    Args:
        source: A file, a BEIR folder, a table in memory, a list of texts or a dict from id to text.
        side: Whether these are queries or documents.
        text: The columns to join into each text. By default they are inferred.
        options: How to read a file.
        known_column: The column that the model was trained on, which is read if the table has it.

    Raises:
        SlothError: If the text column cannot be told, an id repeats, or there is no text.
    """
    default_ids = _default_ids(source)
    if isinstance(source, str | os.PathLike):
        beir_file = Path(source, BEIR_FILES[side]).expanduser()
        table = open_table(beir_file if beir_file.is_file() else source, options)
        return _read_table(table, side, text, known_column, default_ids, is_file=True)

    if isinstance(source, Mapping) and not any(map(is_sequence, source.values())):
        corpus = Corpus(list(source), [cell_text(cell) for cell in source.values()])
        return _without_empty_texts(f"The {side} dict", side, corpus)
    if not isinstance(source, Mapping) and not hasattr(source, "columns"):
        if not is_sequence(source):
            raise SlothError(f"Give a list of texts, a table or a file, not {source!r:.60}.")
        source = list(source)
        if not any(is_sequence(item) or isinstance(item, Mapping) for item in source):
            corpus = Corpus(list(islice(default_ids, len(source))), [cell_text(cell) for cell in source])
            return _without_empty_texts(f"The {side} list", side, corpus)
    return _read_table(open_table(source, options), side, text, known_column, default_ids, is_file=False)


def _default_ids(source: Source) -> Iterator[Any]:
    if isinstance(source, str | os.PathLike):
        return map(str, count(1))
    pandas_index = getattr(source, "index", None)
    if getattr(pandas_index, "is_unique", False):
        return iter(source.index)
    return count()


def _read_table(
    table: Table,
    side: Side,
    text: Sequence[str] | None,
    known_column: str | None,
    default_ids: Iterator[Any],
    is_file: bool,
) -> Corpus:
    text_columns = _text_columns(table, side, text, known_column)
    id_column = _id_column(table, side, text_columns, is_file)
    corpus = Corpus([], [])
    for default_id, row in zip(default_ids, table.rows(), strict=False):
        corpus.ids.append(default_id if id_column is None else cell_text(row[id_column]))
        parts = [part for column in text_columns for part in pairs.texts_in(row[column])]
        corpus.texts.append(" ".join(parts))
    if id_column is not None:
        columns.checked_ids(table, corpus.ids, table.columns[id_column])
    return _without_empty_texts(table.name, side, corpus)


def _id_column(table: Table, side: Side, text_columns: list[int], is_file: bool) -> int | None:
    if table.ids is not None:
        return table.ids
    if is_file and not table.has_header and 0 not in text_columns and _starts_with_ids(table):
        return 0
    for name in ID_COLUMNS[side]:
        column = columns.find_column(table, name)
        if column is not None and column not in text_columns:
            return column
    return None


def _text_columns(table: Table, side: Side, text: Sequence[str] | None, known: str | None) -> list[int]:
    if text:
        names = [text] if isinstance(text, str) else text
        return [columns.require_column(table, name) for name in names]
    if len(table.columns) == 1:
        return [0]

    title = columns.find_column(table, "title")
    body = columns.find_column(table, "text")
    main = columns.find_column(table, known or "text")
    if body is not None and main in (None, body):  # BEIR's columns
        return [body] if title is None else [title, body]
    if main is None or not table.has_header:
        main = _infer_text_column(table, side)

    indices = [main]
    if side == "document" and title is not None and title != main:
        indices = [title, main]
    log.info(f"{table.name}: reading each {side} from {' and '.join(table.columns[i] for i in indices)}.")
    return indices


def _infer_text_column(table: Table, side: Side) -> int:
    """Find the column that holds the documents' or the queries' text, as `side` asks."""
    try:
        described = columns.describe_columns(table)
        negatives = pairs.negative_columns(table, described, None, ranks=True)
        described = [column for column in described if column.position not in negatives]
        candidates = pairs.query_and_positive(described) or columns.infer_text_columns(table, described)
    except SlothError:
        option = "text" if side == "document" else "query-text"
        raise SlothError(
            f"Cannot tell where {table.name} has its text. Its columns are: {', '.join(table.columns)}. "
            f"Name it with {flag(option, ['NAME'])}."
        ) from None
    return candidates[-1] if side == "document" else candidates[0]


def _starts_with_ids(table: Table) -> bool:
    """Return whether the first column of a file with no header holds ids, as in MS MARCO's files."""
    values = [cell_text(row[0]) for row in islice(table.rows(), columns.SAMPLE_ROWS)]
    are_distinct = len(set(values)) > 0.9 * len(values)  # labels would repeat
    has_texts_or_scores = any(re.search(r"\s|^-?\d+[.,]\d+$", value) for value in values)
    return are_distinct and not has_texts_or_scores


def _without_empty_texts(name: str, side: Side, corpus: Corpus) -> Corpus:
    """Drop the empty texts, which would match every query a little."""
    rows = list(zip(corpus.ids, corpus.texts, strict=True))
    empty_ids = [row_id for row_id, text in rows if not text]
    if len(empty_ids) == len(rows):
        raise SlothError(f"{name} holds no {side} with any text. Add some.")
    if not empty_ids:
        return corpus
    left_out = count_of(len(empty_ids), "row")
    log.info(f"{name}: left out {left_out} with an empty {side}, starting with id {empty_ids[0]}.")
    return Corpus([row_id for row_id, text in rows if text], [text for text in corpus.texts if text])
