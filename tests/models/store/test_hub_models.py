"""Checkpoints used as they are, beside their own libraries."""

import json
import pickle

import numpy as np
import pytest
import torch
from families import FAMILIES, PAIRS, TEXTS, their_logits, write_checkpoint, write_sentence_model
from helpers import command, rows
from sentence_transformers import CrossEncoder, SentenceTransformer

import sloth
from sloth.errors import SlothError

CLASSIFIER = "AutoModelForSequenceClassification"
MOODS = {"id2label": {0: "SAD", 1: "glad", 2: "Mad"}}
LONG_TEXTS = [*TEXTS, TEXTS[1] * 4]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)
    assert np.ptp(expected, axis=0).max() > 1e-3, "a constant would match too easily"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_classifier_answers_as_in_transformers_on_texts_and_pairs(tiny_bert, tmp_path, family):
    model = sloth.load(folder := write_checkpoint(tmp_path, tiny_bert, family, CLASSIFIER, **MOODS))
    assert (model.classes(), model.tasks) == (["SAD", "glad", "Mad"], ["text"])
    for inputs in (TEXTS, PAIRS):
        assert_close(model.predict_proba(inputs), their_logits(folder, inputs).softmax(-1))
    assert pickle.loads(pickle.dumps(model)).predict(PAIRS) == model.predict(PAIRS)
    rounded = sloth.load(folder, int8=True).predict_proba(TEXTS)
    assert 0 < np.abs(rounded - model.predict_proba(TEXTS)).max() < 0.1


@pytest.mark.parametrize(
    "config", [{}, {"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}]
)
def test_a_reranker_keeps_its_activation(tiny_bert, tmp_path, config):
    write_checkpoint(tmp_path, tiny_bert, "bert", CLASSIFIER, num_labels=1, **config)
    assert_close(sloth.load(tmp_path).predict(PAIRS), CrossEncoder(str(tmp_path)).predict(PAIRS))


@pytest.mark.parametrize("pooling", ["cls", "mean", "max"])
def test_a_sentence_model_keeps_its_modules_prompts_and_length(tiny_bert, tmp_path, pooling):
    model, theirs = (
        sloth.load(write_sentence_model(tmp_path, tiny_bert, pooling)),
        SentenceTransformer(str(tmp_path)),
    )
    assert_close(vectors := model.encode(TEXTS), theirs.encode(TEXTS))
    assert_close(model.encode(TEXTS, prompt_name="document"), theirs.encode(TEXTS, prompt_name="document"))
    assert model.predict([(TEXTS[0], TEXTS[3])]) == pytest.approx([vectors[0] @ vectors[3]], abs=1e-5)
    with pytest.raises(SlothError, match="Did you mean query"):
        model.encode(TEXTS, prompt_name="querry")


def test_what_cannot_be_kept_is_refused_by_name(tiny_bert, tmp_path):
    with pytest.raises(SlothError, match="cannot run its pooling by lasttoken"):
        sloth.load(write_sentence_model(tmp_path / "last", tiny_bert, "lasttoken"))
    with pytest.raises(SlothError, match="cannot run the head of BertForTokenClassification"):
        sloth.load(write_checkpoint(tmp_path / "tags", tiny_bert, "bert", "AutoModelForTokenClassification"))
    several = {"problem_type": "multi_label_classification"}
    with pytest.raises(SlothError, match="several labels"):
        sloth.load(write_checkpoint(tmp_path / "several", tiny_bert, "bert", CLASSIFIER, **several))


def test_the_commands_take_checkpoints(tiny_bert, tmp_path):
    classifier = write_checkpoint(tmp_path / "moods", tiny_bert, "distilbert", CLASSIFIER, **MOODS)
    reranker = write_checkpoint(tmp_path / "ranks", tiny_bert, "electra", CLASSIFIER, num_labels=1)
    labels = sloth.load(classifier).predict(TEXTS)
    lines = [
        json.dumps({"text": text, "other": "no", "label": label.lower()})
        for text, label in zip(TEXTS, labels, strict=True)
    ]
    (file := tmp_path / "rows.jsonl").write_text("\n".join(lines))

    command("predict", classifier, file, "-o", tmp_path / "out.csv")
    assert [row["prediction"] for row in rows(tmp_path / "out.csv")] == labels
    command("predict", classifier, file, "--text", "text", "--text", "other", "-o", tmp_path / "pairs.csv")
    confidences = their_logits(classifier, [(text.strip(), "no") for text in TEXTS]).softmax(-1).amax(-1)
    assert_close([float(row["confidence"]) for row in rows(tmp_path / "pairs.csv")], confidences)
    assert json.loads(command("evaluate", classifier, file, "--json"))["accuracy"] == 1

    siamese = write_sentence_model(tmp_path / "vectors", tiny_bert, "mean")
    command(
        "duplicates", siamese, file, "--text", "text", "--rescore", reranker, "-o", tmp_path / "twins.csv"
    )
    twins = rows(tmp_path / "twins.csv")
    expected = their_logits(reranker, [(row["text1"], row["text2"]) for row in twins]).sigmoid()[:, 0]
    # The model cannot read the third text, which is therefore in no pair.
    assert sorted(sorted([row["id1"], row["id2"]]) for row in twins) == [["1", "2"], ["1", "4"], ["2", "4"]]
    assert_close([float(row["score"]) for row in twins], expected)


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "transformers", "sentence-transformers"])
@pytest.mark.parametrize("family", list(FAMILIES)[1:])
def test_every_family_exports_and_is_checked(tiny_bert, tmp_path, family, format):
    reranker = write_checkpoint(tmp_path / "ranks", tiny_bert, family, CLASSIFIER, num_labels=1)
    for folder in (reranker, write_sentence_model(tmp_path / "vectors", tiny_bert, "mean", family)):
        command("export", folder, "--format", format, "-o", out := tmp_path / f"{folder.name}-out")
        assert json.loads((out / "sloth.json").read_text())["check"]["largest_difference"] < 1e-4
    if format != "onnx":  # and it comes back whole
        assert_close(sloth.load(tmp_path / "ranks-out").predict(PAIRS), sloth.load(reranker).predict(PAIRS))
    if format == "transformers":
        options = json.loads((out / "tokenizer_config.json").read_text())
        assert options["tokenizer_class"] == "PreTrainedTokenizerFast"  # which Transformers 4 has too


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "intfloat/e5-small-v2",
    ],
)
def test_real_sentence_models(hub, name):
    theirs = SentenceTransformer(str(hub(name)))
    assert_close(sloth.load(name).encode(LONG_TEXTS), theirs.encode(LONG_TEXTS))


@pytest.mark.slow
def test_a_real_reranker(hub):
    name, pairs = "cross-encoder/ms-marco-MiniLM-L6-v2", [(a, b) for a in LONG_TEXTS for b in LONG_TEXTS[2:]]
    theirs = CrossEncoder(str(hub(name)))
    assert_close(sloth.load(name).predict(pairs), theirs.predict(pairs))


@pytest.mark.slow
def test_a_real_classifier(hub):
    folder = hub(name := "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    model = sloth.load(name)
    assert model.predict(["A lovely film.", "A dull film."]) == ["POSITIVE", "NEGATIVE"]
    assert_close(model.predict_proba(LONG_TEXTS), torch.softmax(their_logits(folder, LONG_TEXTS), -1))
