import json
import re
import shutil
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import command
from search_data import FAQ
from search_data import save as save_table

import sloth
import sloth.runtime
from sloth.config.settings import HeadSettings
from sloth.errors import SlothError
from sloth.inference.export.check_rows import CheckData, find_examples
from sloth.inference.export.original import Original
from sloth.inference.export.tracing import PaddedModel
from sloth.inference.model import loaded_models
from sloth.models.backbones.bert import MinBert
from sloth.models.store.checkpoint_encoder import Pretrained
from sloth.models.store.pretrained import read_pretrained
from sloth.models.store.saved import SavedModel
from sloth.runtime.calibration import Calibration, OutOfDistributionCalibration
from sloth.runtime.task_spec import TaskSpec

SPECS = {
    "topic": TaskSpec("topic", "multiclass", ("text",), "label", ("bug", "bill", "praise")),
    "same": TaskSpec("same", "binary", ("a", "b"), "label", ("no", "yes"), symmetric=True),
    "tags": TaskSpec("tags", "multilabel", ("a", "b"), "label", ("bug", "bill", "praise")),
    "stars": TaskSpec("stars", "regression", ("a", "b"), "label", low=1.0, high=7.0, symmetric=True),
}
TEXTS = ["the cat", "", "where is my order? " * 9, "a tortoise lives long, " * 7, "Ünï 東京", "no"]
PAIRS = list(product(TEXTS, repeat=2))
POOLINGS = ["mean", "cls", "max", "pooler"]
MLP = {"layers": 2, "width": 24, "layernorm": True}


@pytest.fixture
def save(tiny_bert, tiny_roberta, tmp_path):
    """A model with a random head, and a calibration that an export must not forget."""

    def build(model, task, family="bert", both_orders=False, **head):
        checkpoint = tiny_bert if family == "bert" else tiny_roberta
        torch.manual_seed(0)
        plain = {"layers": 0, "width": None, "dropout": 0.1, "layernorm": False, "pair": "auto"}
        settings = HeadSettings(**plain | {"pooling": "mean"} | head)
        keys = {"tasks": [SPECS[task]], "head": settings, "max_length": 32, "both_orders": both_orders}
        encoder = Pretrained(read_pretrained(checkpoint).replace(model=model, **keys)).encoder()
        for parameter in encoder.heads.parameters():
            parameter.data += 0.1 * torch.randn_like(parameter)
        saved = SavedModel.of(encoder, tmp_path / "model", "tiny")
        if SPECS[task].classes:
            saved.spec.calibration[task] = Calibration(
                temperature=1.7,
                threshold=[0.4, 0.5, 0.6] if task == "tags" else 0.4,
                familiarity=OutOfDistributionCalibration(half_at=1, width=2) if settings.prototypes else None,
            )
        saved.write()
        return saved.folder

    return build


def export(model, format, folder, *options):
    return command("export", model, "--format", format, "-o", folder, *options)


def snippet(folder):
    return re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1]


def by_readme(folder, monkeypatch):
    """The `model` that a user has after running the README."""
    monkeypatch.chdir(folder)
    exec(snippet(folder), names := {})
    return names["model"]


def rows_of(task):
    return PAIRS if SPECS[task].is_pair else TEXTS


def predicted(model, task):
    loaded, rows = sloth.load(model), rows_of(task)
    answers = loaded.predict_proba(rows) if SPECS[task].classes else np.array(loaded.predict(rows))[:, None]
    assert np.ptp(answers, axis=0).max() > 1e-3, "a constant would match too easily"
    return answers


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


HEADS = [
    ("cross", "topic", {}),
    ("cross", "same", MLP | {"both_orders": True}),
    ("cross", "stars", {}),
    ("sbert", "topic", MLP),
    ("sbert", "same", {"both_orders": True}),
    ("sbert", "same", {"pair": "cosine"}),
    ("sbert", "stars", MLP),
    ("sbert", "stars", MLP | {"pair": "concat"}),
    ("cross", "tags", {}),
    ("cross", "topic", {"prototypes": True}),
]


