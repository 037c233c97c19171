"""An ONNX export holds the whole model, and no export is silently a different one."""

import ast
import json
import re
import shutil
import sys
from importlib.metadata import packages_distributions, version

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from helpers import command, metrics, rows, run
from made_up import fit, keyword_rows, tickets

import sloth
import sloth.runtime
from sloth.errors import SlothError
from sloth.inference.export.recipes import onnx_graph

pytestmark = pytest.mark.filterwarnings("ignore::sloth.errors.SlothWarning")

FIELDS = ["subject", "plan", "amount"]
NEW_TICKETS = [{name: row[name] for name in ("body", *FIELDS)} for row in tickets(24, seed=1)]
NEW_TICKETS += [NEW_TICKETS[0] | {"amount": None, "plan": "new"}, NEW_TICKETS[1] | {"amount": "1.234,5 EUR"}]


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4, rtol=0)


def export(model, folder, *options):
    command("export", model, "-o", folder, *options)
    return folder


def tag_rows(seed):
    return [row | {"label": [row["label"], row["text"].split()[0][0]]} for row in keyword_rows(80, seed=seed)]


def pair_rows(seed):
    single = keyword_rows(80, seed=seed)
    return [
        {"text1": first["text"], "text2": second["text"], "label": index % 5 + 0.5}
        for index, (first, second) in enumerate(zip(single, single[::-1], strict=True))
    ]


@pytest.fixture(scope="module")
def trained(tiny_bert, tmp_path_factory):
    """Train and export a case on first use. Return its run, its export and its dev rows."""
    cases = {
        "blend": (
            lambda seed: [
                {key: row[key] for key in ("body", *FIELDS, "label")} for row in tickets(200, seed)
            ],
            {"baselines": "blend", "dataset.text": ["body"], "dataset.fields": FIELDS},
        ),
        "windows": (
            lambda seed: keyword_rows(40, words=40, seed=seed),
            {"long_texts": "windows", "max_length": 16},
        ),
        "pairs": (pair_rows, {"model": "sbert", "head": "mlp", "dataset.kind": "regression"}),
        "multilabel": (tag_rows, {"dataset.kind": "multilabel"}),
        "static": (lambda seed: keyword_rows(60, seed=seed), {}),
    }
    done = {}

    def get(case):
        if case not in done:
            make_rows, keys = cases[case]
            folder = tmp_path_factory.mktemp(case)
            backbone = f"static:{tiny_bert}" if case == "static" else tiny_bert
            keys = {"baselines": "none", "few_shot": False, "optim.lr": 3e-3} | keys
            fit(make_rows(0), folder / "run", backbone, make_rows(1), **keys)
            done[case] = folder / "run", export(folder / "run", folder / "export"), make_rows(1)
        return done[case]

    return get


def test_a_blend_with_columns_is_exported_whole(trained):
    run_folder, folder, _ = trained("blend")
    original = sloth.load(run_folder)
    exported = sloth.runtime.load(folder)
    assert "trees" in metrics(run_folder)["blend"]["file"]["shares"]
    assert exported.classes() == original.classes()
    assert exported.predict(NEW_TICKETS) == original.predict(NEW_TICKETS)
    for given in (NEW_TICKETS, NEW_TICKETS[0], ["a bare text", "zzkqx vvbnw", "東京"]):
        assert_close(exported.predict_proba(given), original.predict_proba(given))


def test_every_form_of_table_gives_the_same_answers(trained):
    model = sloth.runtime.load(trained("blend")[1])
    frame = pd.DataFrame(NEW_TICKETS[:-1])
    expected = model.predict_proba(NEW_TICKETS[:-1])
    table = pa.Table.from_pandas(frame)
    for given in (frame, table, table.to_batches()[0], frame.to_dict("list"), iter(NEW_TICKETS[:-1])):
        assert_close(model.predict_proba(given), expected)
    assert_close(model.predict_proba(frame.iloc[3]), expected[3:4])
    assert_close(model.predict_proba(frame["body"]), model.predict_proba(list(frame["body"])))
    assert model.predict([]) == model.predict(frame[:0]) == []


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("one text", "list of rows"),
        ([("a", "pair")], "reads body"),
        ([NEW_TICKETS[0], {"body": "a"}], "Row 2.* no subject"),
        ([NEW_TICKETS[0] | {"amount": "many"}], "amount is not a number"),
        ([NEW_TICKETS[0] | {"amount": "11,025"}], "decimal="),
        ({"body": ["a"], "plan": []}, "differ in length"),
    ],
)
def test_rows_that_cannot_be_read_are_refused(trained, given, cause):
    with pytest.raises(SlothError, match=cause):
        sloth.runtime.load(trained("blend")[1]).predict(given)


