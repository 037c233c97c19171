"""Approximate neighbours against exact ones, with the size that calls for them lowered."""

import pytest
import torch
from helpers import command, rows
from search_data import FAQ, save
from torch.nn import functional as F

import sloth
from sloth.inference.search import approximate
from sloth.inference.search.approximate import DUPLICATES_EFFORT, SEARCH_EFFORT, ApproximateIndex
from sloth.inference.search.neighbours import closest_pairs, top_k


@pytest.fixture(scope="module")
def vectors():
    random = torch.Generator().manual_seed(0)
    centres = torch.randn(60, 64, generator=random)
    spread = centres[torch.arange(6000) % 60] + torch.randn(6000, 64, generator=random)
    crowd = spread[0] + 0.05 * torch.randn(30, 64, generator=random)  # more than a row's first neighbours
    return F.normalize(torch.cat([spread, crowd]))


def test_a_search_finds_nearly_all_with_exact_scores(vectors):
    (scores, places), (_, exact) = (
        ApproximateIndex(vectors, SEARCH_EFFORT).top_k(vectors[1:200], 10),
        top_k(vectors[1:200], vectors, 10),
    )
    assert (places[:, :, None] == exact[:, None]).any(2).float().mean() > 0.98
    torch.testing.assert_close(scores, (vectors[1:200] @ vectors.T).gather(1, places))


def test_stored_clusters_are_reused_unless_they_are_damaged(vectors, tmp_path, caplog):
    file = tmp_path / "größe.faiss"
    _, expected = ApproximateIndex(vectors, SEARCH_EFFORT, file).top_k(vectors[:20], 5)
    whole = file.read_bytes()
    for content, is_damaged in [(whole, False), (whole[: len(whole) // 2], True)]:
        file.write_bytes(content)
        caplog.clear()
        _, indices = ApproximateIndex(vectors, SEARCH_EFFORT, file).top_k(vectors[:20], 5)
        assert torch.equal(indices, expected)
        assert ("damaged" in caplog.text) == is_damaged
        assert file.stat().st_size == len(whole)


def test_more_than_the_clusters_hold_is_found_exactly(vectors):
    assert torch.equal(
        ApproximateIndex(vectors, DUPLICATES_EFFORT).top_k(vectors[:2], 3000)[1],
        top_k(vectors[:2], vectors, 3000)[1],
    )


@pytest.mark.parametrize("is_alone", [True, False])
def test_the_closest_pairs_are_found(vectors, is_alone):
    queries = vectors if is_alone else vectors[-500:].clone()
    found = ApproximateIndex(vectors, DUPLICATES_EFFORT).closest_pairs(queries, 600)[1]
    exact = closest_pairs(queries, 600, None if is_alone else vectors)[1]
    assert len({*map(tuple, found.tolist())} & {*map(tuple, exact.tolist())}) >= 0.98 * 600


def test_the_commands_use_it_for_a_large_corpus(tiny_bert, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(approximate, "MIN_VECTORS", 300)
    pairs = [
        (f"{question} {number}", f"{answer} {number}") for question, answer in FAQ for number in range(12)
    ]
    save(file := tmp_path / "faq.csv", ["question", "answer"], pairs)
    model, documents = sloth.load(table := f"static:{tiny_bert}"), [answer for _, answer in pairs]
    for corpus in (documents, documents, documents[1:]):
        assert model.search(corpus[7], corpus, k=1, index=tmp_path / "index")[0]["score"] == pytest.approx(1)
    assert capsys.readouterr().err.count("Clustering") == 2 and len(list(tmp_path.glob("index/*.faiss"))) == 1
    for words in (["duplicates", table, file, "--text", "answer", "--top", 5], ["mine", table, file]):
        for name, more in (("rough", []), ("exact", ["--exact"])):
            command(*words, *more, "-o", tmp_path / f"{name}.csv")
        assert len(rows(tmp_path / "rough.csv")) == len(rows(tmp_path / "exact.csv")) > 0


@pytest.mark.parametrize("exclude_self", [False, True])
def test_the_exact_search_skips_no_best_one(monkeypatch, exclude_self):
    monkeypatch.setattr("sloth.inference.search.neighbours.BLOCK", 40)
    vectors = torch.randn(1507, 8, generator=torch.Generator().manual_seed(0))
    scores = vectors @ vectors.T
    expected = (scores.fill_diagonal_(-torch.inf) if exclude_self else scores).topk(5)
    assert torch.equal(top_k(vectors, vectors, 5, exclude_self=exclude_self)[1], expected.indices)
