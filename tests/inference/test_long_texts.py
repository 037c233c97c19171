"""Texts past the backbone's length."""

import random

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from helpers import command, rows
from made_up import accuracy, filler, fit, keyword_rows

import sloth
from sloth.inference.model import loaded_models
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.service import Service
from sloth.lightning import build

WINDOWS = {"max_length": 16, "long_texts": "windows"}


@pytest.fixture(scope="module")
def run(tiny_bert, tmp_path_factory):
    folder, keys = tmp_path_factory.mktemp("long") / "run", {"trainer.max_steps": 60, "optim.lr": 3e-3}
    fit(keyword_rows(words=30), folder, tiny_bert, model="sbert", batch_size=8, **WINDOWS, **keys)
    return folder


def test_what_comes_last_is_learnt_and_read(run):
    new = keyword_rows(words=30, seed=1)
    assert accuracy(sloth.load(run), new) > 0.9 > accuracy(sloth.load(run, long_texts="cut"), new)


def test_a_vector_is_the_mean_of_its_windows(run):
    model, parts = sloth.load(run), [filler(random.Random(seed), 13) for seed in range(3)]
    np.testing.assert_allclose(model.encode([" ".join(parts)])[0], model.encode(parts).mean(0), atol=1e-5)


@pytest.mark.parametrize(
    "keys", [{"model": "cross"}, {"model": "sbert"}, {"head.pooling": "pooler", "reg": "smart"}]
)
def test_training_reads_long_pairs_as_prediction_does(tiny_bert, tmp_path, keys):
    draw = random.Random(0)
    pairs = [
        (filler(draw, draw.choice([3, 50])), filler(draw, draw.choice([3, 50])), row % 2) for row in range(24)
    ]
    fit(pairs, tmp_path / "run", tiny_bert, **WINDOWS, **keys)
    module, _ = build(pairs, backbone=tiny_bert, **WINDOWS, **keys)
    module.save(tmp_path / "model")
    with torch.no_grad():
        expected = module.eval()(module.collate(pairs)).sigmoid()[:, 0]
    found = sloth.load(tmp_path / "model").predict_proba([row[:2] for row in pairs])[:, 1]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_the_server_and_a_file_read_windows_too(run, tmp_path):
    model, text = sloth.load(run), keyword_rows(1, words=300)[0]["text"]
    (tmp_path / "new.csv").write_text(f"text\n{text}\n")
    command("predict", run, tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    assert rows(tmp_path / "out.csv")[0]["truncated"] == "false"
    with TestClient(make_app(Service(loaded_models(model), "long"), Limits(), None)) as client:
        for truncate, reader in ((False, model), (True, sloth.load(run, long_texts="cut"))):
            answer = client.post("/embed", json={"inputs": text, "normalize": False, "truncate": truncate})
            np.testing.assert_allclose(answer.json(), reader.encode([text]), atol=1e-5)
        refused = client.post("/rerank", json={"query": text * 50, "texts": list(map(str, range(2000)))})
        assert refused.status_code == 413 and "set truncate to true" in refused.text


def test_no_pass_of_a_long_text_is_larger_than_a_chunk(tiny_bert):
    module, _ = build(keyword_rows(), backbone=tiny_bert, long_texts="windows")
    sizes = []
    module.encoder.backbone.register_forward_hook(lambda _, __, hidden: sizes.append(len(hidden)))
    encoder = module.encoder.eval()
    with torch.no_grad():
        encoder(encoder.pack("file", encoder.tokenize("file", [("the box " * 20_000,)])))
    assert sum(sizes) > 40_000 and max(sizes) < 4300


def test_a_step_can_read_a_stretch_of_each_text(tiny_bert):
    _, data = build(keyword_rows(words=100), backbone=tiny_bert, train_windows=2, **WINDOWS)
    assert {len(text) for (text,) in next(iter(data.train_dataloader())).rows} == {28}


@pytest.mark.parametrize("keys", [{}, {"hybrid": True}, {"index": True}])
def test_search_finds_the_passage(tiny_bert, tmp_path, keys, capsys):
    draw, needle = random.Random(0), "why is my password wrong " * 40
    corpus = [
        filler(draw, 5),
        filler(draw, 700),
        f"{filler(draw, 500)} {needle} {filler(draw, 200)}",
        "why not",
    ]
    model, keys = sloth.load(tiny_bert), {"index": tmp_path} if "index" in keys else keys
    for _ in range(2):
        capsys.readouterr()
        hits = model.search(needle[:500], corpus, 4, **keys)
        assert hits[0]["doc_id"] == 2 and hits[0]["passage"].count("password") > 10
        assert sorted(hit["doc_id"] for hit in hits) == [0, 1, 2, 3]
        assert all(hit["passage"] in hit["text"] for hit in hits)
    assert "encoding" not in capsys.readouterr().err
    assert "index" not in keys or len(np.load(tmp_path / "vectors.npy")) == len(corpus)
    assert "passage" not in model.search("why", ["short", "texts"])[0]


def test_a_checkpoint_gives_the_vector_of_a_texts_start(tiny_bert):
    first, second = sloth.load(tiny_bert).encode(["the box " * 100 + end for end in ("is late", "came")])
    np.testing.assert_array_equal(first, second)


def test_explaining_a_very_long_text_reads_it_only_a_few_times(run, monkeypatch):
    model = sloth.load(run)
    draw = random.Random(0)
    label = model.predict([filler(draw, 20_000)])[0]
    keyword = {"up": "great", "down": "awful"}[label]
    words = [f"{filler(draw, 1)}{draw.randrange(500) if number % 9 == 0 else ''}" for number in range(20_000)]
    words[12_000:12_100:5] = [keyword] * 20

    saved = loaded_models(model).only
    tokenize = saved.tokenizer.tokenize
    characters = []

    def count_and_tokenize(rows):
        characters.extend(len(text) for row in rows for text in row)
        return tokenize(rows)

    monkeypatch.setattr(saved.tokenizer, "tokenize", count_and_tokenize)
    text = " ".join(words)
    (reasons,) = model.explain([text])
    assert reasons[0]["word"] == keyword
    assert sum(characters) < 5 * len(text)