@pytest.mark.parametrize("name", ["runtime.json", "baselines.safetensors", "weights.safetensors"])
def test_a_damaged_export_is_refused(trained, tmp_path, name):
    folder = shutil.copytree(trained("blend")[1], tmp_path / "copy")
    (folder / name).write_bytes(b"junk")
    with pytest.raises(SlothError, match=f"{name} is missing or damaged"):
        sloth.runtime.load(folder)


def test_int8_needs_only_its_own_smaller_weights_and_ignores_the_batch(trained, tmp_path):
    folder = shutil.copytree(trained("windows")[1], tmp_path / "copy")
    texts = [row["text"] for words in (2, 9, 40) for row in keyword_rows(4, words, seed=2)]
    exact = sloth.runtime.load(folder).predict_proba(texts)
    weights = folder / "weights.safetensors"
    assert (folder / "weights.int8.safetensors").stat().st_size < weights.stat().st_size / 2
    weights.unlink()

    together = sloth.runtime.load(folder, int8=True).predict_proba(texts)
    assert 0 < np.abs(together - exact).max() < 0.02
    model = sloth.runtime.load(folder, int8=True)
    np.testing.assert_allclose([model.predict_proba([text])[0] for text in texts], together, atol=1e-6)


@pytest.mark.parametrize(("case", "part"), [("blend", "trees"), ("windows", "windows")])
def test_no_format_drops_a_part_unasked(trained, tmp_path, case, part):
    run_folder, folder, _ = trained(case)
    assert not list(folder.glob("model*.onnx")) and part in (folder / "README.md").read_text(encoding="utf-8")
    for format in ("transformers", "sentence-transformers"):
        with pytest.raises(SlothError, match=f"{part}.*--encoder-only"):
            export(run_folder, tmp_path / "out", "--format", format)
    assert not any(tmp_path.iterdir())


def test_windows_that_no_row_needs_keep_the_single_graph(trained, tmp_path):
    run_folder, _, _ = trained("windows")
    short_rows = keyword_rows(6, words=3, seed=2)
    pd.DataFrame(short_rows).to_csv(tmp_path / "short.csv", index=False)
    folder = export(run_folder, tmp_path / "out", "--data", tmp_path / "short.csv")

    original = sloth.load(run_folder)
    texts = [row["text"] for row in short_rows]
    assert_close(onnx_graph.Model(str(folder))(texts), original.predict_proba(texts))
    assert "cut a text at 16 tokens" in (folder / "README.md").read_text(encoding="utf-8")
    long_text = [" ".join(texts * 3)]
    assert_close(sloth.runtime.load(folder).predict_proba(long_text), original.predict_proba(long_text))


def test_the_card_of_a_blends_encoder_has_only_its_own_score(trained, tmp_path):
    run_folder, _, _ = trained("blend")
    folder = export(run_folder, tmp_path / "out", "--format", "transformers", "--encoder-only")
    blend = json.loads((run_folder / "model/model.json").read_text(encoding="utf-8"))["blends"]["file"]
    card = (folder / "MODEL_CARD.md").read_text(encoding="utf-8")
    assert blend["export_score"] < blend["score"] - 0.05
    assert f"{blend['export_score']:.3f}" in card and f"{blend['score']:.3f}" not in card
    assert "the encoder alone" in card and "## Data and training" in card


