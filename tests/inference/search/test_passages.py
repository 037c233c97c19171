"""How search, evaluation, reranking and mining score a document that is longer than the model's window."""

import json
import random

import numpy as np
import pytest
from helpers import command, rows
from made_up import filler
from search_data import save

import sloth
from sloth.inference.model import loaded_models
from sloth.inference.search.index import Index

FACT = " ".join(["why is my password wrong"] * 16)  # longer than a passage
QUERY = "why is my password wrong " * 12


@pytest.fixture(scope="module")
def model(tiny_bert):
    return sloth.load(tiny_bert)


@pytest.fixture(scope="module")
def corpus():
    """Short and long documents, of which the last ends in the fact."""
    draw = random.Random(0)
    return [*(filler(draw, words) for words in (5, 40, 90, 300, 400)), f"{filler(draw, 300)} {FACT}"]


def scores_of(hits):
    return {hit["doc_id"]: hit["score"] for hit in hits}


def test_a_fact_at_the_end_is_found_and_short_documents_score_as_when_cut(model, tiny_bert, corpus):
    hits = model.search(QUERY, corpus)
    cut = scores_of(sloth.load(tiny_bert, long_texts="cut").search(QUERY, corpus))
    scores = scores_of(hits)

    assert hits[0]["doc_id"] == 5 and hits[0]["passage"] in FACT
    assert [scores[short] for short in range(3)] == pytest.approx([cut[short] for short in range(3)])
    assert all(scores[document] >= cut[document] - 1e-6 for document in cut)


def test_text_inside_the_window_is_scored_as_when_cut(model, tiny_bert):
    document = f"{FACT} {filler(random.Random(1), 300)}"
    (hit,) = model.search(QUERY, [document])
    (cut,) = sloth.load(tiny_bert, long_texts="cut").search(QUERY, [document])
    assert hit["score"] == pytest.approx(cut["score"])


def test_a_passage_does_not_outrank_a_whole_document_that_matches_as_well(model, corpus):
    passage = model.search(QUERY, corpus)[0]["passage"]
    first, second = model.search(passage, [corpus[-1], passage])
    assert first["doc_id"] == 1
    assert second["passage"] == passage and second["score"] < first["score"] - 1e-3


def test_evaluate_scores_a_beir_folder_as_search_ranks_it(tiny_bert, corpus, tmp_path):
    documents = [{"_id": f"d{number}", "text": text} for number, text in enumerate(corpus)]
    (tmp_path / "corpus.jsonl").write_text("\n".join(map(json.dumps, documents)))
    (tmp_path / "queries.jsonl").write_text(json.dumps({"_id": "q", "text": QUERY}))
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels" / "test.tsv").write_text("query-id\tcorpus-id\tscore\nq\td5\t1\n")

    reciprocal_ranks = []
    for long_texts in ("auto", "cut"):
        model = sloth.load(tiny_bert, long_texts=long_texts)
        rank = next(hit["rank"] for hit in model.search(QUERY, corpus) if hit["doc_id"] == 5)
        assert model.evaluate(tmp_path)["mrr"] == pytest.approx(1 / rank)
        reciprocal_ranks.append(1 / rank)
    assert reciprocal_ranks[0] == 1 > reciprocal_ranks[1]


def test_a_reranker_reads_the_document_and_the_passage_that_found_it(model, corpus, train, tmp_path):
    pairs = save(tmp_path / "pairs.csv", ["question", "answer"], [(f"why {n}", f"so {n}") for n in range(30)])
    reranker = sloth.load(train("dataset=file", f"dataset.train={pairs}", "model=cross"))
    for hit in model.search(QUERY, corpus, rerank=reranker):
        expected = reranker.rank(QUERY, [hit["text"], hit["passage"]])[0]["score"]
        assert hit["score"] == pytest.approx(expected, abs=1e-5)


def test_mining_scores_the_positive_as_search_does(tiny_bert, corpus, tmp_path):
    pairs = save(tmp_path / "pairs.csv", ["question", "answer"], [(QUERY, corpus[-1])])
    documents = save(tmp_path / "documents.csv", ["text"], [[text] for text in corpus])
    options = ["--corpus", documents, "--margin", 0, "--negatives", 5]
    command("mine", tiny_bert, pairs, *options, "-o", tmp_path / "mined.csv")
    (row,) = rows(tmp_path / "mined.csv")
    assert {row[f"negative_{number}"] for number in range(1, 6)} == set(corpus[:-1])


def test_an_index_with_further_passages_serves_without_being_rewritten(model, corpus, tmp_path):
    """Earlier releases also stored the passages inside a document's window."""
    model.search(QUERY, [*corpus, corpus[-1][50:]], index=tmp_path / "larger")
    Index(tmp_path / "index", corpus, loaded_models(model).embedder()).load()
    (tmp_path / "larger" / "passages").rename(tmp_path / "index" / "passages")
    files = [path for path in (tmp_path / "index").rglob("*") if path.is_file()]
    before = [path.read_bytes() for path in files]

    scores = scores_of(model.search(QUERY, corpus, index=tmp_path / "index"))
    assert scores == pytest.approx(scores_of(model.search(QUERY, corpus)), abs=1e-5)
    assert [path.read_bytes() for path in files] == before
    assert len(np.load(tmp_path / "index" / "vectors.npy")) == len(corpus)