@pytest.mark.parametrize(("pooling", "family"), list(zip(POOLINGS, ["bert", "roberta"] * 2, strict=True)))
@pytest.mark.parametrize(("model", "task", "options"), HEADS)
def test_the_padded_model_is_the_packed_one(save, model, task, options, pooling, family):
    folder = save(model, task, family, pooling=pooling, **options)
    source, rows = Original(loaded_models(sloth.load(folder, device="cpu")).ensemble()), rows_of(task)
    if source.layout_name == "each_text":
        rows = [text for pair in rows for text in pair]
    if source.layout_name == "both_orders":
        rows = [order for pair in rows for order in (pair, pair[::-1])]
    encoded = source.padding_tokenizer().encode_batch(rows)
    fields = ("ids", "attention_mask", "type_ids")
    with torch.no_grad():
        found = PaddedModel(source).eval()(
            *(torch.tensor([getattr(e, name) for e in encoded]) for name in fields)
        )
    assert_close(found, predicted(folder, task))


@pytest.mark.parametrize(
    ("model", "task", "options", "pooling", "family"),
    [
        ("cross", "same", {"both_orders": True}, "max", "roberta"),
        *(
            pytest.param(*head, POOLINGS[place % 4], family, marks=pytest.mark.slow)
            for shift, family in enumerate(["bert", "roberta"])
            for place, head in enumerate(HEADS, shift)
        ),
    ],
)
def test_onnx_matches_at_any_batch_and_length(
    save, tmp_path, monkeypatch, model, task, options, pooling, family
):
    folder = save(model, task, family, pooling=pooling, **options)
    export(folder, "onnx", tmp_path / "out")
    run, expected = by_readme(tmp_path / "out", monkeypatch), predicted(folder, task)
    assert_close(run(rows_of(task)), expected)
    assert_close(run(rows_of(task)[:1]), expected[:1])
    assert run(rows_of(task)).max() <= SPECS[task].high
    assert_close(answers_of(sloth.runtime.load(tmp_path / "out"), task), expected)


def answers_of(model, task):
    if SPECS[task].classes:
        return model.predict_proba(rows_of(task))
    return np.array(model.predict(rows_of(task)))[:, None]


@pytest.mark.parametrize(
    ("model", "task", "options"),
    [
        ("sbert", "stars", MLP),
        pytest.param("cross", "same", {"both_orders": True, "pooling": "pooler"}, marks=pytest.mark.slow),
    ],
)
def test_a_network_that_the_runtime_cannot_build_is_traced(save, tmp_path, monkeypatch, model, task, options):
    folder = save(model, task, **options)
    spec = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(spec | {"long_texts": "windows"}))
    monkeypatch.setattr("sloth.inference.export.to_onnx.engine", SimpleNamespace(supports=lambda _: False))
    export(folder, "onnx", tmp_path / "out")
    assert not list((tmp_path / "out").glob("*.safetensors"))

    exported, expected = sloth.runtime.load(tmp_path / "out"), predicted(folder, task)
    assert_close(answers_of(exported, task), expected)
    assert exported.predict([]) == []
    if model == "sbert":
        assert_close(exported.encode(TEXTS, width=8), sloth.load(folder).encode(TEXTS, width=8))

    rounded = sloth.runtime.load(tmp_path / "out", int8=True)
    together = answers_of(rounded, task)
    assert 0 < np.abs(together - expected).max() < 0.1
    rounded.predictor.forget()
    alone = rounded.predict_proba(PAIRS[:1]) if SPECS[task].classes else [rounded.predict(PAIRS[:1])]
    np.testing.assert_allclose(alone, together[:1], atol=1e-5)


@pytest.fixture(scope="module")
def trained(train):
    return train("model=sbert", "head=mlp")


