"""Tracing a model's torch modules into ONNX graphs. Transformers' padded model stands in for the backbone."""

from typing import Any

import torch
from torch import Tensor, nn

from sloth.inference.export.heads import traceable_predict_proba
from sloth.inference.export.original import Original
from sloth.models.backbones.adapter import transformers_model
from sloth.models.backbones.static import StaticTable
from sloth.models.heads import Head

TOKEN_INPUTS = ["input_ids", "attention_mask", "token_type_ids"]
OPSET = 18
MASKED = -1e9  # finite, so that no runtime meets inf - inf
EXAMPLE_SHAPE = (6, 5)  # the exporter would take a size of 0 or 1, or two equal sizes, for a fixed one

Program = Any  # a torch.onnx.ONNXProgram


class PaddedTable(nn.Module):
    """A static table that is called as Transformers' models are."""

    def __init__(self, words: nn.Embedding) -> None:
        super().__init__()
        self.words = words

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor]:
        """Look up each token's vector. Those of the padding and the two special tokens are zero."""
        positions = attention_mask.cumsum(1)  # counted from 1
        is_word = (positions > 1) & (positions < positions[:, -1:])
        return (self.words(input_ids) * is_word[:, :, None].float(),)


class PaddedEncoder(nn.Module):
    """The backbone, the pooling and the neck: from padded [sequences, length] tokens to pooled vectors."""

    def __init__(self, source: Original) -> None:
        super().__init__()
        self.source = source
        backbone = source.encoder.backbone
        if isinstance(backbone, StaticTable):
            self.backbone: Any = PaddedTable(backbone.words)
        else:
            self.backbone = transformers_model(backbone.architecture, attn_implementation="eager")
            self.backbone.load_state_dict(backbone.export())
        # The encoder's `project` uses the first two. As submodules, their weights become the graph's.
        self.pooler = backbone.pooler
        self.neck = source.encoder.neck
        self.pooling = source.encoder.pooling

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        """Encode each sequence as one vector, [sequences, width]."""
        inputs = {"input_ids": input_ids, "attention_mask": attention_mask}
        if self.source.architecture.has_segments:
            inputs["token_type_ids"] = token_type_ids
        hidden = self.backbone(**inputs)[0]  # [sequences, length, hidden]
        return self.source.encoder.project(self._pool(hidden, attention_mask[:, :, None].float()))

    def _pool(self, hidden: Tensor, is_token: Tensor) -> Tensor:
        match self.source.head.pooling:
            case "mean":
                return (hidden * is_token).sum(1) / is_token.sum(1)
            case "max":
                return (hidden + (1 - is_token) * MASKED).amax(1)
            case "own":
                assert self.pooling is not None
                return self.pooling.own(hidden * is_token, is_token[:, :, 0] > 0)
        return hidden[:, 0]


class PaddedModel(nn.Module):
    """Turns padded tokens into calibrated probabilities or scores, for exporting a single encoder."""

    def __init__(self, source: Original) -> None:
        super().__init__()
        self.source = source
        self.encoder = PaddedEncoder(source)
        self.head = source.head

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor) -> Tensor:
        """Compute [rows, classes] probabilities, or [rows, 1] scores."""
        vectors = self.encoder(input_ids, attention_mask, token_type_ids)
        layout = self.source.layout
        if layout.both_orders and layout.is_siamese:  # a pair's two vectors serve its other order too
            u = vectors[0::2]
            v = vectors[1::2]
            vectors = torch.stack([u, v, v, u], dim=1).flatten(0, 1)
        outputs = layout.mean_over_orders(self.head(vectors))
        return traceable_predict_proba(self.source.task, outputs, self.source.calibration)


class Projection(nn.Module):
    """A head's `project`, as a module's forward pass."""

    def __init__(self, head: Head) -> None:
        super().__init__()
        self.head = head

    def forward(self, vectors: Tensor) -> Tensor:
        """Map pooled vectors into the space in which the head takes cosines."""
        return self.head.project(vectors)


def trace_model(source: Original, output_name: str) -> Program:
    """Trace the graph from tokens to calibrated answers."""
    takes_two_sequences = source.layout_name != "whole"
    return _trace(PaddedModel(source), _example_tokens(), output_name, in_twos=takes_two_sequences)


def trace_encoder(source: Original) -> Program:
    """Trace the graph from tokens to pooled vectors."""
    return _trace(PaddedEncoder(source), _example_tokens(), "vectors")


def trace_head(source: Original) -> Program:
    """Trace the graph from pooled vectors to the task's raw outputs."""
    return _trace(source.head, _example_vectors(source), "outputs", in_twos=source.layout.is_siamese)


def trace_projection(source: Original) -> Program | None:
    """Trace the graph from pooled vectors to sentence vectors, or return None if they are the same."""
    example = _example_vectors(source)
    if source.head.project(example["vectors"]) is example["vectors"]:
        return None
    return _trace(Projection(source.head), example, "projected")


def _example_tokens() -> dict[str, Tensor]:
    tensors = [torch.full(EXAMPLE_SHAPE, value) for value in (0, 1, 0)]
    return dict(zip(TOKEN_INPUTS, tensors, strict=True))


def _example_vectors(source: Original) -> dict[str, Tensor]:
    return {"vectors": torch.ones(EXAMPLE_SHAPE[0], source.encoder.width)}


def _trace(module: nn.Module, example: dict[str, Tensor], output_name: str, in_twos: bool = False) -> Program:
    """Trace a module for any batch size and any length. With `in_twos`, a row is two entries of the batch."""
    rows: Any = torch.export.Dim("rows")
    axes = {0: 2 * rows if in_twos else rows}
    if "input_ids" in example:
        axes[1] = torch.export.Dim("length")
    program = torch.onnx.export(
        module.eval(),
        tuple(example.values()),
        input_names=list(example),
        output_names=[output_name],
        dynamic_shapes=[axes] * len(example),
        opset_version=OPSET,
        verbose=False,
    )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # stack traces, with the paths of this machine
    return program
