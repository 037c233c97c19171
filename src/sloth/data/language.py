"""Naming the main language of a collection of texts, by its stop words or its script."""

from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from sloth.data.bm25_library import import_bm25s
from sloth.runtime.words import words

# The languages beside English that bm25s has stop words for and Snowball can stem, with their ISO codes.
STEMMED_LANGUAGES = {
    "danish": "da",
    "dutch": "nl",
    "french": "fr",
    "german": "de",
    "italian": "it",
    "norwegian": "no",
    "portuguese": "pt",
    "russian": "ru",
    "spanish": "es",
    "swedish": "sv",
    "turkish": "tr",
}
# Japanese comes before Chinese, because it is written with Han characters too.
SCRIPTS = {"ja": "Hiragana", "ko": "Hangul", "zh": "Han", "hi": "Devanagari", "th": "Thai", "el": "Greek"}

SAMPLED_TEXTS = 1000
SAMPLED_CHARACTERS = 1000  # from the start of each text
MIN_STOP_WORD_SHARE = 0.15  # of all words, for a language to be recognised
MAX_NON_ASCII_SHARE = 0.1  # of all words, for texts with few stop words to count as English
MIN_SCRIPT_SHARE = 0.2  # of all characters, for a script to name the language


def stemming_language(texts: Sequence[str]) -> str | None:
    """Choose the stemmer that fits most of the texts.

    Titles and keywords have too few stop words to show a language, and count as English.

    Args:
        texts: The texts, of which a sample is read.

    Returns:
        The language's name as Snowball spells it, or None if no stemmer fits.
    """
    stopwords = import_bm25s().stopwords
    counts: Counter[str] = Counter()
    for text in texts[:: len(texts) // SAMPLED_TEXTS + 1]:
        counts.update(
            word for word in words(text[:SAMPLED_CHARACTERS]) if len(word) > 1 and word[0].isalpha()
        )

    def occurrences(vocabulary: Iterable[str]) -> int:
        return sum(counts[word] for word in vocabulary)

    english = set(stopwords.STOPWORDS_EN_PLUS)
    seen_stop_words = {
        language: set(getattr(stopwords, f"STOPWORDS_{language.upper()}")) & counts.keys()
        for language in STEMMED_LANGUAGES
    }
    best = max(seen_stop_words, key=lambda language: occurrences(seen_stop_words[language]))
    english_count = occurrences(english)

    is_frequent = occurrences(seen_stop_words[best]) > max(
        english_count, MIN_STOP_WORD_SHARE * counts.total()
    )
    is_varied = (
        len(seen_stop_words[best] - english) > 1
    )  # one word, such as the "de" of a name, is no evidence
    if is_frequent and is_varied:
        return best

    non_ascii_count = occurrences(word for word in counts if not word.isascii())
    if non_ascii_count > max(english_count, MAX_NON_ASCII_SHARE * counts.total()):
        return None
    return "english"


def language_code(texts: Sequence[str]) -> str | None:
    """Name the language of the texts, for a model card.

    Args:
        texts: The texts.

    Returns:
        The ISO 639-1 code, or None if neither stop words nor a script show the language.
    """
    language = stemming_language(texts)
    if language in STEMMED_LANGUAGES:
        return STEMMED_LANGUAGES[language]

    sample = " ".join(text[:SAMPLED_CHARACTERS] for text in texts)
    if language == "english":
        english = set(import_bm25s().stopwords.STOPWORDS_EN_PLUS)
        sample_words = list(words(sample))
        if sum(word in english for word in sample_words) > MIN_STOP_WORD_SHARE * len(sample_words):
            return "en"

    for code, script in SCRIPTS.items():
        if len(regex.findall(rf"\p{{{script}}}", sample)) > MIN_SCRIPT_SHARE * len(sample):
            return code
    return None