@pytest.fixture(scope="module")
def shipped(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shipped") / "onnx"
    return folder, export(trained, "onnx", folder, "--task", "paraphrase")


def test_onnx_is_checked_on_dev_and_reports_what_int8_costs(trained, shipped):
    folder, printed = shipped
    report = json.loads((folder / "sloth.json").read_text())["check"]
    dev = json.loads((trained / "metrics.json").read_text())["dev"]["paraphrase"]
    assert report["rows"] == dev["rows"] and report["largest_difference"] < 1e-4
    assert report["int8"]["fp32"] == pytest.approx(dev["accuracy"])
    assert 0 < report["int8"]["mean_difference"] < 0.05
    assert f"accuracy is {report['int8']['int8']:.4f}" in printed


@pytest.mark.slow
@pytest.mark.parametrize("has_record", [True, False])
def test_int8_is_never_scored_on_rows_that_the_model_trained_on(train, tmp_path, has_record):
    rows = [(question, question.split()[3]) for question, _ in FAQ]
    old, both = (save_table(tmp_path / f"{n}.csv", ["text", "label"], rows[:n]) for n in (24, 40))
    run = train(
        "dataset=file", f"dataset.train={old}", "few_shot=true", "dataset.limit=null", "dataset.folds=2"
    )
    if not has_record:
        (run / "model" / "lineage.json").unlink()

    def checked(name, *options):
        export(run, "onnx", tmp_path / name, *options)
        report = json.loads((tmp_path / name / "sloth.json").read_text())["check"]
        return report["rows"], report["int8"], (tmp_path / name / "README.md").read_text()

    compared, cost, page = checked("dev")
    assert compared == 24 and not {"changed", "fp32", "int8"} & cost.keys()
    assert "accuracy" not in page and "24 rows that the model trained on" in page
    compared, cost, page = checked("file", "--data", both)
    assert (compared, cost["rows"]) == (40, 16) and "of 16 predictions" in page
    assert cost["fp32"] == pytest.approx(sloth.load(run).evaluate(rows[24:])["accuracy"])


def test_int8_rounds_the_backbone_and_not_the_head(shipped):
    import onnx

    kinds = [node.op_type for node in onnx.load(shipped[0] / "model.int8.onnx").graph.node]
    assert kinds.count("MatMulInteger") == 2 * 6  # two layers, of six matrices
    assert (shipped[0] / "model.int8.onnx").stat().st_size < (shipped[0] / "model.onnx").stat().st_size / 2


def test_the_int8_graph_gives_a_row_one_answer_in_any_batch(shipped, monkeypatch):
    model = type(by_readme(shipped[0], monkeypatch))(".", "model.int8.onnx")
    assert_close(np.concatenate([model([pair]) for pair in PAIRS]), model(PAIRS))


def test_the_runtime_has_the_exported_task_of_several(trained, shipped):
    original, exported = sloth.load(trained), sloth.runtime.load(shipped[0])
    assert exported.predict(PAIRS) == original.predict(PAIRS, "paraphrase")
    assert_close(exported.encode(TEXTS), original.encode(TEXTS, "paraphrase"))
    with pytest.raises(SlothError, match="only the task paraphrase"):
        exported.predict(TEXTS, "sentiment")


def test_onnx_runs_without_torch_or_sloth(shipped):
    forbid = "import sys; sys.modules.update(torch=None, sloth=None, transformers=None, onnx=None)\n"
    program = [sys.executable, "-c", forbid + snippet(shipped[0])]
    assert subprocess.check_output(program, cwd=shipped[0], text=True).strip() in ("[0]", "[1]")


def test_an_export_holds_no_path_of_this_machine(shipped, tmp_path_factory):
    files = filter(Path.is_file, shipped[0].rglob("*"))
    for file, path in product(files, [tmp_path_factory.getbasetemp(), *sloth.__path__]):
        assert str(path).encode() not in file.read_bytes(), file.name


@pytest.mark.parametrize(
    ("model", "task", "family", "both_orders"),
    [
        ("cross", "same", "bert", True),
        ("cross", "stars", "roberta", False),
        ("sbert", "topic", "roberta", False),
        ("cross", "tags", "bert", False),
    ],
)
def test_a_pooler_head_is_a_sequence_classifier(
    save, tmp_path, monkeypatch, model, task, family, both_orders
):
    folder = save(model, task, family, both_orders, pooling="pooler")
    printed = export(folder, "transformers", tmp_path / "out")
    run = by_readme(tmp_path / "out", monkeypatch)
    assert_close(run(rows_of(task)), predicted(folder, task))
    assert list(run.model.config.id2label.values()) == list(SPECS[task].classes or ["label"])
    assert ("both orders" in printed) == both_orders


@pytest.mark.parametrize(("pooling", "family"), list(zip(POOLINGS, ["bert", "roberta"] * 2, strict=True)))
def test_a_siamese_model_gives_transformers_its_backbone(save, tmp_path, monkeypatch, pooling, family):
    folder = save("sbert", "stars", family, pooling=pooling)
    assert "The head is not in this export" in export(folder, "transformers", tmp_path / "out")
    assert_close(by_readme(tmp_path / "out", monkeypatch)(TEXTS), sloth.load(folder).encode(TEXTS))


@pytest.mark.parametrize(
    ("options", "reason"), [({}, "has mean pooling"), (MLP | {"pooling": "pooler"}, "has hidden layers")]
)
def test_transformers_says_why_a_head_is_left_out(save, tmp_path, options, reason):
    printed = export(save("cross", "same", **options), "transformers", tmp_path / "out")
    assert reason in printed and "--format onnx" in printed
    assert reason in (tmp_path / "out" / "README.md").read_text()
    assert json.loads((tmp_path / "out" / "config.json").read_text())["architectures"] == ["BertModel"]


@pytest.mark.parametrize(
    ("model", "task", "options"),
    [
        ("cross", "stars", {}),
        ("cross", "same", MLP | {"pooling": "pooler", "both_orders": True, "family": "roberta"}),
        ("cross", "same", {"layers": 1, "pooling": "cls"}),
        ("cross", "tags", {}),
        ("sbert", "stars", MLP | {"pooling": "max"}),
        ("sbert", "same", {"pair": "cosine", "family": "roberta"}),
    ],
)
def test_sentence_transformers_predicts_the_same(save, tmp_path, monkeypatch, model, task, options):
    folder = save(model, task, **options)
    export(folder, "sentence-transformers", tmp_path / "out")
    run = by_readme(tmp_path / "out", monkeypatch)
    assert_close(run(PAIRS), predicted(folder, task))
    if model == "sbert":
        assert_close(run.model.encode(TEXTS), sloth.load(folder).encode(TEXTS))
    assert len({file.stat().st_mode for file in (tmp_path / "out").rglob("*.*")}) == 1


def test_sentence_transformers_gives_vectors_where_the_head_is_no_cosine(save, tmp_path, monkeypatch):
    folder = save("sbert", "same", **MLP)
    assert "The head is not in this export" in export(folder, "sentence-transformers", tmp_path / "out")
    assert_close(by_readme(tmp_path / "out", monkeypatch)(TEXTS), sloth.load(folder).encode(TEXTS))


@pytest.mark.parametrize(
    ("options", "obstacle"),
    [({"pooling": "pooler"}, None), (MLP, "LayerNorm"), ({"layers": 2}, "ReLU"), ({"pooling": "max"}, "max")],
)
def test_an_export_says_if_text_embeddings_inference_would_misread_it(save, tmp_path, options, obstacle):
    printed = export(save("sbert", "stars", **options), "sentence-transformers", tmp_path / "out")
    for text in (printed, (tmp_path / "out" / "README.md").read_text()):
        warning = re.search("Text Embeddings Inference cannot be used.*", text)
        assert warning is None if obstacle is None else obstacle in warning[0]


def test_a_cross_encoder_of_single_texts_is_refused(save, tmp_path):
    with pytest.raises(SlothError, match="Use --format onnx"):
        export(save("cross", "topic"), "sentence-transformers", tmp_path / "out")
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


@pytest.mark.parametrize("error", [0.01, float("nan")])
def test_an_export_that_differs_is_not_kept(save, tmp_path, monkeypatch, error):
    folder, exact = save("cross", "same"), MinBert.export

    def damaged(backbone):
        return {name: tensor + error for name, tensor in exact(backbone).items()}

    monkeypatch.setattr(MinBert, "export", damaged)
    with pytest.raises(SlothError, match="differs from the original"):
        export(folder, "transformers", tmp_path / "out")
    assert [entry.name for entry in tmp_path.iterdir()] == ["model"]


def test_an_empty_folder_is_filled_and_a_full_one_left_alone(save, tmp_path):
    folder, out = save("cross", "same"), tmp_path / "out"
    (folder / "README.md").write_text("the card")
    out.mkdir()
    export(folder, "transformers", out)
    before = {file.name: file.read_bytes() for file in out.iterdir()}
    assert before["MODEL_CARD.md"] == b"the card"
    with pytest.raises(SlothError, match="not an empty folder"):
        export(folder, "onnx", out)
    assert {file.name: file.read_bytes() for file in out.iterdir()} == before


def test_a_missing_extra_is_named(save, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    with pytest.raises(SlothError, match="'onnx' extra"):
        export(save("cross", "same"), "onnx", tmp_path / "out")


def test_rows_come_from_the_users_file_then_from_dev(trained, tmp_path):
    def rows(model, **data):
        return find_examples(
            Original(loaded_models(sloth.load(model)).ensemble("paraphrase")), CheckData(**data)
        )

    (tmp_path / "labelled.csv").write_text("text1,text2,label\nmy cat,my dog,1\nyes,no,0\n")
    (tmp_path / "bare.csv").write_text("text1,text2\nmy cat,my dog\n")
    assert rows(trained, file=str(tmp_path / "labelled.csv")).labels == [1, 0]
    assert rows(trained, file=str(tmp_path / "bare.csv")).labels is None
    assert len(rows(trained / "model", max_rows=5).labels) == 5
    assert rows(shutil.copytree(trained / "model", tmp_path / "moved")) is None
