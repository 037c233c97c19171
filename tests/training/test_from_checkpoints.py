"""Training from where a checkpoint stands."""

import json

import numpy as np
import pytest
import torch
import yaml
from families import PAIRS, TEXTS, write_checkpoint, write_sentence_model
from helpers import best_weights, checkpoint, metrics, rows
from safetensors.torch import load_file

import sloth
from sloth.config.composing import compose_settings
from sloth.errors import SlothError
from sloth.lightning import build

CLASSIFIER = "AutoModelForSequenceClassification"
MOODS = {"id2label": {0: "Positive", 1: "Negative", 2: "Neutral"}}


def untrained(folder, tmp_path, **keys):
    module, _ = build(backbone=folder, **keys)
    module.save(tmp_path / "saved")
    return sloth.load(tmp_path / "saved")


@pytest.mark.parametrize("family", ["bert", "distilbert", "modernbert", "electra"])
def test_a_classifier_is_kept_for_its_labels_in_any_order_and_case(tiny_bert, tmp_path, capsys, family):
    folder = write_checkpoint(tmp_path / "moods", tiny_bert, family, CLASSIFIER, **MOODS)
    model = untrained(folder, tmp_path)
    assert model.classes("sentiment") == ["negative", "neutral", "positive"]
    expected = sloth.load(folder).predict_proba(TEXTS)[:, [1, 2, 0]]
    np.testing.assert_allclose(model.predict_proba(TEXTS, "sentiment"), expected, atol=1e-6)
    said = capsys.readouterr().err
    assert "sentiment: continuing with the head" in said and "paraphrase: a new head" in said


def test_a_reranker_is_kept_for_yes_or_no_and_for_scores(tiny_bert, tmp_path):
    folder = write_checkpoint(tmp_path / "ranks", tiny_bert, "bert", CLASSIFIER, num_labels=1)
    model, expected = untrained(folder, tmp_path), np.array(sloth.load(folder).predict(PAIRS))
    np.testing.assert_allclose(model.predict_proba(PAIRS, "paraphrase")[:, 1], expected, atol=1e-6)
    np.testing.assert_allclose(model.predict(PAIRS, "similarity"), 5 * expected, atol=1e-5)


def test_a_regressor_keeps_the_scale_of_its_labels(tiny_bert, tmp_path):
    folder = write_checkpoint(
        tmp_path / "r", tiny_bert, "bert", CLASSIFIER, num_labels=1, problem_type="regression"
    )
    table = [(f"text {row}", row - 9.5) for row in range(20)]
    model = untrained(folder, tmp_path, train=table, dev=table, dataset={"kind": "regression"})
    np.testing.assert_allclose(model.predict(TEXTS), sloth.load(folder).predict(TEXTS), atol=1e-5)


def test_a_sentence_model_stays_whole_through_training_and_init_from(train, tiny_bert, tmp_path):
    folder = write_sentence_model(tmp_path, tiny_bert, "cls")
    first = train("model=sbert", f"backbone.name={folder}", "optim.lr=1e-12")
    second = train("model=sbert", f"init_from={first}", "optim.lr=1e-12")
    for run in (first, second):
        np.testing.assert_allclose(sloth.load(run).encode(TEXTS), sloth.load(folder).encode(TEXTS), atol=1e-5)


def test_the_users_keys_win_and_what_is_left_out_is_named(tiny_bert, tmp_path, capsys):
    siamese = write_sentence_model(tmp_path / "vectors", tiny_bert, "cls")
    encoder = build(backbone=siamese, model="sbert", max_length=50, head={"pooling": "max"})[0].encoder
    assert (encoder.head_settings.pooling, encoder.tokenizer.max_length, encoder.width) == ("max", 50, 20)
    for keys in ({"model": "cross"}, {"model": "sbert", "backbone.whole": False}):
        encoder = build(backbone=siamese, **keys)[0].encoder
        assert (encoder.head_settings.pooling, encoder.tokenizer.prompt, encoder.width) == ("mean", "", 32)
        assert (
            "without its cls pooling or the layers after its pooling or its prompts"
            in capsys.readouterr().err
        )
    classifier = write_checkpoint(tmp_path / "moods", tiny_bert, "bert", CLASSIFIER, **MOODS)
    assert not build(backbone=classifier, head={"pooling": "mean"})[0].encoder.kept
    assert "without its classifier" in capsys.readouterr().err


def test_a_run_never_saves_a_model_that_is_worse_than_its_start(train, capsys):
    start = train("trainer.max_steps=60", "optim.lr=3e-3")
    worse = train(f"init_from={start}", "optim.lr=0.3", "optim.warmup=0", "trainer.max_steps=9")
    assert "No evaluation beat the starting point" in capsys.readouterr().err
    assert (metrics(worse)["best_step"], metrics(worse)["overall"]) == (
        0,
        pytest.approx(metrics(start)["overall"]),
    )
    torch.testing.assert_close(best_weights(worse), best_weights(start), atol=0, rtol=0)
    first, last = (row for row in rows(worse / "history.csv") if row["dev/overall"])
    assert first["step"] == "0" and float(last["dev/overall"]) < float(first["dev/overall"])


