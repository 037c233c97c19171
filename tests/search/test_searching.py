import csv
import json

import numpy as np
import pytest
from helpers import command, metrics, rows
from search_data import FAQ, save, write_beir

import sloth
from sloth.analysis.comparison import compare_runs
from sloth.analysis.report import write_report
from sloth.analysis.summary import print_summary
from sloth.errors import SlothError
from sloth.inference.search import index, scorers
from sloth.runs.reading import find_runs

QUESTIONS, ANSWERS = map(list, zip(*FAQ, strict=True))
LEARN = ["dataset.limit=null", "trainer.max_steps=30", "trainer.check_val_every_n_epoch=6", "optim.lr=3e-3"]


@pytest.fixture(scope="module")
def faq(tmp_path_factory):
    return save(tmp_path_factory.mktemp("faq") / "faq.csv", ["question", "answer"], FAQ)


@pytest.fixture(scope="module")
def ranker(train, faq):
    prompts = ["ranking.query_prompt=find, now: ", "ranking.document_prompt=text: "]
    return train("dataset=file", f"dataset.train={faq}", f"dataset.dev={faq}", *LEARN, *prompts)


@pytest.fixture(scope="module")
def reranker(train, faq):
    return train("dataset=file", f"dataset.train={faq}", "model=cross", "metric=mrr")


def table(text):
    return list(csv.DictReader(text.splitlines()))


def test_pairs_train_a_siamese_model_that_beats_its_start(ranker, capsys):
    found = metrics(ranker)
    dev, before = found["dev"]["file"], found["untouched"]["file"]["ndcg@10"]
    assert dev["metric"] == "ndcg@10" and dev["rows"] == dev["documents"] == 40
    assert dev["gain"]["mean"] == pytest.approx(dev["ndcg@10"] - before) and dev["gain"]["interval"][0] > 0
    assert max(float(row["dev/overall"] or 0) for row in rows(ranker / "history.csv")) == pytest.approx(
        dev["ndcg@10"]
    )
    print_summary(ranker)
    assert f"went from {before:.3f} untouched" in capsys.readouterr().out


def test_evaluate_agrees_with_the_run(ranker, faq):
    found = json.loads(command("evaluate", ranker, faq, "--json"))
    assert found["ndcg@10"] == pytest.approx(metrics(ranker)["dev"]["file"]["ndcg@10"])
    assert found["intervals"]["mrr"][0] <= found["mrr"] == sloth.load(ranker).evaluate(faq)["mrr"]


def test_search_predict_rank_and_encode_give_one_score(ranker):
    model = sloth.load(ranker)
    queries, documents = (
        model.encode(texts, prompt_name=side, normalize=True)
        for texts, side in ((QUESTIONS, "query"), (ANSWERS, "document"))
    )
    cosines = queries @ documents.T
    assert not np.allclose(queries, model.encode(QUESTIONS, normalize=True), atol=1e-3)
    assert model.predict(FAQ) == pytest.approx(cosines.diagonal(), abs=1e-5)
    for hits, own in zip(model.search(QUESTIONS, ANSWERS, k=3), cosines, strict=True):
        assert [hit["doc_id"] for hit in hits] == (-own).argsort()[:3].tolist()
        assert [hit["score"] for hit in hits] == pytest.approx(np.sort(own)[:-4:-1], abs=1e-5)
    assert [hit["text"] for hit in model.rank(QUESTIONS[0], ANSWERS)] == [
        ANSWERS[at] for at in (-cosines[0]).argsort()
    ]
    assert model.search([], ANSWERS) == model.rank("why", []) == []


def test_a_narrow_vector_is_cut_before_it_is_normalised(ranker):
    model = sloth.load(ranker)
    start = model.encode(ANSWERS)[:, :8]
    expected = start / np.linalg.norm(start, axis=1, keepdims=True)
    np.testing.assert_allclose(model.encode(ANSWERS, width=8, normalize=True), expected, atol=1e-6)
    with pytest.raises(SlothError, match="from 1 to 32"):
        model.encode(ANSWERS, width=33)


def test_the_command_writes_ids_and_caps_k(ranker, faq, tmp_path):
    corpus = save(
        tmp_path / "corpus.csv", ["id", "text"], [(f"d{at}", a) for at, a in enumerate(ANSWERS[:3])]
    )
    found = table(command("search", ranker, corpus, faq, "-k", 5))
    assert list(found[0]) == ["query_id", "doc_id", "rank", "score"] and len(found) == 3 * len(FAQ)
    assert [row["rank"] for row in found[:4]] == ["1", "2", "3", "1"] and found[3]["query_id"] == "2"
    assert {row["doc_id"] for row in found} == {"d0", "d1", "d2"}


def test_hybrid_search_finds_a_word_that_vectors_miss(tiny_bert):
    corpus = [*ANSWERS, "Error zx81 means that the fuse has blown."]
    (first, *_) = sloth.load(tiny_bert).search("zx81", corpus, hybrid=True)
    assert first["doc_id"] == len(ANSWERS) and 0.5 <= first["score"] <= 1


def test_a_reranker_orders_what_the_search_found(ranker, reranker):
    second = sloth.load(reranker)
    expected = [hit["doc_id"] for hit in second.rank(QUESTIONS[0], ANSWERS)[:5]]
    for found in (
        sloth.load(ranker).search(QUESTIONS[0], ANSWERS, 5, rerank=second),
        second.search(QUESTIONS[0], ANSWERS, 5),
    ):
        assert [hit["doc_id"] for hit in found] == expected
    with pytest.raises(SlothError, match="hybrid=True needs a siamese model"):
        second.search("why", ANSWERS, hybrid=True)


