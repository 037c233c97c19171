"""Combining marks are part of a word, and an accent is the same however it is stored."""

import random
import re
import unicodedata

import pytest
from helpers import load_user_dataset

from sloth.data.columns.example_table import ExampleTable
from sloth.data.columns.roles import find_column
from sloth.data.datasets.few_rows import as_words, with_class_names
from sloth.data.datasets.health import check_health, measure_lengths
from sloth.data.examples import plain
from sloth.data.tables import DETECT, open_table
from sloth.inference.evaluation.robustness import with_typos


@pytest.mark.parametrize(
    "texts", [["मिल गया", "माल गया", "मोल गया"], ["ป่า", "ป้า", "ป๋า"], ["படி", "படு", "படை"]]
)
def test_texts_that_differ_in_a_mark_are_no_duplicates(texts):
    assert list(map(plain, texts)) == texts
    examples = ExampleTable.infer(texts, None, None, DETECT).unlabelled()
    assert check_health(examples, None, None, measure_lengths([1], "words", None)).duplicates == []


@pytest.mark.parametrize("text", ["Crème brûlée!", "Tiếng Việt", "한국어", "≠"])
def test_composed_and_decomposed_texts_are_the_same(text):
    assert plain(unicodedata.normalize("NFD", text)) == plain(unicodedata.normalize("NFC", text))


@pytest.mark.parametrize("text", ["It's 2½ m², snake_case — OK?", "I ❤️ it", "?!"])
def test_english_is_cut_where_python_cuts_it(text):
    assert plain(text) == (" ".join(re.findall(r"\w+", text.casefold())) or text)


def test_columns_are_told_apart_by_their_marks():
    table = open_table([{"दिन": 1, "दान": 2, "Qualité": 3}])
    assert find_column(table, "दान ") == 1
    assert find_column(table, unicodedata.normalize("NFD", "qualité")) == 2


def test_class_names_in_any_script_become_rows():
    classes = ["किराया", "बिजली"]
    rows = [{"text": f"This is row {row}.", "label": classes[row % 2]} for row in range(4)]
    dataset = with_class_names(load_user_dataset(rows))
    assert dataset.train.texts[4:] == [("किराया",), ("बिजली",)]
    assert as_words("ВозвратТовара") == "Возврат Товара"


def test_typos_reach_words_with_marks():
    assert with_typos("किराया", random.Random(0)) != "किराया"
