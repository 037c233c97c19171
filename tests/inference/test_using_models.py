"""`sloth.load`, and the commands predict, evaluate and leaderboard."""

import json
import shutil
import sys

import numpy as np
import pytest
from helpers import metrics, rows, run
from typer.testing import CliRunner

import sloth
from sloth.cli.app import app
from sloth.data.datasets.catalog import SAMPLE_DIR, load_named
from sloth.errors import SlothError
from sloth.inference.model import loaded_models
from sloth.runtime import vectors
from sloth.runtime.predictor import Predictor

PAIRS = load_named("paraphrase").dev.texts[:10]
LEARN = ["dataset.limit=null", "trainer.max_steps=20", "optim.lr=3e-3"]


def command(*arguments, **options):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def cross(train):
    return train(*LEARN, "max_length=40")


@pytest.fixture(scope="module")
def siamese(train, tiny_roberta):
    return train(*LEARN, "model=sbert", f"backbone.name={tiny_roberta}")


def edit_manifest(folder, tmp_path, **changes):
    copy = shutil.copytree(folder / "model", tmp_path / "model")
    (copy / "model.json").write_text(json.dumps(json.loads((copy / "model.json").read_text()) | changes))
    return copy


def test_predict_keeps_every_row_its_order_and_its_other_columns(cross, tmp_path, monkeypatch):
    monkeypatch.setattr("sloth.runtime.tokenizer.CHUNK", 2)
    texts = ["A fine film.", "", "=HYPERLINK(1)", "null", "very " * 60]
    lines = ["prediction;text", *(f"00{at};{text}" for at, text in enumerate(texts))]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    said = command(
        "predict", cross, tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--task", "sentiment"
    ).stderr
    written, model = rows(tmp_path / "out.csv"), sloth.load(cross)
    assert list(written[0]) == ["input_prediction", "text", "prediction", "confidence", "truncated"]
    assert [row["input_prediction"] for row in written] == ["000", "001", "002", "003", "004"]
    assert [row["text"] for row in written] == [*texts[:2], "'=HYPERLINK(1)", *texts[3:]]
    assert [row["prediction"] for row in written] == model.predict(texts, "sentiment")
    assert [float(row["confidence"]) for row in written] == pytest.approx(
        model.predict_proba(texts, "sentiment").max(1), abs=1e-5
    )
    assert [row["truncated"] for row in written] == ["false"] * 4 + ["true"]
    assert "1 of them have an empty text" in said


def test_a_failure_part_way_leaves_the_earlier_output(cross, tmp_path, monkeypatch):
    def fail_late(self, texts):
        if texts and texts[0] == ("late",):
            raise SlothError("planted")
        return estimate(self, texts)

    from sloth.inference.ensemble import Ensemble

    estimate = Ensemble.estimate
    monkeypatch.setattr(Ensemble, "estimate", fail_late)
    monkeypatch.setattr("sloth.runtime.tokenizer.CHUNK", 1)
    (tmp_path / "in.csv").write_text("text\nearly\nlate\n")
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(SlothError, match="planted"):
        command("predict", cross, tmp_path / "in.csv", "-o", tmp_path / "out.csv", "--task", "sentiment")
    assert (tmp_path / "out.csv").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


def test_a_moved_model_predicts_offline_from_stdin_without_the_training_stack(cross, tmp_path):
    moved = shutil.copytree(cross / "model", tmp_path / "elsewhere")
    predict = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "sloth",
        "predict",
        moved,
        "-",
        "--task",
        "similarity",
    ]
    result = run(
        *predict,
        input="text1,text2\nA cat sleeps.,A dog runs.\n",
        env={"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path)},
    )
    score = float(result.stdout.splitlines()[1].split(",")[2])
    assert [score] == pytest.approx(
        sloth.load(cross).predict([("A cat sleeps.", "A dog runs.")], "similarity")
    )
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"torch", "pytorch_lightning", "hydra", "wandb", "transformers"}


