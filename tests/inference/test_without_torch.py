"""On a CPU, BERT-family models and static tables predict and serve without importing torch."""

import json
import pickle
import shutil
import sys

import numpy as np
import pytest
import transformers
from families import TEXTS, write_checkpoint, write_sentence_model
from helpers import run
from made_up import fit, keyword_rows, tickets

import sloth
from sloth.inference.model import loaded_models
from sloth.models.backbones.architecture import read_architecture
from sloth.models.store.plain_tokenizer import plain_tokenizer
from sloth.models.store.tokenizer_files import auto_tokenizer

ROW = {"subject": "fire", "body": "the order came with a box " * 9, "plan": "gold", "amount": 150}
ODD_TEXTS = [*TEXTS, "[MASK] [mask] <mask> [SEP]x", "Café ＡＢＣ\u200b\ttab", "newword", "x" * 120]

EVERY_WAY = """
import json, pickle, sys
from fastapi.testclient import TestClient
import sloth
from sloth.cli.app import app
from sloth.inference.loading import LoadedModels
from sloth.inference.serving import Limits
from sloth.inference.serving.app import make_app
from sloth.inference.serving.service import Service

folders, row, file = json.loads(sys.argv[1])
models = {name: sloth.load(folder) for name, folder in folders.items()}
answers = {
    "blend": models["blend"].predict_proba([row]),
    "int8": sloth.load(folders["blend"], int8=True).predict_proba([row]),
    "static": pickle.loads(pickle.dumps(models["static"])).predict_proba(["great"]),
    "sentences": models["sentences"].encode(["great"]),
    "classifier": models["classifier"].predict_proba(["great"]),
}
models["sentences"].predict(["great"], labels=["good", "bad"])
models["sentences"].rank("great", ["good", "bad"])
app(["predict", folders["blend"], file, "-o", file + ".csv", "--explain", "--top=2"], standalone_mode=False)

documents = {"query": "great", "documents": ["good", "bad"]}
requests = {
    "blend": {"/predict": {"inputs": row}},
    "sentences": {
        "/embed": {"inputs": "great"},
        "/v1/embeddings": {"input": "great"},
        "/similarity": {"inputs": {"source_sentence": "great", "sentences": ["good"]}},
        "/rerank": {"query": "great", "texts": ["good"]},
        "/v2/rerank": documents,
        "/tokenize": {"inputs": "great"},
    },
}
for name, bodies in requests.items():
    service = Service(LoadedModels.open([folders[name]]), name)
    service.warm_up()
    with TestClient(make_app(service, Limits())) as client:
        for path, body in bodies.items():
            client.post(path, json=body).raise_for_status()
        for path in ("/info", "/metrics", "/v1/models", "/openapi.json"):
            client.get(path).raise_for_status()

heavy = {"torch", "transformers", "sklearn", "scipy", "pandas"} & sys.modules.keys()
print(json.dumps([sorted(heavy), {name: array.tolist() for name, array in answers.items()}]))
"""


@pytest.fixture(scope="module")
def sentences(tiny_bert, tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("sentences"), tiny_bert, "mean")


def test_no_way_to_predict_imports_torch(tiny_bert, sentences, tmp_path):
    keys = {"dataset.fields": ["subject", "plan", "amount"], "dataset.text": ["body"], "baselines": "blend"}
    keys |= {"dataset.dev_fraction": 0.2, "max_length": 16, "long_texts": "windows"}
    blend = fit(tickets(), tmp_path / "blend", tiny_bert, **keys)
    assert "trees" in loaded_models(blend).only.baselines["file"]
    static = fit(keyword_rows(), tmp_path / "static", f"static:{tiny_bert}", keyword_rows(20, seed=1))
    classifier = write_checkpoint(tmp_path / "c", tiny_bert, "bert", "AutoModelForSequenceClassification")
    folders = {"blend": blend.folder, "static": static.folder, "sentences": sentences}
    folders["classifier"] = classifier
    file = tmp_path / "rows.jsonl"
    file.write_text(json.dumps(ROW) + "\n")

    arguments = json.dumps([folders, ROW, file], default=str)
    result = run(sys.executable, "-c", EVERY_WAY, arguments, env={"CUDA_VISIBLE_DEVICES": ""})
    heavy_imports, answers = json.loads(result.stdout)

    assert heavy_imports == []
    np.testing.assert_allclose(answers["blend"], blend.predict_proba([ROW]), atol=1e-5)
    np.testing.assert_allclose(answers["int8"], answers["blend"], atol=0.05)
    np.testing.assert_allclose(answers["static"], static.predict_proba(["great"]), atol=1e-5)
    np.testing.assert_allclose(answers["sentences"], sloth.load(sentences).encode(["great"]), atol=1e-5)
    scores = transformers.pipeline("text-classification", str(classifier), top_k=None)("great")[0]
    expected = [score["score"] for score in sorted(scores, key=lambda score: score["label"])]
    np.testing.assert_allclose(answers["classifier"], [expected], atol=1e-5)


def test_a_pickled_checkpoint_needs_no_folder(sentences, tmp_path):
    model = sloth.load(shutil.copytree(sentences, tmp_path / "copy"), device="cpu")
    pickled = pickle.dumps(model)
    expected = model.internals(["great"])[0]["hidden_states"]
    shutil.rmtree(tmp_path / "copy")

    copy = pickle.loads(pickled)
    np.testing.assert_array_equal(copy.encode(TEXTS), model.encode(TEXTS))
    np.testing.assert_allclose(copy.internals(["great"])[0]["hidden_states"], expected, atol=1e-6)


def token_ids(tokenizer):
    rows = tokenizer.tokenize([*zip(ODD_TEXTS), *zip(ODD_TEXTS, reversed(ODD_TEXTS), strict=True)])
    return [(joined.ids.tolist(), joined.second_segment) for joined in map(tokenizer.join, rows)]


@pytest.mark.parametrize(
    ("options", "is_plain"),
    [
        ({}, True),
        ({"model_max_length": 20, "never_split": None}, True),
        ({"do_lower_case": False}, False),
        ({"strip_accents": False}, False),
        ({"tokenize_chinese_chars": False}, False),
        ({"model_input_names": ["input_ids", "attention_mask"]}, False),
        ({"additional_special_tokens": ["newword"]}, False),
        ({"bos_token": "newword"}, False),
        ({"tokenizer_class": "DistilBertTokenizer"}, False),
    ],
)
def test_a_tokenizer_is_read_directly_only_where_transformers_agrees(tiny_bert, tmp_path, options, is_plain):
    shutil.copy(tiny_bert / "config.json", tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny_bert).save_pretrained(tmp_path)
    file = tmp_path / "tokenizer_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | options))

    tokenizer = plain_tokenizer(tmp_path, read_architecture(tmp_path), 64)
    assert (tokenizer is not None) == is_plain
    if is_plain:
        assert token_ids(tokenizer) == token_ids(auto_tokenizer(tmp_path, 64))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "google/bert_uncased_L-2_H-128_A-2",
    ],
)
def test_the_presets_tokenizers_are_read_directly(hub, name):
    folder = hub(name)
    tokenizer = plain_tokenizer(folder, read_architecture(folder), 64)
    assert token_ids(tokenizer) == token_ids(auto_tokenizer(folder, 64))
