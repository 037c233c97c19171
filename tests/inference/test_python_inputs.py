"""What Python programs hand to a model, and how they hand the model around."""

import copy
import pickle
import shutil

import numpy as np
import pandas
import pytest
from helpers import load_user_dataset

import sloth
from sloth.errors import SlothError
from sloth.inference.model import loaded_models

TEXTS = ["a fine film", "", "a dull film"]


@pytest.fixture(scope="module")
def run(train):
    return train()


@pytest.fixture(scope="module")
def model(run):
    return sloth.load(run)


@pytest.mark.parametrize(
    "texts",
    [
        [TEXTS[0], pandas.NA, TEXTS[2]],
        pandas.Series([TEXTS[0], None, TEXTS[2]], dtype="string"),
        np.array([TEXTS[0], np.nan, TEXTS[2]], dtype=object),
        {"id": [7, 8, 9], "text": TEXTS},
        [{"text": text} for text in TEXTS],
        [text.encode() for text in TEXTS],
    ],
    ids=["NA", "series", "array", "columns", "records", "bytes"],
)
def test_any_container_gives_the_answers_of_the_plain_list(model, texts):
    np.testing.assert_array_equal(
        model.predict_proba(texts, "sentiment"), model.predict_proba(TEXTS, "sentiment")
    )


@pytest.mark.parametrize("texts", [b"abc", {"a": "abc"}, None, np.array("abc")], ids=repr)
def test_what_is_no_list_of_texts_is_refused(model, texts):
    with pytest.raises(SlothError, match="takes a list of texts"):
        model.predict(texts, "sentiment")


def test_a_missing_label_is_no_class():
    rows = [(f"This is review {row}", ["bad", "good", pandas.NA][row % 3]) for row in range(30)]
    assert load_user_dataset(rows).task.classes == ("bad", "good")


@pytest.mark.parametrize("path", [None, 3, [None]])
def test_load_needs_a_path(path):
    with pytest.raises(SlothError, match="takes the path of a run or model folder"):
        sloth.load(path)


def test_messages_name_arguments_and_not_flags(model, caplog):
    rows = [{"text": "a fine film", "label": "unsure"}, {"text": "a dull film", "label": "negative"}]
    assert model.evaluate(rows, "sentiment")["unknown"]["rows"] == 1
    assert 'pass missing=["unsure"].' in caplog.text
    assert model.evaluate(rows, "sentiment", missing=["unsure"])["rows"] == 1
    with pytest.raises(SlothError, match="Did you mean separator"):
        model.evaluate(rows, "sentiment", seperator=";")


@pytest.mark.parametrize("int8", [False, True])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_answers_alike_without_the_folder(run, tmp_path, clone, int8):
    folder = shutil.copytree(run / "model", tmp_path / "model")
    original = sloth.load(folder, run, folder, int8=int8)
    expected = original.predict_proba(TEXTS, "sentiment")
    shutil.rmtree(folder)
    copied = clone(original)
    np.testing.assert_array_equal(copied.predict_proba(TEXTS, "sentiment"), expected)
    first, second, third = loaded_models(copied)
    assert first is third and first is not second and first.encoder is not loaded_models(original)[0].encoder


def test_long_scoring_tells_how_far_it_is_and_answers_alike(model, monkeypatch, caplog):
    texts = [f"film number {number}" for number in range(7)]
    expected = model.predict_proba(texts, "sentiment")
    assert "Scored" not in caplog.text
    monkeypatch.setattr("sloth.console.SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr("sloth.runtime.tokenizer.CHUNK", 3)
    monkeypatch.setattr("sloth.inference.ensemble.CELLS_AT_ONCE", 10)
    assert model.predict_proba(texts, "sentiment") == pytest.approx(expected)
    assert caplog.messages == ["Scored 3 of 7 rows.", "Scored 6 of 7 rows."]