@pytest.mark.parametrize("task", ["sentiment", "paraphrase", "similarity"])
def test_evaluate_repeats_the_runs_scores(cross, task):
    file = SAMPLE_DIR / f"{task}-dev.csv"
    printed = json.loads(command("evaluate", cross, file, "--task", task, "--json").stdout)
    assert (
        printed
        == {"task": task, **metrics(cross)["dev"][task]}
        == {"task": task, **sloth.load(cross).evaluate(file, task)}
    )
    assert printed["intervals"] and all(
        low <= printed[name] <= high for name, (low, high) in printed["intervals"].items()
    )


def test_predictions_use_the_fitted_threshold_and_so_does_accuracy(cross, tmp_path):
    model = sloth.load(
        edit_manifest(cross, tmp_path, calibration={"paraphrase": {"temperature": 2.0, "threshold": 1.0}})
    )
    assert model.predict(PAIRS, "paraphrase") == [0] * 10
    scores = model.evaluate(SAMPLE_DIR / "paraphrase-dev.csv", "paraphrase")
    assert (scores["accuracy_at_0.5"], scores["accuracy"]) == (
        metrics(cross)["dev"]["paraphrase"]["accuracy"],
        0.5,
    )


def test_an_ensemble_averages_across_architectures_and_tokenizers_and_compares_like_a_run(
    cross, siamese, tmp_path
):
    together, apart = sloth.load(cross, siamese), [sloth.load(cross), sloth.load(siamese)]
    np.testing.assert_allclose(
        together.predict_proba(PAIRS, "paraphrase"),
        np.mean([each.predict_proba(PAIRS, "paraphrase") for each in apart], 0),
    )
    np.testing.assert_allclose(
        together.predict(PAIRS, "similarity"),
        np.mean([each.predict(PAIRS, "similarity") for each in apart], 0),
    )

    dev = SAMPLE_DIR / "similarity-dev.csv"
    command("evaluate", cross, siamese, dev, "--task", "similarity", "--test", dev, "-o", tmp_path / "both")
    assert len(rows(tmp_path / "both" / "predictions" / "similarity-test.csv")) == 84
    tables = json.loads(command("compare", cross, tmp_path / "both", "--json").stdout)["tables"]
    assert [len(table["settings"]) for table in tables if table["task"] == "similarity"] == [2]
    with pytest.raises(SlothError, match="holds a run already"):
        command("evaluate", cross, dev, "--task", "similarity", "-o", tmp_path / "both")


def test_a_model_named_twice_counts_twice_and_runs_once(cross, siamese, monkeypatch):
    first, second = (np.array(sloth.load(each).predict(PAIRS, "similarity")) for each in (cross, siamese))
    read, ran = Predictor.read, []
    monkeypatch.setattr(Predictor, "read", lambda *call: ran.append(call[0]) or read(*call))
    together = sloth.load(cross, siamese, cross).predict(PAIRS, "similarity")
    np.testing.assert_allclose(together, (2 * first + second) / 3, rtol=1e-6)
    assert len(ran) == 2


def test_models_with_other_labels_make_no_ensemble(cross, tmp_path):
    tasks = json.loads((cross / "model" / "model.json").read_text())["tasks"]
    tasks[0]["classes"].reverse()
    with pytest.raises(SlothError, match="cannot answer sentiment together"):
        sloth.load(cross, edit_manifest(cross, tmp_path, tasks=tasks)).predict(["a"], "sentiment")


def test_both_orders_is_the_mean_of_the_two(train):
    folder = train(*LEARN, "pairs.both_orders=true")
    one_order = sloth.load(edit_manifest(folder, folder / "copy", both_orders=False))
    forward, backward = (
        one_order.predict(pairs, "similarity") for pairs in (PAIRS, [pair[::-1] for pair in PAIRS])
    )
    assert forward != pytest.approx(backward, abs=1e-3)
    assert sloth.load(folder).predict(PAIRS, "similarity") == pytest.approx(
        np.mean([forward, backward], 0), abs=1e-5
    )
    in_training = max(float(row["dev/overall"] or 0) for row in rows(folder / "history.csv"))
    assert metrics(folder)["overall"] == pytest.approx(in_training, abs=1e-5)


