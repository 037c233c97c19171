import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import command, metrics, rows
from search_data import FAQ, save, write_beir
from typer.testing import CliRunner

import sloth
from sloth.cli.app import app
from sloth.errors import SlothError
from sloth.inference.model import loaded_models
from sloth.models.store.identity import identity
from sloth.reports.comparison import compare_runs
from sloth.reports.html import write_report
from sloth.reports.runs.reading import find_runs
from sloth.reports.summary import print_summary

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
    monkeypatch.setattr("sloth.runtime.tokenizer.CHUNK", 7)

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


def test_an_index_protects_a_folder_of_other_files(ranker, faq):
    with pytest.raises(SlothError, match="holds other files"):
        sloth.load(ranker).search("why", ANSWERS, index=faq.parent)


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize(
    "about",
    [{"format": 1, "model": "all-MiniLM-L6-v2"}, {"format": 1}, {"format": 1, "model": None, "n": 2}, []],
)
def test_an_index_protects_another_tool_s(ranker, tmp_path, about):
    (tmp_path / "index.json").write_text(json.dumps(about))
    np.save(tmp_path / "vectors.npy", np.ones((3, 4)))
    before = contents(tmp_path)
    with pytest.raises(SlothError, match="no index that sloth wrote"):
        sloth.load(ranker).search("why", ANSWERS, index=tmp_path)
    assert contents(tmp_path) == before


def test_an_unfinished_index_is_built_again(ranker, tmp_path, capsys):
    (tmp_path / "index.json").write_text('{"format": 1, "model": null}')
    assert sloth.load(ranker).search("why", ANSWERS, index=tmp_path)
    assert "left unfinished: encoding 40 of 40" in capsys.readouterr().err


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("name", ["search", "mine", "evaluate"])
def test_an_output_protects_the_index(ranker, faq, tmp_path, name, is_new):
    (folder := tmp_path / "ix").mkdir()
    (tmp_path / "link").symlink_to(folder)
    words = [name, ranker, faq, *[faq] * (name == "search"), "--index", folder]
    if not is_new:
        command(*words)
    before = contents(folder)
    for output in (folder / "index.json", tmp_path / "link" / "index.json", folder / "vectors.npy" / "a.csv"):
        with pytest.raises(SlothError, match="a file of the index"):
            command(*words, "-o", output)
    assert contents(folder) == before
    for _ in range(2):  # a file of the user's own is welcome there
        command("search", ranker, faq, faq, "--index", folder, "-o", folder / "found.csv")


def with_config(run, folder, **keys):
    path = Path(shutil.copytree(run / "model", folder)) / "model.json"
    manifest = json.loads(path.read_text())
    manifest["architecture"] |= keys
    path.write_text(json.dumps(manifest))
    return folder


CHANGES = [{"hidden_act": "relu"}, {"num_attention_heads": 4}, {"layer_norm_eps": 1e-3}]


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize("change", CHANGES, ids=lambda change: next(iter(change)))
def test_an_index_is_not_reused_after_the_config_changed(ranker, tmp_path, capsys, change, format):
    folder, model = tmp_path / "index", sloth.load(ranker)
    model.search("why", ANSWERS, index=folder)
    if format == 1:
        about = json.loads((folder / "index.json").read_text())
        old = {key: about[key] for key in ("model", "corpus", "shape")} | {"format": 1}
        (folder / "index.json").write_text(json.dumps(old))
    before = contents(folder)
    model.search("why", ANSWERS, index=folder)
    assert contents(folder) == before
    changed = sloth.load(with_config(ranker, tmp_path / "changed", **change))
    found, expected = (changed.search("why", ANSWERS, index=place) for place in (folder, None))
    assert "another model: encoding 40 of 40" in capsys.readouterr().err
    assert [hit["score"] for hit in found] == pytest.approx([hit["score"] for hit in expected], abs=1e-6)


def test_the_key_of_cached_work_follows_the_config(ranker, tmp_path):
    changes = [{}, {"hidden_dropout_prob": 0.3}, *CHANGES]
    folders = [with_config(ranker, tmp_path / str(at), **change) for at, change in enumerate(changes)]
    keys = [identity(each.encoder) for each in loaded_models(sloth.load(folders))]
    assert keys[0] == keys[1] and len(set(keys)) == 4


def test_search_and_mine_count_the_texts_that_they_cut(ranker, reranker, tmp_path, capsys):
    model, long = (
        sloth.load(ranker, long_texts="cut"),
        [f"{word} is late " * 200 for word in ("rug", "lamp", "oven")],
    )

    def said(queries, corpus, **keys):
        model.search(queries, corpus, **keys)
        return capsys.readouterr().err

    assert "Cut" not in said(QUESTIONS, ANSWERS)
    assert "Cut 1 of 41 queries to the model's 128 tokens" in said([*QUESTIONS, long[0]], ANSWERS)
    for keys in ({}, {"index": tmp_path / "ix"}, {"index": tmp_path / "ix"}):
        assert "Cut 2 of 42 documents" in said("why", [*long[:2], *ANSWERS], **keys)
    assert "Cut 2 of 12 documents" in said("why", [*ANSWERS[:10], *long[1:]], index=tmp_path / "ix")
    assert "Cut 3 of 43 pairs" in said("why", [*long, *ANSWERS], rerank=reranker)
    model.rank("why", [long[0], *ANSWERS])
    assert "Cut 1 of 41 pairs" in capsys.readouterr().err
    pairs = save(tmp_path / "pairs.csv", ["question", "answer"], [*FAQ, (long[0], long[1])])
    printed = CliRunner().invoke(app, ["mine", str(ranker), str(pairs), "--long-texts=cut"]).stderr
    assert "Cut 1 of 41 documents" in printed and "Cut 1 of 41 queries" in printed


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
    assert "passage" in sloth.load(run).search("why", ["the lamp is late " * 100])[0]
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
