"""What people reach for after `sloth.fit`: its plain arguments, and the model's scores, curves and export."""

import json
import pickle

import pytest

import sloth

ROWS = [
    {"body": f"the {word} film number {number}", "queue": f"<b>{word}</b>", "mood": "calm"}
    for number in range(30)
    for word in ("good", "bad")
]


@pytest.fixture(scope="module")
def fit(tiny_bert):
    def run(output_dir, **keys):
        arguments = {"text": "body", "label": "queue", "backbone": tiny_bert, "epochs": 2, "lr": 1e-3}
        return sloth.fit(ROWS[:40], ROWS[40:], **arguments | keys, output_dir=output_dir)

    return run


@pytest.fixture(scope="module")
def model(fit, tmp_path_factory):
    return fit(tmp_path_factory.mktemp("runs") / "<i>tickets", baselines="blend")


def test_plain_arguments_set_their_keys(model):
    (run,) = sloth.read_runs(model.folder).to_dict("records")
    assert (run["trainer.max_epochs"], run["optim.lr"]) == (2, 1e-3)
    assert model.classes() == ["<b>bad</b>", "<b>good</b>"]


def test_a_key_cannot_be_set_twice(fit, tmp_path):
    with pytest.raises(sloth.SlothError, match=r"optim\.lr is set twice"):
        fit(tmp_path, optim={"lr": 1e-5})


def test_the_scores_and_curves_are_those_of_the_run(model):
    assert model.metrics == json.loads((model.folder.parent / "metrics.json").read_text())
    assert model.history["step"].max() == model.metrics["steps"]


def test_a_notebook_shows_the_score_the_baselines_and_the_curves(model):
    (task,) = model.tasks
    scores = model.metrics["dev"][task]
    html = model._repr_html_()
    assert f"{100 * scores[scores['metric']]:.2f}" in html
    assert "n-grams" in html and "<svg" in html and "Solid is dev" in html
    assert "<i>" not in html


def test_a_copy_has_no_run(model):
    model.save(model.folder.parent / "copy")
    copy = sloth.load(model.folder.parent / "copy")
    assert copy._repr_html_() is None
    with pytest.raises(sloth.SlothError, match="not in a run"):
        _ = copy.metrics


def test_a_replaced_run_is_not_taken_for_this_models(fit, tmp_path, caplog):
    first = fit(tmp_path / "run", baselines="none")
    (task,) = first.tasks
    scores = first.metrics["dev"][task]
    assert f"saved model scores {scores['metric']} {scores[scores['metric']]:.3f}" in caplog.text
    assert pickle.loads(pickle.dumps(first)).metrics == first.metrics

    fit(tmp_path / "run", baselines="none", epochs=1, overwrite=True)
    for use in (lambda: first.metrics, lambda: first.export(tmp_path / "export")):
        with pytest.raises(sloth.SlothError, match="no longer holds"):
            use()


def test_a_model_exports_itself(model, tmp_path):
    with pytest.raises(sloth.SlothError, match="no export format"):
        model.export(tmp_path / "export", "tflite")
    folder = model.export(tmp_path / "export")
    assert (folder / "sloth_runtime").is_dir()
    assert json.loads((folder / "sloth.json").read_text())["check"]