def test_a_siamese_model_encodes_each_text_once_and_its_cache_is_bounded(siamese, monkeypatch):
    monkeypatch.setattr(vectors, "CACHED_VECTORS", 3)
    model, encoded = sloth.load(siamese), []
    pool = loaded_models(model).only.network.pool
    loaded_models(model).only.network.pool = lambda sequences: (
        encoded.append(len(sequences)) or pool(sequences)
    )
    first = model.predict([("a", "b"), ("b", "c"), ("a", "c")], "similarity")
    assert model.predict([("b", "c")], "similarity") == pytest.approx(first[1:2]) and encoded == [3]
    model.predict(PAIRS, "similarity")
    assert len(loaded_models(model).only._cache) == 3


def test_the_cosine_of_encoded_texts_is_the_similarity(siamese, cross):
    model = sloth.load(siamese)
    first, second = (model.encode(side, normalize=True) for side in zip(*PAIRS, strict=True))
    assert model.predict(PAIRS, "similarity") == pytest.approx(
        (5 * (first * second).sum(1)).clip(0), abs=1e-5
    )
    with pytest.raises(SlothError, match="model=sbert"):
        sloth.load(cross).encode(["a"])


def test_int8_is_close_to_fp32_but_not_the_same(cross):
    exact, rounded = (
        np.array(sloth.load(cross, int8=int8).predict(PAIRS, "similarity")) for int8 in (False, True)
    )
    assert 0 < np.abs(exact - rounded).max() < 0.05


@pytest.mark.parametrize(
    ("texts", "task", "said"),
    [
        (["a"], None, 'Name one with task="NAME"'),
        (["a"], "sentimant", "Did you mean sentiment"),
        ("a", "sentiment", "takes a list of texts"),
        (["a", "b"], "paraphrase", "takes a list of pairs"),
    ],
)
def test_wrong_arguments_are_explained(cross, texts, task, said):
    with pytest.raises(SlothError, match=said):
        sloth.load(cross).predict(texts, task)


def test_no_rows_give_no_predictions(cross):
    assert sloth.load(cross).predict([], "sentiment") == []


@pytest.mark.parametrize("file", ["model.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_model_is_named(cross, tmp_path, file):
    copy = edit_manifest(cross, tmp_path)
    (copy / file).write_bytes((copy / file).read_bytes()[:200])
    with pytest.raises(SlothError, match="damaged"):
        sloth.load(copy)


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"format": 99}, "Upgrade sloth"),
        ({"model": "os.system"}, "damaged"),
        ({"model": "sbert"}, "do not fit"),
    ],
)
def test_a_newer_or_altered_manifest_is_refused(cross, tmp_path, change, said):
    with pytest.raises(SlothError, match=said):
        sloth.load(edit_manifest(cross, tmp_path, **change))


def test_the_leaderboard_joins_runs_that_each_cover_some_tasks(train, real_data, tmp_path):
    sentiment, pairs = train("dataset=sst"), train("dataset=sts", "model=sbert")
    printed = command("leaderboard", sentiment, pairs, "-o", tmp_path).stdout
    expected = (
        metrics(sentiment)["dev"]["sst"]["accuracy"] + (metrics(pairs)["dev"]["sts"]["pearson"] + 1) / 2
    ) / 2
    assert f"Overall {expected:.4f}" in printed
    header, *lines = (tmp_path / "sst-test.csv").read_text().splitlines()
    assert header == "id , prediction"
    assert lines == [
        f"{row['id']} , {int(row['prediction'])}" for row in rows(sentiment / "predictions" / "sst-test.csv")
    ]
    assert len(lines) == 24 and {file.name for file in tmp_path.iterdir()} == {
        "sst-dev.csv",
        "sst-test.csv",
        "sts-dev.csv",
        "sts-test.csv",
    }
    with pytest.raises(SlothError, match="Both"):
        command("leaderboard", sentiment, train("dataset=sst", "seed=1"), "-o", tmp_path)