def test_a_checkpoint_teaches_the_tasks_that_it_fits(small, tiny_bert, tmp_path):
    moods = write_checkpoint(tmp_path / "moods", tiny_bert, "distilbert", CLASSIFIER, **MOODS)
    siamese = write_sentence_model(tmp_path / "vectors", tiny_bert, "mean")
    module, data = build(**small, aux="distill", **{"aux.distill.teacher": [moods, siamese]})
    (term := module.terms["distill"]).setup(module.encoder, data.datasets)
    assert term.taught == ["sentiment", "similarity"]
    texts = {each.name: each.train.texts for each in data.datasets}
    expected = sloth.load(moods).predict_proba([text for (text,) in texts["sentiment"]])[:, [1, 2, 0]]
    np.testing.assert_allclose(term.estimates["sentiment"], expected, atol=1e-5)
    cosines = np.array(sloth.load(siamese).predict(texts["similarity"]))
    np.testing.assert_allclose(term.estimates["similarity"][:, 0], 5 * cosines.clip(0), atol=1e-4)


def test_a_run_from_before_checkpoints_were_kept_whole_resumes_as_it_began(train, tiny_bert, tmp_path):
    keys = ["model=sbert", f"backbone.name={write_sentence_model(tmp_path, tiny_bert, 'cls')}"]
    run = train(*keys, "backbone.whole=false")
    config, before = yaml.safe_load((run / "config.yaml").read_text()), metrics(run)
    del config["backbone"]["whole"], config["backbone"]["lora"]
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    (run / "metrics.json").write_text(json.dumps(before | {"status": "interrupted"}))
    assert metrics(train(*keys, f"output_dir={run}", "resume=true"))["dev"] == before["dev"]


def test_lora_trains_every_matrix_of_the_layers_and_nothing_else_of_the_backbone(train, quick):
    plain = best_weights(train("optim.lr=1e-30", "head.pooling=cls"))
    run = train("backbone.lora.rank=2", "head.pooling=cls", "optim.lr=1e-2")
    merged = load_file(run / "model" / "model.safetensors")
    assert merged.keys() == plain.keys()
    moved = {
        name for name in merged if name.startswith("backbone") and not merged[name].allclose(plain[name])
    }
    parts = ("qkv", "attention_out", "up", "down")
    assert moved == {f"backbone.layers.{depth}.{part}.weight" for depth in (0, 1) for part in parts}
    assert all(torch.linalg.matrix_rank(merged[name] - plain[name], atol=1e-5) == 2 for name in moved)
    assert any("lora_A" in name for name in checkpoint(run)["state_dict"])
    with pytest.raises(SlothError, match=r"backbone\.freeze=true forbids"):
        compose_settings([*quick, "backbone.lora.rank=2", "backbone.freeze=true"])


def test_top_layers_trains_those_layers_and_nothing_below(train):
    plain = best_weights(train("optim.lr=1e-30", "head.pooling=pooler"))
    run = train("backbone.top_layers=1", "head.pooling=pooler", "optim.lr=1e-2")
    trained = {name: each for name, each in best_weights(run).items() if name.startswith("backbone")}
    moved = {name for name in trained if not trained[name].allclose(plain[name])}
    assert moved == {name for name in trained if name.startswith(("backbone.layers.1.", "backbone.pooler."))}
    assert "Only the backbone's top 1 layer learnt." in (run / "model" / "README.md").read_text()


@pytest.mark.parametrize("family", ["modernbert", "mpnet", "deberta-v2", "electra"])
def test_the_backward_pass_ends_below_the_top_layers(family, small, tiny_bert, tmp_path):
    keys = {"backbone": write_checkpoint(tmp_path, tiny_bert, family), "backbone.top_layers": 1}
    backbone = build(**small | keys)[0].encoder.backbone
    learning = {each for each in backbone.parameters() if each.requires_grad}
    assert learning == set(backbone.layers_from_the_top()[0].parameters())


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"backbone.top_layers": 3}, "has only 2 to train"),
        ({"backbone.top_layers": 0}, "greater than 0"),
        ({"backbone.top_layers": 1, "backbone.freeze": True}, r"backbone\.freeze=true freezes them all"),
        ({"backbone.top_layers": 1, "backbone.lora.rank": 2}, r"backbone\.lora\.rank freezes them all"),
    ],
)
def test_top_layers_that_cannot_be_trained_are_refused(small, keys, cause):
    with pytest.raises(SlothError, match=cause):
        build(**small | keys)
