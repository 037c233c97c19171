"""From a Transformers or sentence-transformers checkpoint to an encoder, keeping all of it that fits."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from sloth.data.examples import TaskSpec
from sloth.data.tokenizer import Tokenizer
from sloth.errors import SlothError
from sloth.nn.architecture import Architecture, read_architecture
from sloth.nn.backbones import make_backbone
from sloth.nn.encoders import Encoder
from sloth.nn.heads import CosineHead, DenseHead
from sloth.nn.pipeline import NeckLayer, Pipeline
from sloth.nn.weights import Weights, load_parameters, read_checkpoint, weights_of
from sloth.settings import HeadSettings
from sloth.store.hf_config import Whole
from sloth.tasks import TOP_SCORE


class Checkpoint:
    """`whole` says which of its parts are wanted, beside the encoder."""

    def __init__(self, folder: Path, whole: Whole) -> None:
        self.folder, self.whole = folder, whole
        self.architecture = read_architecture(folder)
        self.weights = read_checkpoint(folder)
        parts = (whole.output or "", *(layer.name for layer in whole.neck if layer.kind != "normalize"))
        for path in {name.rpartition("/")[0] for name in parts} - {""}:
            self.weights |= {f"{path}/{name}": each for name, each in read_checkpoint(folder / path).items()}
        self.pooler = weights_of(self.weights, whole.pooler or "pooler.dense") or weights_of(
            self.weights, "pooler"
        )

    def encoder(
        self,
        encoder_class: type[Encoder],
        specs: Sequence[TaskSpec],
        head: HeadSettings,
        max_length: int,
        architecture: Architecture | None = None,
    ) -> Encoder:
        """Its `kept` names the tasks that the checkpoint answers already."""
        whole, backbone = self.whole, make_backbone(architecture or self.architecture)
        backbone.load(self.folder, self.weights)
        if self.pooler and self.pooler["weight"].shape == backbone.pooler.weight.shape:
            load_parameters(backbone.pooler, self.pooler, "The checkpoint's pooler")
        elif whole.pooler:
            self._part(whole.pooler)
        tokenizer = Tokenizer.of_checkpoint(
            self.folder, max_length, self.architecture.has_segments, whole.lowercase
        )
        if tokenizer.backend.get_vocab_size() > self.architecture.vocab_size:
            raise SlothError(f"The tokenizer in {self.folder} has more tokens than its model has embeddings.")

        is_plain = not (head.has_layers or head.prototypes)
        outputs = {spec.name: self._output_for(spec) for spec in specs if whole.output and is_plain}
        fitted = [found[0] if (found := outputs.get(spec.name)) else spec for spec in specs]
        encoder = encoder_class(backbone, tokenizer, fitted, head, self._pipeline() if whole.model else None)
        for layer, module in zip(whole.neck, encoder.neck, strict=True):
            if layer.kind in ("linear", "layernorm"):
                load_parameters(module, self._part(layer.name), f"The checkpoint's {layer.name}")
        for spec in specs:
            own = encoder.head(spec.name)
            if (found := outputs.get(spec.name)) and isinstance(own, DenseHead):
                load_parameters(own.output, found[1], "The checkpoint's classifier")
                encoder.kept.append(spec.name)
            elif whole.model == "sbert" and isinstance(own, CosineHead) and is_plain:
                encoder.kept.append(spec.name)
        return encoder

    def _part(self, name: str) -> Weights:
        if not (found := weights_of(self.weights, name)):
            raise SlothError(f"The weights in {self.folder} do not fit its config: {name}.weight is missing.")
        return found

    def _pipeline(self) -> Pipeline:
        whole, neck = self.whole, []
        for layer in whole.neck:
            weights = self._part(layer.name) if layer.kind in ("linear", "layernorm") else {}
            size = len(weights["weight"]) if layer.kind == "linear" else None
            eps = 1e-5 if "/" in layer.name else self.architecture.get("norm_eps", 1e-5)
            neck.append(
                NeckLayer.model_validate(
                    {"kind": layer.kind, "size": size, "bias": "bias" in weights, "eps": eps}
                )
            )
        return Pipeline(
            neck=neck,
            normalize=whole.normalize,
            prompts=whole.prompts,
            default_prompt=whole.default_prompt,
            falls_back=not any(whole.prompts.values()),  # without prompts, both ways are the same
        )

    def _output_for(self, spec: TaskSpec) -> tuple[TaskSpec, Weights] | None:
        """The output layer in this task's terms, if it answers this task."""
        whole, output = self.whole, self._part(self.whole.output or "")
        weight = output["weight"].float()
        rows: Tensor = torch.cat(
            [weight, output.get("bias", torch.zeros(len(weight))).float()[:, None]], dim=1
        )
        if len(rows) != len(whole.labels):
            raise SlothError(f"{self.folder} has {len(whole.labels)} labels, and a head for {len(rows)}.")
        if len(rows) > 1:
            if spec.kind == "multilabel" or (order := _order_of(spec, whole.labels)) is None:
                return None
            rows = rows[order[1:]] - rows[order[0]] if spec.kind == "binary" else rows[order]
        elif spec.kind == "regression" and spec.activation is None:
            if whole.is_regression:  # from the scale of the labels to ours
                rows[:, -1] -= spec.low
                rows *= TOP_SCORE / (spec.high - spec.low)
            else:
                spec = replace(spec, activation="sigmoid")
        elif spec.activation is None and (spec.kind != "binary" or whole.is_regression):
            return None
        return spec, {"weight": rows[:, :-1], "bias": rows[:, -1]}


def _order_of(spec: TaskSpec, labels: list[str]) -> list[int] | None:
    """The checkpoint's place of each class: by name in any case, or by number."""
    if len(spec.classes) != len(labels):
        return None
    for spell in (str, lambda label: str(label).casefold()):
        names = [spell(label) for label in labels]
        if sorted(names) == sorted(map(spell, spec.classes)):
            return [names.index(spell(label)) for label in spec.classes]
    numbers = [str(int(label) if isinstance(label, bool) else label) for label in spec.classes]
    return list(map(int, numbers)) if sorted(numbers) == sorted(map(str, range(len(labels)))) else None
