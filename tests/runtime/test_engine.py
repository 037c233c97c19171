"""The networks without torch, against the torch forward pass, which the parity tests hold to Transformers."""

import pickle
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from families import TEXTS, write_checkpoint
from helpers import run

from sloth.config.settings import HeadSettings
from sloth.errors import SlothError
from sloth.models.backbones.architecture import read_architecture
from sloth.models.backbones.weights import merged_parameters
from sloth.models.encoders import Encoder, make_backbone
from sloth.models.spec import ModelSpec
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.runtime.engine import make_network, quantize_weights, read_weights, supports
from sloth.runtime.engine.bert_config import rename_checkpoint
from sloth.runtime.engine.graph import Graph
from sloth.runtime.spec import NeckLayer, Pipeline
from sloth.runtime.task_spec import TaskSpec

SINGLE = ("text",)
PAIR = ("a", "b")
TASKS = [
    TaskSpec("type", "multiclass", SINGLE, "label", ("a", "b", "c")),  # torch refuses this name for a module
    TaskSpec("spam", "binary", SINGLE, "label", (0, 1)),
    TaskSpec("tags", "multilabel", SINGLE, "label", ("a", "b")),
    TaskSpec("entails", "multiclass", PAIR, "label", ("a", "b", "c")),
    TaskSpec("similarity", "regression", PAIR, "label"),
]
LINEAR_HEAD = {"layers": 0, "width": None, "dropout": 0.1, "layernorm": False, "pair": "auto"}
NECK = [NeckLayer(kind="linear", size=20), NeckLayer(kind="gelu"), NeckLayer(kind="layernorm", bias=False)]
NECK += [NeckLayer(kind=kind) for kind in ("tanh", "sigmoid", "relu", "normalize")]
NECK += [NeckLayer(kind="linear", bias=False)]
ROWS = [(first, second) for first in ["", *TEXTS] for second in ["", *TEXTS]]


def make_encoder(checkpoint, model="cross", architecture=None, tasks=TASKS, neck=(), pooling="mean", **head):
    """Build an encoder in which every weight is random, so that none can be forgotten unnoticed."""
    spec = ModelSpec(
        model=model,
        backbone="tiny",
        architecture=read_architecture(checkpoint).model_copy(update=architecture),
        head=HeadSettings(**LINEAR_HEAD | head, pooling=pooling),
        tasks=tasks,
        max_length=100,
        both_orders=False,
        pipeline=Pipeline(neck=list(neck)),
    )
    torch.manual_seed(0)
    encoder = Encoder(spec, make_backbone(spec.architecture), read_tokenizer(checkpoint, spec.max_length))
    for parameter in encoder.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return encoder.eval().requires_grad_(False)


def stored(encoder):
    weights = {name: weight.numpy() for name, weight in merged_parameters(encoder).items()}
    return encoder.spec.model_dump(mode="json"), weights


def tokenized(encoder, task):
    rows = encoder.tokenize(task.name, [row[: len(task.text_columns)] for row in ROWS])
    sequences = encoder.layouts[task.name].sequences(rows)
    return rows, [encoder.tokenizer.join(sequence) for sequence in sequences]


def assert_same_as_torch(encoder):
    network = make_network(*stored(encoder))
    assert network.width == encoder.width
    for task in encoder.spec.tasks:
        rows, sequences = tokenized(encoder, task)
        expected = encoder.pool(encoder.pack(task.name, rows))
        vectors = network.pool(sequences)
        np.testing.assert_allclose(vectors, expected, atol=3e-5)
        np.testing.assert_allclose(network.pool(sequences[-1:]), expected[-1:], atol=3e-5)

        outputs = network.apply_head(task.name, expected.numpy())
        assert vectors.dtype == outputs.dtype == np.float32
        np.testing.assert_allclose(outputs, encoder.apply_head(task.name, expected), atol=3e-5)
        projected = encoder.head(task.name).project(expected)
        np.testing.assert_allclose(network.project(task.name, expected.numpy()), projected, atol=3e-5)


@pytest.fixture
def two_threads():
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(1)


@pytest.mark.parametrize("pooling", ["mean", "max", "cls", "pooler"])
@pytest.mark.parametrize("backbone", ["tiny_bert", "tiny_roberta"])
def test_each_pooling_matches_torch(backbone, pooling, request, two_threads):
    assert_same_as_torch(make_encoder(request.getfixturevalue(backbone), pooling=pooling, tasks=TASKS[-1:]))


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "sbert"},
        {"model": "sbert", "layers": 2, "width": 12, "layernorm": True},
        {"model": "sbert", "layers": 1, "pair": "concat"},
        {"model": "sbert", "prototypes": True, "neck": NECK},
        {"layers": 1, "architecture": {"hidden_act": "relu"}},
        {"architecture": {"hidden_act": "gelu_new"}},
        {"architecture": {"model_type": "distilbert"}},
        {"model": "sbert", "architecture": {"model_type": "static"}, "neck": [NeckLayer(kind="normalize")]},
        {"model": "sbert", "architecture": {"model_type": "static"}},
    ],
    ids=str,
)
def test_each_head_neck_and_backbone_matches_torch(tiny_bert, settings):
    assert_same_as_torch(make_encoder(tiny_bert, **settings))


def test_heads_match_torch_on_many_rows(tiny_bert):
    encoder = make_encoder(tiny_bert, "sbert", layers=2, width=256, layernorm=True)
    network = make_network(*stored(encoder))
    vectors = torch.randn(2500, encoder.width)  # several batches, with products that go to ONNX Runtime
    for task in encoder.tasks:
        expected = encoder.apply_head(task, vectors)
        np.testing.assert_allclose(network.apply_head(task, vectors.numpy()), expected, atol=3e-5)


