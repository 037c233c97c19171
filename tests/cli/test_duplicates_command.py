import csv
import io
from itertools import combinations

import pytest
import torch
from helpers import command
from typer.testing import CliRunner

import sloth
from sloth.cli.app import app
from sloth.errors import SlothError
from sloth.inference.search import neighbours

TEXTS = [f"{who} {what}" for who in ("the cat", "my order", "a train") for what in ("is late", "left", "won")]


@pytest.fixture(scope="module")
def siamese(train):
    return train("model=sbert")


@pytest.fixture(scope="module")
def cross(train):
    return train("model=cross")


@pytest.fixture
def duplicates(siamese, tmp_path):
    def run(texts, *options, model=siamese):
        with (tmp_path / "texts.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(
                [("id", "body"), *((f"t{row}", text) for row, text in enumerate(texts))]
            )
        printed = command("duplicates", model, tmp_path / "texts.csv", "--text", "body", *options)
        return list(csv.DictReader(io.StringIO(printed)))

    return run


@pytest.mark.parametrize(("size", "count"), [(0, 3), (1, 3), (2, 3), (50, 1), (50, 30), (50, 5000)])
def test_closest_pairs_are_those_of_the_whole_matrix(monkeypatch, size, count):
    monkeypatch.setattr(neighbours, "BLOCK", 7)
    vectors = torch.randn(size, 6, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    products = {pair: float(vectors[pair[0]] @ vectors[pair[1]]) for pair in combinations(range(size), 2)}
    expected = sorted(products, key=products.get, reverse=True)[:count]
    values, places = neighbours.closest_pairs(vectors, count)
    assert list(map(tuple, places.tolist())) == expected
    assert values.tolist() == pytest.approx([products[pair] for pair in expected])


def test_equal_vectors_give_different_pairs(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 7)
    _, places = neighbours.closest_pairs(torch.ones(20, 3), 40)
    assert len({(a, b) for a, b in places.tolist() if a < b}) == 40


def test_nearest_is_each_vectors_own_list(monkeypatch):
    monkeypatch.setattr(neighbours, "BLOCK", 7)
    vectors = torch.randn(30, 6, generator=torch.Generator().manual_seed(0))
    expected = (vectors @ vectors.T).fill_diagonal_(-torch.inf).topk(4).indices
    assert neighbours.nearest(vectors, 4)[1].equal(expected)


def test_the_closest_pairs_come_first(duplicates, siamese):
    vectors = sloth.load(siamese).encode(TEXTS, normalize=True)
    cosines = {(f"t{a}", f"t{b}"): vectors[a] @ vectors[b] for a, b in combinations(range(len(TEXTS)), 2)}
    found = duplicates(TEXTS, "--top", 5)
    assert [(row["id1"], row["id2"]) for row in found] == sorted(cosines, key=cosines.get, reverse=True)[:5]
    for row in found:
        assert float(row["similarity"]) == pytest.approx(cosines[row["id1"], row["id2"]], abs=1e-5)
        assert row["text2"] == TEXTS[int(row["id2"][1:])]


def test_many_copies_make_one_pair_and_hide_no_other(duplicates):
    def texts(rows):
        return [(row["text1"], row["text2"]) for row in rows]

    flooded = [*TEXTS, *["THE  cat is late"] * 20_000, *[""] * 50]
    first, *rest = duplicates(flooded, "--top", 6)
    assert (first["id1"], first["id2"], first["copies1"]) == ("t0", "t9", "20001")
    assert texts(rest) == texts(duplicates(TEXTS, "--top", 5))
    assert texts(duplicates(flooded, "--top", 5, "--no-copies")) == texts(rest)


def test_canonically_equivalent_texts_are_copies(duplicates):
    first, *rest = duplicates(["caf\u00e9 time", "CAFE\u0301 time", "cafe time"])
    assert (first["id1"], first["id2"], first["copies1"], len(rest)) == ("t0", "t1", "2", 1)


def test_texts_that_differ_only_after_the_cut_are_flagged(duplicates, siamese, tmp_path):
    texts = ["the cat is late " * 100 + end for end in ("and won", "and left", "and won")] + TEXTS[:2]
    flags = {(row["id1"], row["id2"]): row["truncated"] for row in duplicates(texts, "--long-texts=cut")}
    assert (flags["t0", "t1"], flags["t0", "t2"], flags["t3", "t4"]) == ("true", "false", "false")
    words = ["duplicates", str(siamese), str(tmp_path / "texts.csv"), "--text", "body", "--long-texts=cut"]
    assert "Cut 2 of 4 different texts to the model's 128 tokens" in CliRunner().invoke(app, words).stderr
    found = duplicates(texts, "--against", tmp_path / "texts.csv", "--long-texts=cut")
    flags = {(row["id1"], row["id2"]): row["truncated"] for row in found}
    assert (flags["t0", "t1"], flags["t0", "t0"], flags["t3", "t4"]) == ("true", "false", "false")


def test_texts_that_only_begin_alike_are_told_apart(duplicates):
    (pair,) = duplicates(["the cat is late " * 40 + end * 60 for end in ("and won ", "why not ")])
    assert float(pair["similarity"]) < 0.999 and pair["truncated"] == "false"


@pytest.mark.parametrize("texts", [["alone"], ["", ""]])
def test_too_few_texts_give_no_pairs(duplicates, cross, texts):
    assert duplicates(texts) == duplicates(texts, "--rescore", cross, "--rescore-task", "paraphrase") == []


def test_a_cross_encoder_ranks_the_candidates_again(duplicates, cross):
    candidates = [(row["text1"], row["text2"]) for row in duplicates(TEXTS, "--top", 15)]
    expected = sorted(sloth.load(cross).predict_proba(candidates, "paraphrase")[:, 1], reverse=True)[:3]
    found = duplicates(TEXTS, "--top", 3, "--rescore", cross, "--rescore-task", "paraphrase")
    assert [float(row["score"]) for row in found] == pytest.approx(expected, abs=2e-6)


def test_the_wrong_model_is_explained(duplicates, cross):
    with pytest.raises(SlothError, match="model=sbert"):
        duplicates(TEXTS, model=cross)
    with pytest.raises(SlothError, match=r"paraphrase, similarity\. Name one with --rescore-task"):
        duplicates(TEXTS, "--rescore", cross)
    with pytest.raises(SlothError, match="sentiment does not"):
        duplicates(TEXTS, "--rescore", cross, "--rescore-task", "sentiment")


OUR_PRODUCTS = [
    ("sku", "name", "model", "price", "description"),
    ("A-1001", "red phone", "KX-100", "19.99", "a good phone that is never late " * 5),
    ("A-1002", "red phone", "KX-200", "19.99", "a good phone that is never late " * 5),
    ("A-1003", "film camera r5", "", "250", ""),
    ("A-1004", "dog bed", "ZB 7710", "35.5", "the dog will like it"),
]
THEIR_PRODUCTS = [
    ("sku", "title", "model", "price", "description"),
    ("77-501", "red phone", "KX-1000", "19.99", "a good phone that is never late " * 5),
    ("77-502", "film camera r6", "", "250", ""),
    ("77-503", "phone red kx100", "", "21", ""),
    ("77-504", "a bed for a dog", "zb-7710", "", ""),
]


@pytest.fixture
def catalogues(tmp_path):
    paths = [tmp_path / "ours.csv", tmp_path / "theirs.csv"]
    for path, products in zip(paths, (OUR_PRODUCTS, THEIR_PRODUCTS), strict=True):
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(products)
    return paths


def test_catalogues_match_by_all_their_columns_and_not_across_model_numbers(tiny_bert, catalogues, caplog):
    ours, theirs = catalogues
    printed = command("duplicates", f"static:{tiny_bert}", ours, "--against", theirs, "--groups")
    matches = list(csv.DictReader(io.StringIO(printed)))
    assert [row["match_id"] for row in matches] == ["3", "", "", "4"]
    assert matches[3]["match_text"] == "a bed for a dog | zb-7710"
    assert "by name with title, model, price, description. Leaving out sku," in caplog.text
