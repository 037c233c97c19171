"""ONNX: one graph from tokens to probabilities or scores, in fp32 and in int8."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from sloth.errors import import_extra
from sloth.files import write_text
from sloth.inference.export.heads import traceable_predict_proba
from sloth.inference.export.original import Original, Written
from sloth.inference.export.recipes import onnx_graph
from sloth.models.backbones.adapter import transformers_model
from sloth.models.backbones.static import StaticTable

FP32, INT8 = "model.onnx", "model.int8.onnx"
INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
OPSET = 18
MASKED = -1e9  # finite, so that no runtime meets inf - inf


def write(source: Original, folder: Path) -> Written:
    import_extra("onnxscript", "onnx")
    output = "probabilities" if source.spec.classes else "score"
    _quantize(folder, _export(source, folder / FP32, output))
    write_text(folder / "tokenizer.json", source.padding_tokenizer().to_str())
    return Written(
        onnx_graph,
        requires="onnxruntime tokenizers",
        holds=(
            f"`{FP32}` has the backbone, pooling, head, and calibration or scale. "
            f"`{INT8}` is the same with the backbone's weights in 8 bits."
        ),
        about={"inputs": INPUTS, "output": output},
        int8=INT8,
    )


class PaddedTable(nn.Module):
    """A static backbone, called as Transformers' models are."""

    def __init__(self, words: nn.Embedding) -> None:
        super().__init__()
        self.words = words

    def get_input_embeddings(self) -> nn.Embedding:
        return self.words

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
        places = attention_mask.cumsum(1)
        is_word = (places > 1) & (places < places[:, -1:])
        return (self.words(input_ids) * is_word[:, :, None].float(),)


class PaddedModel(nn.Module):
    """From padded [sequences, length] tokens to sloth's estimates, through Transformers' own model."""

    def __init__(self, source: Original) -> None:
        super().__init__()
        self.source, backbone = source, source.encoder.backbone
        if isinstance(backbone, StaticTable):
            self.model: Any = PaddedTable(backbone.words)
        else:
            self.model = transformers_model(backbone.architecture, attn_implementation="eager")
            self.model.load_state_dict(backbone.export())
        self.pooler, self.neck, self.head = backbone.pooler, source.encoder.neck, source.head
        self.pooling = source.encoder.pooling

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        segments = {"token_type_ids": token_type_ids} if self.source.architecture.has_segments else {}
        x = self.model(input_ids=input_ids, attention_mask=attention_mask, **segments)[0]
        outputs = self._answer(self.source.encoder.project(self._pool(x, attention_mask[:, :, None].float())))
        return traceable_predict_proba(self.source.task, outputs, self.source.calibration)

    def _pool(self, x: Tensor, is_real: Tensor) -> Tensor:
        match self.head.pooling:
            case "mean":
                return (x * is_real).sum(1) / is_real.sum(1)
            case "own":
                return self.pooling.own(x * is_real, is_real[:, :, 0] > 0)  # type: ignore[union-attr]
            case "max":
                return (x + (1 - is_real) * MASKED).amax(1)
        return x[:, 0]

    def _answer(self, vectors: Tensor) -> Tensor:
        layout = self.source.layout
        if layout.both_orders and layout.is_siamese:  # they serve the other order too
            u, v = vectors[0::2], vectors[1::2]
            vectors = torch.stack([u, v, v, u], dim=1).flatten(0, 1)
        return layout.mean_over_orders(self.head(vectors))


def _export(source: Original, path: Path, output: str) -> list[str]:
    """Write the graph, and name the nodes that hold the backbone's large weights."""
    rows = torch.export.Dim("rows")
    axes = {0: rows if source.layout_name == "whole" else 2 * rows, 1: torch.export.Dim("length")}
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
