"""A static table, as a backbone like any other."""

import pickle
import string

import numpy as np
import pytest
import tokenizers
import torch
from helpers import command, metrics, planned, rows
from hypothesis import given, settings
from hypothesis import strategies as st
from search_data import FAQ, save

import sloth
from sloth.config.composing import compose_settings
from sloth.data.datasets.catalog import SAMPLE_DIR
from sloth.errors import SlothError
from sloth.inference.model import loaded_models
from sloth.models.planning.plan import read_and_plan
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.runtime.tokenizer import Tokenizer

TRAIN, DEV = (SAMPLE_DIR / f"sentiment-{split}.csv" for split in ("train", "dev"))
TEXTS = [row["text"] for row in rows(DEV)]


@pytest.fixture(scope="module")
def run(train):
    keys = ["dataset=file", f"dataset.train={TRAIN}", f"dataset.dev={DEV}", "dataset.limit=null"]
    return train(*keys, "backbone=static", "trainer.max_steps=200", "trainer.check_val_every_n_epoch=99")


def test_it_learns_and_predicts_as_it_trained(run):
    record, model = metrics(run), sloth.load(run)
    assert record["train"]["file"]["accuracy"] > 0.9 and record["dev"]["file"]["accuracy"] > 0.4  # of 3
    encoder, texts = loaded_models(model).only.encoder, [(text,) for text in ("", *TEXTS)]
    with torch.no_grad():
        packed = encoder(encoder.pack("file", encoder.tokenize("file", texts)))
    torch.testing.assert_close(
        torch.from_numpy(loaded_models(model).only.read("file", texts).outputs), packed, atol=1e-4, rtol=0
    )
    assert model.internals(TEXTS[:1])[0]["attentions"].size == 0


def test_an_untrained_table_searches_and_ignores_order(tiny_bert):
    model, documents = sloth.load(f"static:{tiny_bert}"), [answer for _, answer in FAQ]
    assert model.search(documents[3], documents, k=1)[0]["doc_id"] == 3
    np.testing.assert_allclose(*model.encode(["the cat sat", "sat the cat"]), atol=1e-6)


def test_it_trains_on_pairs_rankings_and_a_teachers_labels(train, run, tmp_path):
    assert metrics(train("backbone=static", "reg=smart"))["dev"].keys() == {
        "sentiment",
        "paraphrase",
        "similarity",
    }
    save(tmp_path / "faq.csv", ["question", "answer"], FAQ)
    ranking = train(
        "backbone=static", "dataset=file", f"dataset.train={tmp_path}/faq.csv", "dataset.kind=ranking"
    )
    assert metrics(ranking)["dev"]["file"]["ndcg@10"] > 0.2
    keys = ["dataset=file", f"dataset.train={TRAIN}", f"dataset.dev={DEV}", f"dataset.unlabelled={TRAIN}"]
    taught = train(*keys, "backbone=static", "aux=distill", f"aux.distill.teacher={run}")
    assert any(row["loss/distill"] for row in rows(taught / "history.csv"))
    continued = metrics(train(*keys[:3], "dataset.limit=null", f"init_from={run}"))
    assert continued["untouched"]["file"]["accuracy"] == metrics(run)["dev"]["file"]["accuracy"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["onnx", "sentence-transformers"])
def test_it_exports(run, tmp_path, form):
    assert "differ from the original's" in command("export", run, "--format", form, "-o", tmp_path / "out")


@pytest.mark.parametrize("key", ["model=cross", "head.pooling=cls", "objective=mlm"])
def test_what_needs_attention_is_refused(train, key):
    with pytest.raises(SlothError, match="needs a backbone with attention"):
        train("backbone=static", key)


def test_the_name_says_what_it_is_distilled_from(tiny_bert):
    assert planned(["backbone=static", f"backbone.name={tiny_bert}"]).backbone.name == f"static:{tiny_bert}"


def test_a_short_budget_for_many_rows_chooses_it(hub):
    hub("sentence-transformers/all-MiniLM-L6-v2")
    many = [(f"{TEXTS[row % 80] * 9} {row}", f"class {row % 30}") for row in range(20_000)]
    made = read_and_plan(compose_settings(["dataset=file", "budget=5s"]), {"train": many})
    assert made.settings.backbone.name.startswith("static:") and made.settings.baselines == "blend"


@settings(derandomize=True, max_examples=40, deadline=None)
@given(
    st.lists(
        st.text(st.sampled_from("ab é\u0301  東.\t\n\x1c\x85\u200b#[]") | st.characters(codec="utf-8"))
        | st.text(string.printable)
        | st.sampled_from(["a [SEP]b", "The MOVIE's so-so_ish...", "a" * 101, string.punctuation]),
        min_size=1,
    )
)
@pytest.mark.parametrize(("is_uncased", "added_tokens"), [(True, []), (False, []), (True, ["so-so"])])
def test_tokenising_by_word_gives_the_same_ids(tiny_bert, is_uncased, added_tokens, texts):
    backend = read_tokenizer(tiny_bert, 64).backend
    backend.normalizer.lowercase = is_uncased
    backend.add_tokens(added_tokens)
    tokenizer = Tokenizer(backend, 64)
    assert isinstance(tokenizer.backend.normalizer, tokenizers.normalizers.BertNormalizer)
    assert list(map(list, tokenizer._by_word(texts))) == list(map(list, tokenizer._by_text(texts)))


def test_only_words_that_are_one_known_token_are_skipped_as_whole(tiny_bert):
    tokenizer = read_tokenizer(tiny_bert, 64)
    words = ["the", "The", "thezq", "thé", "7", "[UNK]", ""]
    assert tokenizer.without_whole_words(words) == words[2:]


def test_remembered_words_are_bounded_and_never_pickled(tiny_bert, monkeypatch):
    monkeypatch.setattr("sloth.runtime.tokenizer.REMEMBERED_CHARACTERS", 1000)
    tokenizer = read_tokenizer(tiny_bert, 64)
    for chunk in range(20):
        texts = [f"the secret{chunk}x{number} word" for number in range(64)]
        rows = tokenizer.tokenize([(text,) for text in texts])
        assert [list(ids) for (ids,) in rows] == list(map(list, tokenizer._by_text(texts)))
        assert 64 <= len(tokenizer._words) < 200
    assert b"secret19x" not in pickle.dumps(tokenizer)


def test_an_index_knows_a_model_without_a_pooler_again(tiny_bert):
    def identity(seed):
        torch.manual_seed(seed)
        return loaded_models(sloth.load(f"static:{tiny_bert}")).embedder().identity()

    assert identity(1) == identity(2)
