"""A file or a list of documents or queries, with their ids."""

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
    """`text` names columns to join. Without it, `known_column` is read if it is there.

    Ids are a table's id column or a dict's keys. Failing that, they are row numbers from 1 in a file, and in
    memory pandas' index or the places from 0.
    """
    if is_file := isinstance(source, str | os.PathLike):
        names: Iterator[Any] = map(str, count(1))
    else:
        names = iter(source.index) if getattr(getattr(source, "index", None), "is_unique", False) else count()
    if isinstance(source, Mapping) and not any(map(is_sequence, source.values())):
        return _checked(f"The {side} dict", side, Corpus(list(source), list(map(cell_text, source.values()))))
    if not (is_file or isinstance(source, Mapping) or hasattr(source, "columns")):
        if not is_sequence(source):
            raise SlothError(f"Give a list of texts, a table or a file, not {source!r:.60}.")
        source = list(source)
        if not any(is_sequence(item) or isinstance(item, Mapping) for item in source):
            corpus = Corpus(list(islice(names, len(source))), list(map(cell_text, source)))
            return _checked(f"The {side} list", side, corpus)
    if is_file and (inside := Path(source, BEIR_FILES[side]).expanduser()).is_file():
        source = inside
    table = open_table(source, options)
    places = _text_columns(table, side, text, known_column)
    named = (columns.find_column(table, name) for name in ID_COLUMNS[side])
    id_place = next((place for place in named if place is not None and place not in places), None)
    if is_file and not table.has_header and 0 not in places and _starts_with_ids(table):
        id_place = 0
    id_place = id_place if table.ids is None else table.ids
    corpus = Corpus([], [])
    for name, row in zip(names, table.rows(), strict=False):
        corpus.ids.append(name if id_place is None else cell_text(row[id_place]))
        corpus.texts.append(" ".join([part for place in places for part in pairs.texts_in(row[place])]))
    if id_place is not None:
        columns.checked_ids(table, corpus.ids, table.columns[id_place])
    return _checked(table.name, side, corpus)


def _text_columns(table: Table, side: Side, text: Sequence[str] | None, known: str | None) -> list[int]:
    if text:
        return [columns.require_column(table, name) for name in ([text] if isinstance(text, str) else text)]
    if len(table.columns) == 1:
        return [0]
    title, body, own = (columns.find_column(table, name) for name in ("title", "text", known or "text"))
    if body is not None and own in (None, body):
        return [body] if title is None else [title, body]
    if own is None or not table.has_header:
        try:
            found = columns.describe_columns(table)
            wrong = pairs.negative_columns(table, found, None, ranks=True)
            found = [column for column in found if column.position not in wrong]
            sides = pairs.query_and_positive(found) or columns.infer_text_columns(table, found)
            own = sides[-1 if side == "document" else 0]
        except SlothError:
            raise SlothError(
                f"Cannot tell where {table.name} has its text. Its columns are: {', '.join(table.columns)}. "
                f"Name it with {flag('text' if side == 'document' else 'query-text', ['NAME'])}."
            ) from None
    places = [own] if title in (None, own) or side == "query" else [title or 0, own]
    log.info(
        f"{table.name}: reading each {side} from {' and '.join(table.columns[each] for each in places)}."
    )
    return places


def _starts_with_ids(table: Table) -> bool:
    """As MS MARCO's files do. Labels repeat, and a score has a decimal mark."""
    values = [cell_text(row[0]) for row in islice(table.rows(), columns.SAMPLE_ROWS)]
    return len(set(values)) > 0.9 * len(values) and not any(
        re.search(r"\s|^-?\d+[.,]\d+$", v) for v in values
    )


def _checked(name: str, side: Side, corpus: Corpus) -> Corpus:
    """Without its empty texts, which would match anything a little."""
    empty = [each for each, text in zip(*corpus, strict=True) if not text]
    if len(empty) == len(corpus.ids):
        raise SlothError(f"{name} holds no {side} with any text. Add some.")
    if not empty:
        return corpus
    log.info(
        f"{name}: left out {count_of(len(empty), 'row')} with an empty {side}, starting with id {empty[0]}."
    )
    return Corpus(
        [each for each, text in zip(*corpus, strict=True) if text], list(filter(None, corpus.texts))
    )
