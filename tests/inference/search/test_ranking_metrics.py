import numpy as np
import pytest
import torch

from sloth.data.collection import Collection, Corpus, Hits
from sloth.data.ranking_metrics import HITS_NEEDED, score_rankings
from sloth.inference.search import neighbours
from sloth.inference.search.lexical import Bm25


def collection(grades, size, **keys):
    queries = Corpus([f"q{at}" for at in range(len(grades))], ["a query"] * len(grades))
    return Collection(
        queries, Corpus(list(range(size)), [f"text {at}" for at in range(size)]), grades, **keys
    )


def test_the_metrics_are_those_of_their_definitions():
    found = score_rankings(
        collection([{1: 1, 3: 2, 9: 1}], 10), [Hits(np.arange(5), -np.arange(5.0))]
    ).scores("mrr")
    ideal = 2 + 1 / np.log2(3) + 1 / np.log2(4)
    assert found["ndcg@10"] == pytest.approx((1 / np.log2(3) + 2 / np.log2(5)) / ideal)
    assert (found["mrr"], found["mrr@10"], found["recall@1"]) == (0.5, 0.5, 0)
    assert (found["map"], found["recall@10"]) == pytest.approx(((1 / 2 + 2 / 4) / 3, 2 / 3))


@pytest.mark.parametrize("relevant", range(4))
def test_a_tie_does_not_go_by_row_order(relevant):
    grades = [dict.fromkeys(range(4), 0) | {relevant: 1}]
    assert (
        score_rankings(collection(grades, 4, is_closed=True), [Hits(np.arange(4), np.ones(4))]).values["mrr"]
        == 0.25
    )


def test_a_tie_that_the_depth_cuts_through_finds_nothing():
    found = score_rankings(collection([{0: 1}], 500), [Hits(np.arange(HITS_NEEDED), np.ones(HITS_NEEDED))])
    assert found.values["recall@100"] == 0


def test_a_query_does_not_lose_by_finding_itself():
    own = Collection(Corpus(["q"], ["why"]), Corpus(["q", "d"], ["Title why", "because"]), [{1: 1}])
    assert score_rankings(own, [Hits(np.arange(2), np.array([1.0, 0.5]))]).values["mrr"] == 1


@pytest.mark.parametrize("count", [1, 5, 7, 20, 99])
def test_top_k_in_blocks_is_exact(monkeypatch, count):
    monkeypatch.setattr(neighbours, "BLOCK", 7)
    queries, vectors = torch.randn(47, 4, generator=torch.Generator().manual_seed(0)).split([17, 30])
    expected = (queries @ vectors.T).topk(min(count, 30))
    scores, places = neighbours.top_k(queries, vectors, count)
    assert places.equal(expected.indices) and torch.allclose(scores, expected.values, atol=1e-6)


def test_bm25_reads_stems_and_unspaced_scripts_and_survives_no_words():
    index = Bm25(["cleaning kettles", "東京の天気", "vitamin D", "?!"])
    found = index.search(["clean a kettle", "天気は", "D", "the"], 1)
    assert [hits.indices[0] for hits in found[:3]] == [0, 1, 2] and not found[3].scores.any()
    assert not Bm25(["?", "!"]).search(["why"], 2)[0].scores.any()
