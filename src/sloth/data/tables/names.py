"""Guessing a column's role from its name."""

import regex

from sloth.runtime.names import LETTER
from sloth.runtime.names import folded as folded
from sloth.runtime.names import name_key as name_key
from sloth.runtime.names import words as words

LONG_WORD = regex.compile(rf"[{LETTER}][{LETTER}\p{{M}}]{{2,}}")

TEXT_WORDS = {
    *("text", "sentence", "sent", "question", "query", "review", "comment", "message", "body", "content"),
    *("description", "tweet", "passage", "document", "premise", "hypothesis", "answer", "utterance"),
    *("phrase", "feedback", "prompt", "response"),
}
LABEL_WORDS = {
    *("label", "labels", "target", "class", "gold", "score", "rating", "stars", "sentiment", "polarity"),
    *("similarity", "relatedness", "duplicate", "paraphrase", "entailment", "judgment", "intent"),
}
ID_WORDS = {"id", "idx", "index", "qid", "uid", "uuid", "guid", "unnamed"}
# Words that make a column about a text rather than the text itself, as in review_date.
DETAIL_WORDS = {"date", "time", "year", "url", "author", "title", "type", "length", "count", "language"}
TITLE_WORDS = {"title", "subject", "headline", "heading", "summary"}
# Names that say which text of a pair comes first, wherever the columns stand.
ORDERED_PAIRS = [
    *(("premise", "hypothesis"), ("question", "answer"), ("question", "sentence"), ("prompt", "response")),
    *(("question", "context"), ("query", "passage"), ("query", "document"), ("query", "answer")),
    *(("first", "second"), ("left", "right"), ("1", "2"), ("a", "b")),
]


def names_id(name: str) -> bool:
    """Return whether a column's name suggests that it holds ids."""
    return not ID_WORDS.isdisjoint(words(name))


def names_label(name: str) -> bool:
    """Return whether a column's name suggests that it holds labels."""
    return not LABEL_WORDS.isdisjoint(words(name))


def names_text(name: str) -> bool:
    """Return whether a column's name suggests that it holds the texts, rather than facts about them."""
    name_words = set(words(name))
    if name_words & (LABEL_WORDS | ID_WORDS | DETAIL_WORDS):
        return False
    return bool(name_words & TEXT_WORDS)


def names_title(name: str) -> bool:
    """Return whether a column's name suggests that it holds titles or subject lines."""
    return not TITLE_WORDS.isdisjoint(words(name))


def is_familiar(cell: str) -> bool:
    """Return whether a cell has only words that are common in column names, as `is_duplicate` has."""
    cell_words = {word for word in words(cell) if not word.isdigit()} - {"a", "b", "is", "pair"}
    return bool(cell_words) and cell_words <= TEXT_WORDS | LABEL_WORDS | ID_WORDS | {"anchor"}


def precedes(first: str, second: str) -> bool:
    """Return whether two column names are those of a pair in this order, as sentence1 and sentence2 are."""
    first_words = words(first)
    second_words = words(second)
    if len(first_words) != len(second_words):
        return False
    differences = [(a, b) for a, b in zip(first_words, second_words, strict=True) if a != b]
    return len(differences) == 1 and differences[0] in ORDERED_PAIRS