def test_an_encoder_that_the_run_never_scored_alone_is_scored_at_export(trained, tmp_path):
    run_folder, _, dev = trained("windows")
    folder = export(run_folder, tmp_path / "out", "--encoder-only")
    truncating = sloth.load(run_folder, long_texts="cut")
    score = json.loads((folder / "sloth.json").read_text(encoding="utf-8"))["check"]["score"]
    assert score["value"] == pytest.approx(truncating.evaluate(dev)[score["metric"]])
    assert f"{score['value']:.3f}" in (folder / "MODEL_CARD.md").read_text(encoding="utf-8")
    assert (folder / "model.onnx").is_file()
    assert_close(sloth.runtime.load(folder).predict_proba(dev), truncating.predict_proba(dev))


def test_an_export_holds_no_record_of_the_training_rows(trained):
    run_folder, folder, _ = trained("blend")
    hashes = np.load(run_folder / "trained_on.npy")
    content = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert len(hashes) and not any(row_hash.tobytes() in content for row_hash in hashes)
    assert not any(row["body"].encode() in content for row in tickets(200))
    assert str(run_folder.parents[1]).encode() not in content


def test_the_requirements_are_what_the_runtime_imports_as_it_was_checked(trained):
    folder = trained("blend")[1]
    modules = set()
    for file in (folder / "sloth_runtime").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.split(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level == 0:
                modules.add(node.module.split(".")[0])
    distributions = packages_distributions()
    imported = {distributions[module][0].replace("_", "-") for module in modules - sys.stdlib_module_names}

    requirements = (folder / "requirements.txt").read_text(encoding="utf-8").split()
    assert set(requirements) == {f"{name}=={version(name)}" for name in imported}


@pytest.fixture(scope="module")
def empty_environment(trained, tmp_path_factory):
    """A new virtual environment with nothing but an export's requirements."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    requirements = trained("blend")[1] / "requirements.txt"
    run(sys.executable, "-m", "pip", "--python", folder, "install", "--quiet", "-r", requirements)
    return folder


PREDICT = """
import importlib.util, json, sys
import sloth_runtime

assert not any(map(importlib.util.find_spec, ["sloth", "torch", "sklearn", "scipy", "pandas", "onnx"]))
model = sloth_runtime.load(".")
rows = json.load(sys.stdin)
numbers = model.predict_proba(rows).tolist() if model.classes() else None
print(json.dumps([model.predict(rows), numbers]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("case", ["blend", "windows", "pairs", "multilabel", "static"])
def test_an_empty_environment_gives_the_scored_answers(trained, empty_environment, tmp_path, case):
    run_folder, folder, dev = trained(case)
    copy = shutil.copytree(folder, tmp_path / "moved")

    def python(program, **options):
        return run(empty_environment / "bin/python", "-E", "-c", program, cwd=copy, **options).stdout

    predictions, probabilities = json.loads(python(PREDICT, input=json.dumps(dev)))
    scored = {int(row["id"]) - 1: row["prediction"] for row in rows(run_folder / "predictions/file-dev.csv")}
    assert len(scored) == len(dev)
    original = sloth.load(run_folder)
    if case == "pairs":
        assert_close([predictions[index] for index in scored], list(map(float, scored.values())))
        assert np.ptp(predictions) > 1e-3, "a constant would match too easily"
    else:
        assert predictions == original.predict(dev)
        assert_close(probabilities, original.predict_proba(dev))
        assert np.ptp(probabilities, axis=0).max() > 1e-3, "a constant would match too easily"
    if case in ("blend", "windows", "static"):
        accuracy = np.mean([row["label"] == answer for row, answer in zip(dev, predictions, strict=True)])
        assert accuracy == pytest.approx(original.evaluate(dev)["accuracy"])

    for example in re.findall(r"```python\n(.*?)```", (copy / "README.md").read_text("utf-8"), re.DOTALL):
        assert python(example)


@pytest.mark.slow
def test_the_installed_requirements_are_small(empty_environment):
    files = [file for file in empty_environment.glob("lib/**/*") if file.is_file()]
    assert sum(file.stat().st_size for file in files) < 250e6
