"""ONNX: one graph from tokens to probabilities or scores, in fp32 and in int8."""

from pathlib import Path

import torch

from sloth.errors import import_extra
from sloth.export.padded import PaddedModel, padding_tokenizer
from sloth.export.plan import Original, Written
from sloth.files import write_text

FP32, INT8 = "model.onnx", "model.int8.onnx"
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
OPSET = 18


def write(source: Original, folder: Path) -> Written:
    for module in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(module, "onnx")
    from sloth.export.recipes import onnx_graph

    output = "probabilities" if source.spec.classes else "score"
    _quantize(folder, _export(source, folder / FP32, output))
    write_text(folder / "tokenizer.json", padding_tokenizer(source).to_str())
    return Written(
        onnx_graph,
        requires="onnxruntime tokenizers",
        holds=(
            f"The whole model is in `{FP32}`: backbone, pooling, head, and calibration or scale. "
            f"`{INT8}` is the same with the backbone's weights in 8 bits."
        ),
        about={"inputs": INPUTS, "output": output},
        int8=INT8,
    )


def _export(source: Original, path: Path, output: str) -> list[str]:
    """Write the graph, and name the nodes that hold the backbone's large weights."""
    rows = torch.export.Dim("rows")
    axes = {0: rows if source.layout == "whole" else 2 * rows, 1: torch.export.Dim("length")}
    example = tuple(torch.full((6, 5), value) for value in (0, 1, 0))
    model = PaddedModel(source).eval()
    table = next(
        name for name, each in model.named_parameters() if each is model.model.get_input_embeddings().weight
    )
    program = torch.onnx.export(
        model,
        example,
        input_names=INPUTS,
        output_names=[output],
        dynamic_shapes=[axes] * len(INPUTS),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    graph = program.model.graph
    for node in graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    program.save(path)
    # The head's layers read one vector for each sequence, which makes them Gemm nodes. They stay in fp32.
    return [
        str(node.name)
        for node in graph
        if node.op_type == "MatMul" or table in (x and x.name for x in node.inputs)
    ]


def _quantize(folder: Path, nodes: list[str]) -> None:
    from onnxruntime.quantization import quantize_dynamic

    # Without reduce_range, 8-bit products overflow on x86 processors that lack VNNI.
    quantize_dynamic(
        folder / FP32, folder / INT8, per_channel=True, reduce_range=True, nodes_to_quantize=nodes
    )