@pytest.mark.parametrize("pooling", ["mean", "cls"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_int8_is_close_and_does_not_depend_on_the_batch(tiny_bert, pooling, is_stored, tmp_path, two_threads):
    encoder = make_encoder(tiny_bert, pooling=pooling)
    model, weights = stored(encoder)
    _, sequences = tokenized(encoder, TASKS[-1])
    exact = make_network(model, weights).pool(sequences)
    if is_stored:
        safetensors.numpy.save_file(quantize_weights(model, weights), tmp_path / "int8.safetensors")
        network = make_network(model, read_weights(tmp_path / "int8.safetensors"))
    else:
        network = make_network(model, weights, int8=True)

    together = network.pool(sequences)
    alone = np.concatenate([network.pool([sequence]) for sequence in sequences])
    assert 0 < np.linalg.norm(together - exact) < 0.03 * np.linalg.norm(exact)
    np.testing.assert_allclose(together, alone, atol=1e-5)


@pytest.mark.parametrize("model_type", ["bert", "static"])
def test_the_stored_int8_form_rounds_the_embedding_table_too(tiny_bert, model_type):
    encoder = make_encoder(tiny_bert, "sbert", {"model_type": model_type})
    model, weights = stored(encoder)
    quantized = quantize_weights(model, weights)
    vocabulary_size = encoder.spec.architecture.vocab_size
    (table,) = [array for array in quantized.values() if array.shape == (vocabulary_size, 32)]
    assert table.dtype == np.int8

    _, sequences = tokenized(encoder, TASKS[0])
    exact = make_network(model, weights).pool(sequences)
    rounded = make_network(model, quantized).pool(sequences)
    assert np.linalg.norm(rounded - exact) < 0.03 * np.linalg.norm(exact)


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_transformers_checkpoint_is_renamed_as_torch_loads_it(tiny_bert, family, tmp_path):
    folder = write_checkpoint(tmp_path, tiny_bert, family)
    architecture = read_architecture(folder)
    checkpoint = read_weights(folder / "model.safetensors")
    backbone = make_backbone(architecture)
    backbone.load({name: torch.from_numpy(array) for name, array in checkpoint.items()})

    expected = {name: weight.detach().numpy() for name, weight in backbone.named_parameters("backbone")}
    del expected["backbone.pooler.weight"], expected["backbone.pooler.bias"]
    np.testing.assert_equal(rename_checkpoint(architecture.model_dump(), checkpoint), expected)

    del checkpoint["embeddings.LayerNorm.bias"]
    with pytest.raises(SlothError, match=r"embeddings\.LayerNorm\.bias"):
        rename_checkpoint(architecture.model_dump(), checkpoint)


@pytest.mark.parametrize("name", ["backbone.layers.1.up.bias", "heads.spam.output.weight"])
def test_weights_that_do_not_fit_are_refused(tiny_bert, name):
    model, weights = stored(make_encoder(tiny_bert))
    missing = {key: array for key, array in weights.items() if key != name}
    misshapen = weights | {name: weights[name][..., :-1]}
    left_over = weights | {f"{name}2": weights[name]}
    for damaged in (missing, misshapen, left_over):
        with pytest.raises(SlothError, match=name):
            make_network(model, damaged)


def test_what_needs_torch_is_declined(tiny_bert):
    model, weights = stored(make_encoder(tiny_bert))
    changes = [
        {"architecture": model["architecture"] | {"model_type": "mpnet"}},
        {"architecture": model["architecture"] | {"hidden_act": "silu"}},
        {"head": model["head"] | {"_target_": "mine.Head"}},
        {"pooling": {"_target_": "mine.Pooling"}},
    ]
    assert supports(model)
    assert [make_network(model | change, weights) for change in changes] == [None] * len(changes)


def test_a_network_that_has_answered_can_be_pickled(tiny_bert):
    encoder = make_encoder(tiny_bert, neck=NECK)
    network = make_network(*stored(encoder))
    _, sequences = tokenized(encoder, TASKS[0])
    expected = network.pool(sequences)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(network)).pool(sequences), expected)
    assert network.pool([]).shape == (0, network.width)


def test_a_serialized_graph_is_what_the_onnx_package_reads():
    graph = Graph({"x": np.float32})
    transposed = graph.op("Transpose", "x", perm=[1, 0])
    scaled = graph.op("Gemm", transposed, np.full((2, 300), 3, np.float32), alpha=0.5)
    model = onnx.load_from_string(graph.serialize(graph.op("Softmax", scaled, axis=-1)))

    attributes = [onnx.helper.get_attribute_value(node.attribute[0]) for node in model.graph.node]
    assert attributes == [[1, 0], 0.5, -1]
    assert onnx.numpy_helper.to_array(model.graph.initializer[0]).tolist() == [[3] * 300] * 2


@pytest.mark.slow
def test_a_network_imports_no_large_library(tiny_bert, tmp_path):
    encoder = make_encoder(tiny_bert)
    _, sequences = tokenized(encoder, TASKS[0])
    (tmp_path / "inputs.pickle").write_bytes(pickle.dumps((*stored(encoder), sequences)))
    script = """
import pickle, sys
from sloth.runtime.engine import make_network

model, weights, sequences = pickle.load(open(sys.argv[1], "rb"))
make_network(model, weights, int8=True).pool(sequences)
assert not {"torch", "onnx", "scipy", "sklearn", "pandas"} & sys.modules.keys()
"""
    run(sys.executable, "-c", script, tmp_path / "inputs.pickle")
