"""Baselines, and a saved model that is no worse than they are."""

import json
import pickle
import random
import shutil

import numpy as np
import pytest
import torch
from helpers import command, load_user_dataset, metrics
from made_up import accuracy, filler, fit, keyword_rows, tickets
from sklearn.ensemble import HistGradientBoostingClassifier

import sloth
from sloth.data.examples import Examples
from sloth.inference.model import loaded_models
from sloth.models.tasks import make_task
from sloth.reports.summary import print_summary
from sloth.runtime.task_spec import TaskSpec
from sloth.training.baselines import trees
from sloth.training.baselines.blending import Blender
from sloth.training.baselines.held_out import held_out_scores
from sloth.training.baselines.ngrams import NgramLearner
from sloth.training.baselines.trees import TreeLearner

BINARY = TaskSpec("file", "binary", ("text",), "label", (0, 1))


def in_two_scripts(seed=0):
    """Only n-grams can tell these classes apart: the tiny BERT has neither word."""
    words = {"great": "хорошо", "awful": "плохо"}
    return [
        row | {"text": row["text"][:-5] + words[row["text"][-5:]]} for row in keyword_rows(words=8, seed=seed)
    ]


@pytest.fixture(scope="module")
def blended(tiny_bert, tmp_path_factory):
    folder = tmp_path_factory.mktemp("blended") / "run"
    fit(in_two_scripts(), folder, tiny_bert, baselines="blend", **{"dataset.dev_fraction": 0.3})
    return folder


def assert_no_worse(run, task="file"):
    found = metrics(run)
    metric = found["dev"][task]["metric"]
    assert found["dev"][task][metric] >= (found["blend"][task]["encoder"][metric] or 0) - 1e-6
    for scores in found["baselines"].values():
        assert scores[task]["rows"] == found["dev"][task]["rows"]
        assert found["dev"][task][metric] >= (scores[task][metric] or 0) - 1e-6


def test_an_encoder_that_has_learnt_nothing_is_carried_by_its_baselines(blended, capsys):
    assert list(metrics(blended)["baselines"]) == ["majority", "ngrams", "frozen"]
    assert_no_worse(blended)
    model, new = sloth.load(blended), in_two_scripts(seed=1)
    assert accuracy(model, new) == accuracy(pickle.loads(pickle.dumps(model)), new) == 1
    print_summary(blended)
    pages = [(blended / name).read_text() for name in ("report.html", "model/README.md", "model/model.json")]
    assert all("word and character n-grams" in each for each in [*pages, capsys.readouterr().out])
    assert {each.suffix for each in (blended / "model").iterdir()} == {".json", ".safetensors", ".md"}


def test_a_model_that_was_named_is_saved_as_it_is_beside_its_baselines(tiny_bert, tmp_path):
    model = fit(keyword_rows(), tmp_path, tiny_bert)
    assert metrics(tmp_path)["baselines"]["ngrams"]["file"]["accuracy"] == 1
    assert metrics(tmp_path)["blend"]["file"]["shares"] == {"encoder": 1}
    assert accuracy(model, keyword_rows(seed=1)) < 0.9


def labelled(kind, seed):
    draw, rows = random.Random(seed), []
    for _ in range(150):
        words = draw.sample(["red", "green", "blue", "black"], 2)
        text = f"{filler(draw, 3)} {words[0]}"
        rows.append(
            {
                "multiclass": {"text": text, "label": words[0]},
                "multilabel": {"text": f"{text} {words[1]}", "label": words},
                "regression": {"text": text, "label": len(words[0]) + draw.random() / 10},
                "pairs": {
                    "text1": text,
                    "text2": (other := draw.choice([text, filler(draw, 4)])),
                    "label": other == text,
                },
            }[kind]
        )
    return rows


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression", "pairs"])
def test_every_kind_has_a_floor_that_holds_on_new_rows(tiny_bert, tmp_path, kind):
    fit(labelled(kind, 0), tmp_path, tiny_bert, baselines="blend")
    assert_no_worse(tmp_path)
    scores = sloth.load(tmp_path).evaluate(labelled(kind, 1))
    assert scores[scores["metric"]] > 0.9


def test_cross_validated_baselines_are_scored_on_the_same_rows(tiny_bert, tmp_path):
    model = fit(
        keyword_rows(40), tmp_path, tiny_bert, baselines="blend", few_shot=True, **{"dataset.folds": 2}
    )
    assert_no_worse(tmp_path)
    assert metrics(tmp_path)["dev"]["file"]["rows"] == 40 and accuracy(model, keyword_rows(seed=1)) == 1


def test_a_blend_is_not_scored_by_baselines_that_have_learnt_the_rows(tiny_bert, tmp_path):
    """A quarter of the labels are wrong, and n-grams can learn those by heart."""
    draw, flipped = random.Random(0), {"up": "down", "down": "up"}
    rows = keyword_rows(80, words=1)
    for at, row in enumerate(rows):
        row["text"] += " " + " ".join("".join(draw.choices("bcdfghjk", k=6)) for _ in range(4))
        row["label"] = flipped[row["label"]] if at % 8 < 2 else row["label"]
    model = fit(rows, tmp_path, tiny_bert, baselines="blend", few_shot=True, **{"dataset.folds": 2})
    assert metrics(tmp_path)["dev"]["file"]["accuracy"] < 0.82 and accuracy(model, rows) > 0.9