def test_an_index_encodes_only_what_changed(ranker, tiny_bert, tmp_path, capsys, monkeypatch):
    for module in (index, scorers):
        monkeypatch.setattr(module, "CHUNK", 7)

    def search(model, corpus):
        found, plain = (model.search(QUESTIONS[:4], corpus, 50, index=place) for place in (tmp_path, None))
        for ours, theirs in zip(found, plain, strict=True):
            scores = [{hit["doc_id"]: hit["score"] for hit in hits} for hits in (ours, theirs)]
            assert scores[0] == pytest.approx(scores[1], abs=1e-5)
        return capsys.readouterr().err

    model = sloth.load(ranker)
    assert "encoding 30 of 30" in search(model, ANSWERS[:30])
    assert "encoding" not in search(model, ANSWERS[:30])
    assert "earlier corpus: encoding 10 of 38" in search(model, [*ANSWERS[1::2], *ANSWERS[4::2]])
    (tmp_path / "vectors.npy").write_bytes(b"")
    assert "is damaged" in search(model, ANSWERS)
    assert "another model: encoding 40 of 40" in search(sloth.load(tiny_bert), ANSWERS)


def test_an_index_spares_a_folder_of_other_files(ranker, faq):
    with pytest.raises(SlothError, match="holds other files"):
        sloth.load(ranker).search("why", ANSWERS, index=faq.parent)


def test_mined_negatives_keep_their_margin_and_train(ranker, reranker, tmp_path, train):
    pairs = save(tmp_path / "pairs.csv", ["question", "answer"], [*FAQ, (QUESTIONS[0].upper(), ANSWERS[1])])
    command("mine", ranker, pairs, "-o", tmp_path / "mined.csv", "--margin", 0.1)
    model, mined = sloth.load(ranker), rows(tmp_path / "mined.csv")
    assert [(row["query"], row["positive"]) for row in mined[:40]] == FAQ
    assert ANSWERS[1] not in mined[0].values() and sum(bool(row["negative_3"]) for row in mined) > 30
    for query, *documents in (filter(None, row.values()) for row in mined):
        own, *others = model.predict([(query, text) for text in documents])
        assert len(set(documents)) == len(documents) and all(each < 0.9 * own + 1e-5 for each in others)
    assert (
        metrics(train("dataset=file", f"dataset.train={tmp_path}/mined.csv"))["tasks"]["file"]["kind"]
        == "ranking"
    )

    checker = sloth.load(reranker)
    for query, *documents in (
        filter(None, row.values()) for row in table(command("mine", ranker, pairs, "--rerank", reranker))
    ):
        own, *others = checker.predict([(query, text) for text in documents])
        assert all(each < own + 1e-6 for each in others)


def test_a_beir_folder_trains_evaluates_compares_and_reports(train, reranker, tmp_path):
    beir = write_beir(tmp_path / "beir")
    run = train("dataset=beir", f"dataset.path={beir}", "model=sbert", "dataset.limit=null")
    assert (metrics(run)["dev"]["beir"]["rows"], metrics(run)["dev"]["beir"]["documents"]) == (3, 40)
    ways = {"plain": [], "hybrid": ["--hybrid"], "reranked": ["--rerank", reranker, "--rerank-depth", 5]}
    found = {
        name: json.loads(command("evaluate", run, beir, "--json", "-o", tmp_path / "runs" / name, *flags))
        for name, flags in ways.items()
    }
    assert {each["rows"] for each in found.values()} == {10} and found["reranked"]["recall@100"] == 1
    assert found["hybrid"]["ndcg@10"] > found["plain"]["ndcg@10"]
    (compared,) = compare_runs(find_runs([tmp_path / "runs"])).tables
    assert compared.metric == "ndcg@10" and sum(row.difference is not None for row in compared.rows) == 2
    write_report([run], tmp_path / "report.html")
    assert all(words in (tmp_path / "report.html").read_text() for words in ("Worst queries", "untouched to"))
    assert len(table(command("mine", run, beir))) == 30


def test_duplicates_match_one_file_against_another(ranker, tmp_path):
    ours = save(tmp_path / "ours.csv", ["text"], [[text] for text in ANSWERS[:5]])
    theirs = save(tmp_path / "theirs.csv", ["text"], [[text] for text in ANSWERS[4:9]])
    found = table(command("duplicates", ranker, ours, "--against", theirs, "--top", 99))
    assert len(found) == 25 and (found[0]["id1"], found[0]["id2"]) == ("5", "1")
    assert (
        table(command("duplicates", ranker, ours, "--against", theirs, "--top", 3, "--no-copies"))
        == found[1:4]
    )


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "sentence-transformers", "transformers"])
def test_rankers_export(ranker, reranker, format, tmp_path):
    for run in (ranker, reranker):
        command("export", run, "--format", format, "-o", tmp_path / run.name)
        assert (
            json.loads((tmp_path / run.name / "sloth.json").read_text())["check"]["largest_difference"] < 1e-4
        )


def test_an_untouched_model_is_scored_on_a_faq_as_it_stands(tiny_bert, faq):
    assert json.loads(command("evaluate", tiny_bert, faq, "--json"))["documents"] == 40
    judged = [{"query": query, "document": answer, "label": "relevant"} for query, answer in FAQ]
    with pytest.raises(SlothError, match='kind="ranking"'):
        sloth.load(tiny_bert).evaluate(judged)


def test_a_repeated_answer_can_be_listed_once(ranker):
    found = sloth.load(ranker).search("why", ANSWERS[:3] * 2, copies=False)
    assert sorted(hit["doc_id"] for hit in found) == [0, 1, 2]
