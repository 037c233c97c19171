"""What the name of a column says about it."""

import unicodedata

import regex

LETTER = r"\p{L}\p{Nl}\p{No}"
WORD_OR_NUMBER = regex.compile(rf"[{LETTER}][{LETTER}\p{{M}}]*|\d+")
LONG_WORD = regex.compile(rf"[{LETTER}][{LETTER}\p{{M}}]{{2,}}")
CAMEL_HUMP = regex.compile(r"(?<=\p{Ll})(?=\p{Lu})")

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


def folded(text: str) -> str:
    """Equal for texts that differ only in case, or in whether an accent is a character of its own."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", text).casefold())


def words(name: str) -> list[str]:
    """`pair_ID`, `Pair id` and `pairId` all give pair, id; and `sentence1` gives sentence, 1."""
    return WORD_OR_NUMBER.findall(folded(CAMEL_HUMP.sub(" ", name)))


def name_key(name: str) -> str:
    """Equal for names that differ only in case, spacing and punctuation."""
    return "".join(words(name)) or name


def names_id(name: str) -> bool:
    return not ID_WORDS.isdisjoint(words(name))


def names_label(name: str) -> bool:
    return not LABEL_WORDS.isdisjoint(words(name))


def names_text(name: str) -> bool:
    found = set(words(name))
    return bool(found & TEXT_WORDS) and not found & (LABEL_WORDS | ID_WORDS | DETAIL_WORDS)


def names_title(name: str) -> bool:
    return not TITLE_WORDS.isdisjoint(words(name))


def is_familiar(cell: str) -> bool:
    """Whether a cell is made of the words of column names alone, as `is_duplicate` and `Text A` are."""
    found = {word for word in words(cell) if not word.isdigit()} - {"a", "b", "is", "pair"}
    return bool(found) and found <= TEXT_WORDS | LABEL_WORDS | ID_WORDS | {"anchor"}


def precedes(first: str, second: str) -> bool:
    """Whether two names are those of a pair, in this order: sentence1 and sentence2, say."""
    left, right = words(first), words(second)
    differences = [(a, b) for a, b in zip(left, right, strict=False) if a != b]
    return len(left) == len(right) and len(differences) == 1 and differences[0] in ORDERED_PAIRS
