"""ONNX Runtime and OpenVINO as their guides set them up: fused, or quantised, in length-sorted batches."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer

from sloth.models.store.hub import locate
from sloth.runtime.rows import Texts

os.environ |= {"CI": "true", "NNCF_CI": "1"}  # OpenVINO's switches for sending no telemetry
INPUTS = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
Inputs = dict[str, np.ndarray]


class Whole(torch.nn.Module):
    """A score from the pooler, or the mean of the tokens."""

    def __init__(self, backbone: str, embeds: bool) -> None:
        from transformers import AutoModel

        super().__init__()
        self.bert, self.embeds = AutoModel.from_pretrained(backbone, attn_implementation="eager"), embeds
        self.head = torch.nn.Linear(self.bert.config.hidden_size, 1)

    def forward(self, ids: torch.Tensor, mask: torch.Tensor, segments: torch.Tensor) -> torch.Tensor:
        # The mask in the form that ONNX Runtime's fusion of attention looks for.
        bias = (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        hidden = self.bert.encoder(self.bert.embeddings(ids, token_type_ids=segments), bias)[0]
        if self.embeds:
            return (hidden * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)
        return self.head(self.bert.pooler(hidden))


class Peer:
    """Converted models are kept in `folder`, for the other trials."""

    def __init__(self, backbone: str, embeds: bool, folder: Path, batch_size: int) -> None:
        self.backbone, self.embeds, self.batch_size = backbone, embeds, batch_size
        self.stem = folder / f"{Path(backbone).name}-{embeds}"
        self.tokenizer = Tokenizer.from_file(str(locate(backbone) / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(512)

    def batches(self, rows: Sequence[Texts]) -> list[Inputs]:
        encoded = sorted(
            self.tokenizer.encode_batch_fast([row if len(row) > 1 else row[0] for row in rows]), key=len
        )
        found = []
        for start in range(0, len(encoded), self.batch_size):
            own = encoded[start : start + self.batch_size]
            for each in own:
                each.pad(len(own[-1]))
            found.append(
                {name: np.array([getattr(each, field) for each in own]) for name, field in INPUTS.items()}
            )
        return found

    def _made(self, suffix: str, make: Callable[[str], Any]) -> str:
        if not (path := Path(f"{self.stem}{suffix}")).exists():
            make(str(path))
        return str(path)

    def _export(self, path: str) -> None:
        (example,) = self.batches([("a short text",), ("a text",)])
        axes = {name: {0: "rows", 1: "tokens"} for name in INPUTS}
        model, inputs = (
            Whole(self.backbone, self.embeds).eval(),
            tuple(map(torch.from_numpy, example.values())),
        )
        torch.onnx.export(model, inputs, path, input_names=list(INPUTS), dynamic_axes=axes, dynamo=False)

    def onnxruntime(self, int8: bool) -> Callable[[Inputs], Any]:
        import onnx
        import onnxruntime
        from onnxruntime.quantization import quantize_dynamic
        from onnxruntime.transformers.optimizer import optimize_model

        plain = self._made(".onnx", self._export)
        path = fused = self._made(
            "-fused.onnx", lambda to: optimize_model(plain, "bert", opt_level=0).save_model_to_file(to)
        )
        if int8:
            options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
            path = self._made(
                "-int8.onnx",
                lambda to: quantize_dynamic(
                    fused, to, per_channel=True, reduce_range=True, extra_options=options
                ),
            )
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, settings)
        return lambda inputs: session.run(None, inputs)

    def openvino(self, int8: bool, bf16: bool, rows: Sequence[Texts]) -> Callable[[Inputs], Any]:
        import openvino

        core, path = openvino.Core(), self._made(".onnx", self._export)

        def quantize(to: str) -> None:
            import nncf

            data = nncf.Dataset(self.batches(rows[:: len(rows) // 32][:32]))
            openvino.save_model(
                nncf.quantize(core.read_model(path), data, model_type=nncf.ModelType.TRANSFORMER), to, False
            )

        model = self._made("-int8.xml", quantize) if int8 else path
        precision = {"INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32"}
        return core.compile_model(model, "CPU", precision).create_infer_request().infer
