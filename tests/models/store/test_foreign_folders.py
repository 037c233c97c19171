"""A checkpoint answers as in its own library, or is refused by name. Nothing that it names is run."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from families import TEXTS, write_checkpoint, write_sentence_model
from helpers import command
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer, pipeline

import sloth
from sloth.errors import SlothError
from sloth.lightning import build
from sloth.models.store.identity import pipeline_text
from sloth.models.store.opening import open_model
from sloth.runtime.spec import Pipeline

MODEL, TRANSFORMER = "config_sentence_transformers.json", "sentence_bert_config.json"
TOKENS = {"pad_token_id": 0, "bos_token_id": 2, "eos_token_id": 3}


def edit(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def saved_copy(folder):
    saved = open_model(folder)
    saved.folder = folder / "saved"
    saved.folder.mkdir()
    saved.write()
    return saved.folder


@torch.no_grad()
def assert_as_in_transformers(folder, *copies):
    model, tokenizer = AutoModel.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    inputs = (tokenizer(text, truncation=True, max_length=130, return_tensors="pt") for text in TEXTS)
    expected = [model(**each)[0][0].mean(0) for each in inputs]
    for each in (folder, *copies):
        np.testing.assert_allclose(sloth.load(each).encode(TEXTS), expected, atol=1e-4)


@pytest.fixture(scope="module")
def original(tiny_bert, tmp_path_factory):
    return write_sentence_model(tmp_path_factory.mktemp("sentences"), tiny_bert, "cls")


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.mark.parametrize(
    "config", [{"hidden_activation": "silu", "local_attention": 64}, {"sliding_window": 9}]
)
def test_modernbert_keeps_its_window(tiny_bert, tmp_path, config):
    edit(write_checkpoint(tmp_path, tiny_bert, "modernbert") / "config.json", **config)
    assert_as_in_transformers(tmp_path, saved_copy(tmp_path))


def test_a_model_that_differs_only_on_long_texts_is_refused(tiny_bert, tmp_path):
    write_checkpoint(
        tmp_path,
        tiny_bert,
        "big_bird",
        block_size=8,
        num_random_blocks=1,
        max_position_embeddings=128,
        **TOKENS,
    )
    with pytest.raises(SlothError, match="cannot run a big_bird model as Transformers does"):
        sloth.load(tmp_path)


@pytest.mark.parametrize("family", ["gemma3_text", "eurobert", "qwen3"])
def test_another_kind_of_network_is_refused_by_its_type(tiny_bert, tmp_path, family):
    write_checkpoint(tmp_path, tiny_bert, family, num_key_value_heads=2, head_dim=16, **TOKENS)
    with pytest.raises(SlothError, match=f"a {family} model.*BERT-like text encoders"):
        sloth.load(tmp_path)


def test_colbert_is_refused_and_its_encoder_trains(tiny_bert, small, tmp_path, capsys):
    edit(write_checkpoint(tmp_path, tiny_bert, "bert") / "config.json", architectures=["HF_ColBERT"])
    with pytest.raises(SlothError, match="cannot run the head of HF_ColBERT"):
        sloth.load(tmp_path)
    build(**small | {"backbone": tmp_path})
    assert "without the head of HF_ColBERT" in capsys.readouterr().err


def test_pylate_is_refused(folder):
    transformer, _, dense, *_ = json.loads((folder / "modules.json").read_text())
    modules = [transformer, dense | {"type": "pylate.models.Dense.Dense"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(SlothError, match="its vector for each token, as ColBERT and PyLate have"):
        sloth.load(folder)


def test_setfit_is_refused_and_its_body_trains(folder, small, capsys):
    (folder / "model_head.pkl").write_bytes(b"not to be opened")
    with pytest.raises(SlothError, match="cannot run its SetFit head"):
        sloth.load(folder)
    encoder = build(**small | {"backbone": folder, "model": "sbert"})[0].encoder
    assert "without its SetFit head." in capsys.readouterr().err
    assert (encoder.head_settings.pooling, encoder.width) == ("cls", 20)


@pytest.mark.parametrize(
    ("file", "change", "said"),
    [
        (TRANSFORMER, {"processing_kwargs": {"text": {"max_length": 8}}}, "its processing_kwargs"),
        (TRANSFORMER, {"query_length": 8}, "its query_length=8"),
        (TRANSFORMER, {"document_length": 8}, "its document_length=8"),
        (TRANSFORMER, {"transformer_task": "fill-mask"}, "its transformer_task=fill-mask"),
        (TRANSFORMER, {"config_kwargs": {"num_hidden_layers": 1}}, "its config_kwargs"),
        (MODEL, {"model_type": "SparseEncoder"}, "its model_type=SparseEncoder"),
        (MODEL, {"of_a_later_release": False}, "its of_a_later_release=False"),
        ("2_Dense/config.json", {"module_input_name": "token_embeddings"}, "module_input_name.* in 2_Dense"),
        ("tokenizer_config.json", {"truncation_side": "left"}, "a long text's start"),
        ("adapter_config.json", {"peft_type": "LORA"}, "its PEFT adapter"),
    ],
)
def test_a_setting_that_sloth_would_ignore_is_refused(folder, file, change, said):
    edit(folder / file, **change)
    with pytest.raises(SlothError, match=f"cannot run .*{said}"):
        sloth.load(folder)


def test_a_tokenizer_file_that_cuts_the_start_is_refused(tiny_bert, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(write_checkpoint(tmp_path, tiny_bert, "bert")).backend_tokenizer
    tokenizer.enable_truncation(100, direction="left")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    assert AutoTokenizer.from_pretrained(tmp_path).truncation_side == "left"
    with pytest.raises(SlothError, match="a long text's start"):
        sloth.load(tmp_path)


@pytest.mark.parametrize("similarity", ["dot", "euclidean", "manhattan"])
def test_a_models_own_similarity_is_honoured(folder, tmp_path_factory, similarity):
    edit(folder / MODEL, similarity_fn_name=similarity)
    *modules, _normalize = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps(modules))
    model, theirs = sloth.load(folder, long_texts="cut"), SentenceTransformer(str(folder))
    expected = theirs.similarity(theirs.encode_query("a cat"), theirs.encode_document(TEXTS))[0]
    index = tmp_path_factory.mktemp("index")
    for hits in (
        model.search("a cat", TEXTS),
        model.search("a cat", TEXTS, index=index),
        model.rank("a cat", TEXTS),
    ):
        assert [hit["doc_id"] for hit in hits] == expected.argsort(descending=True).tolist()
        assert [hit["score"] for hit in hits] == pytest.approx(
            sorted(expected.tolist(), reverse=True), abs=1e-3
        )
    pair = theirs.similarity(*theirs.encode(["a", "the cat"])).item()
    assert model.predict([("a", "the cat")]) == pytest.approx([pair], abs=1e-3)


@pytest.mark.parametrize(
    "classes", [["contradiction", "ENTAILMENT", "neutral"], ["entailment", "not_entailment"]]
)
def test_zero_shot_by_entailment_agrees_with_the_pipeline(tiny_bert, tmp_path, classes):
    ids = {"id2label": dict(enumerate(classes)), "label2id": {name: at for at, name in enumerate(classes)}}
    write_checkpoint(tmp_path, tiny_bert, "bert", "AutoModelForSequenceClassification", **ids)
    labels, theirs = (
        ["late_order", "food", "the weather"],
        pipeline("zero-shot-classification", str(tmp_path)),
    )
    expected = [
        [dict(zip(each["labels"], each["scores"], strict=True))[name] for name in labels]
        for each in theirs(TEXTS, labels)
    ]
    np.testing.assert_allclose(sloth.load(tmp_path).predict_proba(TEXTS, labels=labels), expected, atol=1e-5)


@pytest.mark.parametrize("prompts", [{"query": "query: ", "document": ""}, {"query": "query: "}])
def test_a_document_without_a_prompt_gets_none(folder, prompts):
    edit(folder / MODEL, prompts=prompts, default_prompt_name="query")
    theirs = SentenceTransformer(str(folder))
    expected = theirs.encode_document(TEXTS) @ theirs.encode_query("a cat")
    for each in (folder, saved_copy(folder)):
        hits = sorted(
            sloth.load(each, long_texts="cut").search("a cat", TEXTS), key=lambda hit: hit["doc_id"]
        )
        np.testing.assert_allclose([hit["score"] for hit in hits], expected, atol=1e-4)


def test_an_earlier_model_keeps_the_prompts_that_it_learnt_with_and_its_index():
    stored = Pipeline(prompts={"query": "q: ", "document": ""}, default_prompt="q: ")
    assert stored.side_prompts == ("q: ", "q: ")
    assert pipeline_text(stored) == (
        "Pipeline(neck=[], normalize=False, prompts={'query': 'q: ', 'document': ''}, default_prompt='q: ')"
    )


def test_an_export_gives_documents_the_prompt_that_sloth_does(folder, tmp_path):
    edit(folder / MODEL, prompts={"query": "query: ", "passage": "passage: "})
    command("export", folder, "--format", "sentence-transformers", "-o", tmp_path / "out")
    theirs = SentenceTransformer(str(tmp_path / "out")).encode_document(TEXTS)
    np.testing.assert_allclose(theirs, sloth.load(folder).encode(TEXTS, prompt_name="document"), atol=1e-4)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    """Puts a module `own` in a folder. Any offer to run it is taken, and it must not have run."""
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))

    def plant(folder):
        (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
        monkeypatch.syspath_prepend(folder)
        return folder

    yield plant
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("family", ["bert", "mpnet"])
def test_a_type_that_transformers_knows_runs_without_its_auto_map(tiny_bert, tmp_path, plant, family):
    folder = plant(write_checkpoint(tmp_path / "model", tiny_bert, family))
    expected = sloth.load(folder).encode(TEXTS)
    edit(folder / "config.json", auto_map={"AutoModel": "own.Model", "AutoConfig": "own.Config"})
    edit(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Slow", "own.Fast"]})
    np.testing.assert_array_equal(sloth.load(folder).encode(TEXTS), expected)


def test_a_tokenizer_class_must_be_a_tokenizer(folder, plant):
    edit(plant(folder) / "config.json", model_type="bert")
    edit(folder / "tokenizer_config.json", tokenizer_class="AutoFeatureExtractor")
    edit(folder / "preprocessor_config.json", auto_map={"AutoFeatureExtractor": "own.Extractor"})
    with pytest.raises(SlothError, match="names the class AutoFeatureExtractor"):
        sloth.load(folder)


@pytest.mark.parametrize("place", [0, 1])
def test_a_module_of_someone_elses_is_refused(folder, plant, place):
    modules = json.loads((plant(folder) / "modules.json").read_text())
    modules[place]["type"] = "own." + modules[place]["type"].rpartition(".")[2]
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(SlothError, match="cannot run the module"):
        sloth.load(folder)


def test_training_does_not_open_an_adapter_beside_the_weights(tiny_bert, small, tmp_path, plant):
    folder = plant(write_checkpoint(tmp_path / "model", tiny_bert, "mpnet"))
    named = {"megatron_config": {"on": True}, "megatron_core": "own"}  # peft imports it
    edit(folder / "adapter_config.json", peft_type="LORA", target_modules=["q"], **named)
    safetensors.torch.save_file({}, folder / "adapter_model.safetensors")
    build(**small | {"backbone": folder})


def test_a_saved_model_cannot_name_code_in_its_architecture(tiny_bert, tmp_path):
    file = saved_copy(write_checkpoint(tmp_path, tiny_bert, "mpnet")) / "model.json"
    stored = json.loads(file.read_text())["architecture"]
    names = {"auto_map": {"AutoModel": "x/y--own.Model"}, "quantization_config": {"quant_method": "x/y"}}
    edit(file, architecture=stored | names | {"inner": {"attn_implementation": "x/y"}})
    assert "x/y" not in open_model(file.parent).spec.model_dump_json()
    for family in ("timm_wrapper", "yoso"):  # one imports another library, and one fetches a kernel
        edit(file, architecture=stored | {"model_type": family})
        with pytest.raises(SlothError, match=f"is a {family} model"):
            sloth.load(file.parent)