def test_frozen_embeddings_replace_an_encoder_that_training_has_spoilt(tiny_bert, tmp_path, monkeypatch):
    monkeypatch.setattr(NgramLearner, "suits", lambda *_: False)
    rows = [
        {"text": f"{word} {word} {word} {row}", "label": word}
        for row in range(60)
        for word in ("good", "bad")
    ]
    fit(rows, tmp_path, tiny_bert, baselines="blend", **{"optim.lr": 10})
    assert metrics(tmp_path)["blend"]["file"]["shares"] == {"frozen": 1}
    model = sloth.load(tmp_path)
    assert accuracy(model, rows) == 1
    np.testing.assert_allclose(
        *(
            loaded_models(each).only.encoder.backbone.words.weight.detach()
            for each in (model, sloth.load(tiny_bert))
        )
    )


def test_an_export_of_the_encoder_alone_says_what_that_scores(blended, tmp_path):
    said = command("export", blended, "--encoder-only", "-o", tmp_path / "out")
    blend = json.loads((blended / "model/model.json").read_text())["blends"]["file"]
    assert "the encoder alone" in said and "the encoder alone" in (tmp_path / "out/README.md").read_text()
    assert f"is {blend['export_score']:.3f}, against the whole model's 1.000" in said


@pytest.mark.parametrize("content", [None, b"junk"])
def test_a_model_without_its_baselines_is_refused(blended, tmp_path, content):
    file = shutil.copytree(blended / "model", tmp_path / "model") / "baselines.safetensors"
    file.write_bytes(content) if content else file.unlink()
    state = "damaged" if content else "missing"
    with pytest.raises(sloth.SlothError, match=rf"baselines\.safetensors is {state}"):
        sloth.load(file.parent)


def test_going_on_from_a_blend_keeps_the_floor(blended, tmp_path):
    keys = {"trainer.max_steps": 2, "wandb.mode": "disabled"}
    model = sloth.fit(in_two_scripts(seed=2), init_from=blended, output_dir=tmp_path, **keys)
    assert accuracy(model, in_two_scripts(seed=1)) == 1


@pytest.mark.parametrize("seed", range(6))
def test_no_blend_scores_below_a_baseline(seed):
    torch.manual_seed(seed)
    task, labels = make_task(BINARY), torch.rand(60) < 0.3
    noisy = {name: labels[:, None] * torch.rand(()) + torch.randn(60, 1) for name in ("encoder", "ngrams")}
    outputs, rows = (
        noisy | {"majority": -torch.ones(60, 1)},
        Examples([""] * 60, [("",)] * 60, labels.int().tolist()),
    )

    def score(own):
        return held_out_scores(task, own, rows.labels)["accuracy"]

    floor = {name: score(own) for name, own in outputs.items() if name != "encoder"}
    blend = Blender(task, rows, outputs).best(floor).blend
    assert score(torch.from_numpy(blend.mix(outputs, [False] * 60))) >= max(floor.values())


@pytest.mark.parametrize("seed", range(6))
def test_the_majority_class_does_not_join_to_reach_another_models_score(seed):
    torch.manual_seed(seed)
    rows = Examples([""] * 60, [("",)] * 60, [0, 1] * 30)
    outputs = {"encoder": torch.randn(60, 1), "ngrams": torch.randn(60, 1), "majority": -torch.ones(60, 1)}
    best = Blender(make_task(BINARY), rows, outputs).best({"majority": 0.5, "frozen": 0.9})
    assert "majority" not in best.shares and best.shortfall > 0


def test_stored_trees_give_what_scikit_learn_does(monkeypatch):
    models, fit_model = [], HistGradientBoostingClassifier.fit
    monkeypatch.setattr(
        HistGradientBoostingClassifier, "fit", lambda *given, **keys: models.append(fit_model(*given, **keys))
    )
    spec = load_user_dataset(tickets(), text=["body"], fields=["plan", "amount"]).task
    rows = [spec.schema.read(row) for row in tickets()]
    fitted = TreeLearner().fit(make_task(spec), rows, [row["label"] for row in tickets()])
    features = fitted.features(
        [*rows[:50], ("",), spec.schema.read({"body": "", "plan": "new", "amount": "n/a"})]
    )
    assert np.isnan(features[-2:]).all() and len(fitted.arrays["roots"]) == trees.ROUNDS
    np.testing.assert_allclose(fitted.walk(features)[:, 0], models[0].decision_function(features), atol=1e-9)


def test_ngrams_read_scripts_without_spaces():
    rows = [(f"这家{word}酒店{number}",) for number in range(60) for word in ("很好", "太差")]
    fitted = NgramLearner().fit(make_task(BINARY), rows, [1, 0] * 60)
    good, bad = fitted.outputs([("房间很好",), ("服务太差",)])[:, 0]
    assert good > 0 > bad


def test_compare_shows_size_and_speed(blended):
    (setting,) = json.loads(command("compare", blended, "--json"))["tables"][0]["settings"]
    size = sum(each.stat().st_size for each in (blended / "model").iterdir() if each.suffix != ".md")
    assert setting["megabytes"] == pytest.approx(size / 1e6, abs=0.06) and setting["rows_per_second"] > 0
    assert {"MB", "rows/s"} <= set(command("compare", blended).split())


def test_where_every_part_is_right_the_encoder_is_kept():
    signs = torch.tensor([[-1.0], [1.0]]).repeat(40, 1)
    rows, outputs = (
        Examples([""] * 80, [("",)] * 80, [0, 1] * 40),
        {"encoder": signs / 2, "ngrams": 9 * signs},
    )
    assert Blender(make_task(BINARY), rows, outputs).best({"ngrams": 1.0}).shares == {"encoder": 1}
