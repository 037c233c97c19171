"""Texts whose vectors are alike only because the model did not see how they differ."""

import pytest
from helpers import command, rows
from search_data import save

import sloth

UNREADABLE = ["🚀", "🐍", "🚀!!!", "🐍!!!", "สวัสดีครับ", "ราคาแพงไป", "房间很大", "快递太慢"]
PREAMBLE = "the train left on time and we had a good day. " * 40


@pytest.fixture
def duplicates(tiny_bert, tmp_path):
    def run(texts, *options, against=None):
        file = save(tmp_path / "texts.csv", ["id", "text"], list(enumerate(texts)))
        if against:
            other = save(tmp_path / "other.csv", ["id", "text"], list(enumerate(against)))
            options = (*options, "--against", other)
        command(
            "duplicates", f"static:{tiny_bert}", file, "--text=text", *options, "-o", tmp_path / "out.csv"
        )
        return rows(tmp_path / "out.csv")

    return run


def column(name, table):
    return [row[name] for row in table]


def test_unreadable_texts_are_grouped_only_with_their_copies(duplicates):
    groups = column("group", duplicates([*UNREADABLE, "🐍", " 房间很大"], "--groups", "--min-score", 0.1))
    assert groups == [*"12345678", "2", "7"]


def test_unreadable_texts_are_listed_only_with_their_copies(duplicates):
    pairs = duplicates([*UNREADABLE, "🐍", "my order is late", "my order left"])
    assert [(row["id1"], row["id2"]) for row in pairs] == [("1", "8"), ("9", "10")]


def test_unreadable_texts_match_only_their_copies_in_another_file(duplicates):
    others = ["🎈", "ไม่ชอบเลย", "快递太慢", "my order is late"]
    assert column("match_id", duplicates(UNREADABLE, "--groups", against=others)) == [""] * 7 + ["2"]
    (pair,) = duplicates(UNREADABLE, against=others)
    assert (pair["text1"], pair["text2"], float(pair["similarity"])) == ("快递太慢", "快递太慢", 1)


def test_different_unknown_words_tell_readable_texts_apart(duplicates):
    texts = [f"this is what i think of my order {end}" for end in ("🚀", "🐍", "🚀 .")]
    assert column("group", duplicates(texts, "--groups")) == ["1", "2", "1"]
    similarities = {(row["id1"], row["id2"]): float(row["similarity"]) for row in duplicates(texts)}
    assert similarities["0", "1"] == pytest.approx(0.8, abs=1e-5)
    assert column("match_id", duplicates(["good 🚀"], "--groups", against=["good 🐍"])) == [""]


@pytest.mark.parametrize("options", [[], ["--long-texts=cut"]])
def test_long_texts_that_differ_only_past_the_window_stay_apart(duplicates, options):
    long_preamble = PREAMBLE * 20  # past the window of a static model too
    endings = ["why is my password wrong", "she will never cook fish", "why is my password wrong ?"]
    texts = [long_preamble + ending for ending in endings]
    assert column("group", duplicates(texts, "--groups", *options)) == ["1", "2", "1"]
    assert column("match_id", duplicates(texts[:1], "--groups", *options, against=texts[1:2])) == [""]


def test_an_unreadable_query_is_matched_by_its_words(tiny_bert):
    corpus = [*UNREADABLE, "my order is late"]
    model = sloth.load(tiny_bert)
    for hybrid in (False, True):
        results = model.search(["快递", "🐍", "🎈"], corpus, hybrid=hybrid)
        found = [{hit["text"] for hit in hits if hit["score"] > 0} for hits in results]
        assert found == [{"快递太慢"}, {"🐍", "🐍!!!"}, set()]


def test_no_negatives_are_mined_for_a_pair_that_the_model_cannot_read(tiny_bert, tmp_path):
    pairs = [("快递太慢", "we are sorry"), ("is it late", "ราคาแพงไป"), ("my order", "my order left")]
    file = save(tmp_path / "pairs.csv", ["question", "answer"], pairs)
    command("mine", tiny_bert, file, "--margin", -1, "-o", tmp_path / "mined.csv")
    assert [bool(cell) for cell in column("negative_1", rows(tmp_path / "mined.csv"))] == [False, False, True]
