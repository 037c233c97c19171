import unicodedata

import pytest

from sloth.inference.search.lexical import Bm25

GERMAN = ["Ich will das nicht", "Die Häuser sind an der Straße", "Er hat es mir gesagt, und sie ist hier"]
POLISH = ["Żółty ser jest już gotowy", "Może być to prawda", "Duży las rośnie obok", "Mój kot śpi"]
ENGLISH = ["The naïve cleaning of kettles", "It is in the manual", "Ask Ana de la Cruz at the café"]


def matched(documents, query):
    (scores,) = Bm25(documents).scores([query])
    return scores.nonzero()[0].tolist()


@pytest.mark.parametrize(
    ("documents", "query", "expected"),
    [
        (["किताब अच्छी है", "कुतुब मीनार", "कातिब"], "किताब", [0]),  # the same consonants, with other vowels
        (["பால் வேண்டும்", "பல் வலி", "புல்"], "பால்", [0]),
        ([unicodedata.normalize("NFD", "tiếng Việt"), "tie ng"], "tiếng", [0]),
        (GERMAN, "will", [0]),  # an English stop word
        (GERMAN, "Haus", [1]),
        (POLISH, "to", [1]),
        (ENGLISH, "clean a kettle", [0]),
        (ENGLISH, "it is the", []),
        (["Sony speakers", "Bose cables"], "speaker", [0]),
    ],
    ids=range(9),
)
def test_words_are_those_of_the_corpus_s_language(documents, query, expected):
    assert matched(documents, query) == expected


@pytest.mark.parametrize(
    ("documents", "query"),
    [
        (["海上的船", "上海的酒店很好"], "上海"),
        (["京都の東です", "東京の天気は晴れです"], "東京"),
        (["ว้า ขา", "ฉันชอบกินข้าวผัดมาก"], "ข้าว"),
        (["날씨가 좋다", "서울에서 만나요"], "서울"),
    ],
    ids=["zh", "ja", "th", "ko"],
)
def test_a_word_is_found_in_a_script_without_spaces(documents, query):
    (scores,) = Bm25(documents).scores([query])
    assert scores[1] > scores[0]
