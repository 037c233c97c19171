"""Reading a table of queries and documents for a ranking task.

A row is (query, positive), (query, positive, negative, ...) or (query, candidate, grade). Each layout
becomes one example for each query and document, whose label is its grade of relevance.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sloth.console import log
from sloth.data.collection import NEGATIVE, grades_of, query_ids_of
from sloth.data.columns.roles import Column, require_column
from sloth.data.examples import Examples, plain
from sloth.data.labels.column import LabelColumn
from sloth.data.labels.kinds import infer_task, make_label_kind
from sloth.data.tables import Cell, Row, Table, cell_text, count_of, names
from sloth.errors import SlothError, setting
from sloth.runtime.cells import is_sequence

POSITIVE_WORDS = {"positive", "positives", "pos"}
NEGATIVE_WORDS = {"negative", "negatives", "neg"}
QUERY_WORDS = {"query", "question", "anchor"}
GRADE_WORDS = {"relevance", "relevant", "rel", "grade", "correct", "selected", "match", "clicked"}
QUERY_ID_NAMES = ("qid", "queryid", "questionid")
YES = {"1", "1.0", "true", "yes"}
TOP_GRADE = 100


def negative_columns(
    table: Table, columns: list[Column], named: Sequence[str] | None, ranks: bool, skip: int = 2
) -> list[int]:
    """Find the columns of negatives: documents that do not answer their row's query.

    Args:
        table: The table.
        columns: Those of its columns that have no other role.
        named: The columns that the user has named, or None to infer them.
        ranks: Whether the table is known to be a ranking. If not, its layout must leave no doubt.
        skip: How many text columns come before the negatives, in a table with no header.

    Returns:
        The positions of the columns.
    """
    if named is not None:
        return [require_column(table, name) for name in named]
    texts = [column for column in columns if _may_hold_documents(column)]
    if ranks and not table.has_header:
        return [column.position for column in texts[skip:] if not (column.repeats and column.words <= 1)]

    negatives = [column.position for column in texts if _is_named(column.name, NEGATIVE_WORDS)]
    if ranks or query_and_positive(columns):
        return negatives
    # Reviews also have a positive and a negative column, for what was liked and disliked, and a rating.
    may_be_reviews = any(
        column.is_named_label or _is_named(column.name, POSITIVE_WORDS) for column in columns
    )
    if len(texts) - len(negatives) == 2 and not may_be_reviews:
        return negatives
    return []


def _may_hold_documents(column: Column) -> bool:
    if column.is_numeric or column.is_id or column.is_nested:
        return False
    return bool(column.words) or not column.filled


def query_and_positive(columns: list[Column]) -> list[int]:
    """Find the query column and the positive column by name. The result is empty unless each is unique."""
    texts = [column for column in columns if column.words and not column.is_nested]
    queries = [column.position for column in texts if _is_named(column.name, QUERY_WORDS)]
    positives = [column.position for column in texts if _is_named(column.name, POSITIVE_WORDS)]
    if len(queries) == len(positives) == 1:
        return queries + positives
    return []


def check_has_queries(table: Table, first: str, second: str) -> None:
    """Raise an error if the two text columns, `first` and `second`, are a positive and a negative."""
    if _is_named(first, POSITIVE_WORDS) and _is_named(second, NEGATIVE_WORDS):
        raise SlothError(f"{table.name} has {first} and {second}, but no column of queries. Add one.")


def _is_named(name: str, keywords: set[str]) -> bool:
    """Whether a name has one of the keywords, and otherwise only numbers and words for a document."""
    words = {word for word in names.words(name) if not word.isdigit()}
    return bool(words & keywords) and words <= keywords | names.TEXT_WORDS | {"hard", "doc", "passages"}


def grade_columns(table: Table, columns: list[Column]) -> list[Column]:
    """Select the columns that may hold relevance grades, judging by their names and values."""
    return [
        column
        for column in columns
        if names.names_label(column.name)
        or not GRADE_WORDS.isdisjoint(names.words(column.name))
        or (column.is_numeric and (column.distinct <= 2 or not table.has_header))
    ]


def texts_in(cell: Cell) -> list[str]:
    """List the texts of a cell that holds one text or a list of them, without the empty ones."""
    items = cell if is_sequence(cell) else [cell]
    texts = [cell_text(item) for item in items]
    return [text for text in texts if text]


@dataclass(frozen=True)
class RankingTable:
    """A table of pairs, seen as queries and their documents.

    Attributes:
        table: The table.
        rows: Its rows.
        text: The positions of the query column and the document column.
        negatives: The positions of the columns of negatives.
        label_column: The grades. None if the table has no label column.
    """

    table: Table
    rows: Sequence[Row]
    text: Sequence[int]
    negatives: Sequence[int]
    label_column: LabelColumn | None

    def holds_only_matches(self) -> bool:
        """Whether every row is a matching pair, because there is no label or it always says yes."""
        if self.label_column is not None:
            labels = {text.casefold() for text in self.label_column.counts}
            return bool(labels) and labels <= YES
        # An empty label column is a mistake, and does not mean that all the pairs match.
        other_names = [name for position, name in enumerate(self.table.columns) if position not in self.text]
        return bool(self.negatives) or not any(names.names_label(name) for name in other_names)

    def graded_examples(self, table_rows: Examples) -> Examples:
        """Make an example of each query and document.

        Args:
            table_rows: An unlabelled example for each row. Its documents keep its group and its time, and
                all but the first get a numbered suffix on its id.

        Returns:
            The examples, labelled with their grades and grouped by query.

        Raises:
            SlothError: If a label is no grade, or no query has a relevant document.
        """
        query_position, document_position = self.text
        row_ids = table_rows.ids
        ids = []
        texts: list[tuple[str, ...]] = []
        grades = []
        source_rows = []
        skipped_rows = []
        for index, (row, row_grade) in enumerate(zip(self.rows, self._grades(), strict=True)):
            query = cell_text(row[query_position])
            documents = texts_in(row[document_position])
            if row_grade is None or not query or not documents:
                skipped_rows.append(index + 1)
                continue
            graded = [(document, row_grade) for document in documents]
            for position in self.negatives:
                graded += [(document, NEGATIVE) for document in texts_in(row[position])]
            ids.append(row_ids[index])
            ids += [f"{row_ids[index]}.{number}" for number in range(1, len(graded))]
            for document, grade in graded:
                texts.append((query, document))
                grades.append(grade)
                source_rows.append(index)

        name = self.table.name
        if not any(grade > 0 for grade in grades):
            raise SlothError(f"No query of {name} has a relevant document with any text. Add some.")
        if skipped_rows:
            log.info(
                f"{name}: skipped {count_of(len(skipped_rows), 'row')} with an empty query, document or "
                f"label, starting with row {skipped_rows[0]:,}."
            )
        examples = replace(table_rows.take(source_rows), ids=ids, texts=texts, labels=list(grades))
        query_ids = self._query_ids()
        if query_ids is not None:
            examples = replace(examples, queries=[query_ids[index] for index in source_rows])
        examples = replace(examples, queries=query_ids_of(examples))
        _log_unanswered_queries(name, examples)
        return examples

    def _grades(self) -> Sequence[int | None]:
        """Read the grade of each row, or None where it has no label."""
        column = self.label_column
        if column is None:
            return [1] * len(self.rows)
        if self.holds_only_matches():
            return [1 if text else None for text in column.texts]

        labels: list[Any]
        if len(column.counts) > 1:
            text_names = [self.table.columns[position] for position in self.text]
            kind = make_label_kind(infer_task(column, text_names))
            labels = list(kind.read_column(column))
            if isinstance(kind.match_label, str):  # a word for yes, and one for no
                return [None if label is None else int(label == kind.match_label) for label in labels]
        elif any(text.isdecimal() and int(text) > 0 for text in column.counts):
            labels = [int(text) if text else None for text in column.texts]
        else:
            return [0 if text else None for text in column.texts]

        for label in set(labels) - {None}:
            is_grade = isinstance(label, int | float) and label == int(label) and label <= TOP_GRADE
            if not is_grade:
                raise SlothError(
                    f"The column {column.name} of {self.table.name} holds {label!r:.60}, which is no grade. "
                    f"Use 0 for irrelevant and whole numbers from 1 to {TOP_GRADE} for relevant, "
                    f"or name another column with {setting('label', 'NAME')}."
                )
        return [None if label is None else max(int(label), 0) for label in labels]

    def _query_ids(self) -> list[str] | None:
        """Read the column of query ids, if there is one. It keeps two queries of the same text apart."""
        for position, name in enumerate(self.table.columns):
            if names.name_key(name) not in QUERY_ID_NAMES:
                continue
            ids = [cell_text(row[position]) for row in self.rows]
            queries = [plain(cell_text(row[self.text[0]])) for row in self.rows]
            has_one_text_per_id = len(set(zip(ids, queries, strict=True))) == len(set(ids))
            if all(ids) and has_one_text_per_id:
                return ids
        return None


def _log_unanswered_queries(name: str, examples: Examples) -> None:
    queries = query_ids_of(examples)
    answered = {query for query, grade in zip(queries, grades_of(examples), strict=True) if grade > 0}
    unanswered = [query for query in dict.fromkeys(queries) if query not in answered]
    if unanswered:
        log.info(
            f"{name}: {len(unanswered):,} of {len(unanswered) + len(answered):,} queries have no relevant "
            f"document, such as {unanswered[0]!r:.80}. They are neither trained on nor scored."
        )
