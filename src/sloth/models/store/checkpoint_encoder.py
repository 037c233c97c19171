"""From a checkpoint's weights to an encoder, keeping all of them that fit."""

import re
from collections.abc import Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from sloth.errors import SlothError
from sloth.models.backbones.weights import Weights, load_parameters
from sloth.models.encoders import Encoder, build
from sloth.models.heads import CosineHead, DenseHead
from sloth.models.randomness import seeded
from sloth.models.spec import ModelSpec
from sloth.models.store.foreign_heads import adopt_output_layer
from sloth.models.store.hub import weight_files
from sloth.models.store.saved import Precision, SavedModel
from sloth.models.store.spec import PretrainedSpec
from sloth.models.store.static_table import distil
from sloth.models.store.tokenizer_files import auto_tokenizer
from sloth.models.threads import within_quota
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.task_spec import TaskSpec

# Where checkpoints keep a masked-language head's dense layer, its norm, and the bias of its logits.
MLM_HEADS = [
    ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"),
    ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
    ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
    ("predictions.dense", "predictions.LayerNorm", "predictions.bias"),
    ("head.dense", "head.norm", "decoder.bias"),
]


@within_quota()
def open_with_torch(
    spec: PretrainedSpec, tasks: Sequence[TaskSpec], device: str, precision: Precision
) -> SavedModel:
    """Build a checkpoint's encoder, and wrap it as a model that has only the tasks that it answers already.

    Args:
        spec: The checkpoint.
        tasks: The tasks to try its head on. If there are none, it has its own.
        device: Where to run it.
        precision: What to compute in.
    """
    encoder = _untrained(spec.replace(tasks=tasks or spec.tasks))
    encoder.tasks = {name: task for name, task in encoder.tasks.items() if name in encoder.kept}
    if not tasks:
        head = encoder.head(spec.tasks[0].name)
        if isinstance(head, CosineHead):
            head.scale.data.fill_(TOP_SCORE / 2)  # so that the score is the cosine itself
            head.boundary.data.fill_(-1)
    model_spec = encoder.spec.replace(tasks=[task.spec for task in encoder.tasks.values()])
    encoder.eval().to(device)
    return SavedModel.from_encoder(encoder, spec.folder, model_spec, precision, spec.similarity)


@seeded(0)
def _untrained(spec: PretrainedSpec) -> Encoder:
    """The same each time, though the checkpoint lack a pooler, so that an index knows it again."""
    return Pretrained(spec).encoder()


class Pretrained:
    """The weights of a checkpoint. `spec` may have other tasks and another head than its own."""

    def __init__(self, spec: PretrainedSpec) -> None:
        self.spec = spec
        if spec.source:
            self.weights = {"embeddings.weight": distil(_untrained(spec.source))}
        else:
            self.weights = read_checkpoint(spec.folder)
        names = [name for name in (spec.output_name, *spec.neck_names) if name]
        for path in {name.rpartition("/")[0] for name in names} - {""}:
            self.weights |= {
                f"{path}/{name}": each for name, each in read_checkpoint(spec.folder / path).items()
            }
        self.pooler = self._find(spec.pooler_name or "pooler.dense") or self._find("pooler")

    def encoder(self) -> Encoder:
        """Its `kept` names the tasks that the checkpoint answers already."""
        spec = self.spec
        tokenizer = auto_tokenizer(spec.folder, spec.max_length, spec.lowercase)
        if tokenizer.backend.get_vocab_size() > spec.architecture.vocab_size:
            raise SlothError(f"The tokenizer in {spec.folder} has more tokens than its model has embeddings.")
        is_plain = not (spec.head.has_layers or spec.head.prototypes)
        outputs = {task.name: self._output_for(task) for task in spec.tasks if spec.output_name and is_plain}
        tasks = [found[0] if (found := outputs.get(task.name)) else task for task in spec.tasks]
        encoder = build(ModelSpec.model_validate(dict(spec, tasks=tasks)), tokenizer, self.weights)

        if self.pooler and self.pooler["weight"].shape == encoder.backbone.pooler.weight.shape:
            load_parameters(encoder.backbone.pooler, self.pooler, "The checkpoint's pooler")
        elif spec.pooler_name:
            self._require(spec.pooler_name)
        for name, layer in zip(spec.neck_names, encoder.neck, strict=True):
            if hasattr(layer, "weight"):
                load_parameters(layer, self._require(name), f"The checkpoint's {name}")
        for name in encoder.tasks:
            head = encoder.head(name)
            if (found := outputs.get(name)) and isinstance(head, DenseHead):
                output = {"weight": found[1][:, :-1], "bias": found[1][:, -1]}
                load_parameters(head.output, output, "The checkpoint's classifier")
                encoder.kept.append(name)
            elif spec.has_vectors and isinstance(head, CosineHead) and is_plain:
                encoder.kept.append(name)
        return encoder

    def mlm_head(self) -> Weights | None:
        """Under our names, but for the word embeddings that it is tied to."""
        for dense, norm, bias in MLM_HEADS:
            if {f"{dense}.weight", f"{norm}.weight", bias} <= self.weights.keys():
                found = {"bias": self.weights[bias]}
                for ours, theirs in (("transform", dense), ("norm", norm)):
                    found[f"{ours}.weight"] = weight = self.weights[f"{theirs}.weight"]
                    found[f"{ours}.bias"] = self.weights.get(f"{theirs}.bias", torch.zeros(len(weight)))
                return found
        return None

    def _find(self, layer: str) -> Weights:
        names = {kind: f"{layer}.{kind}" for kind in ("weight", "bias")}
        return {kind: self.weights[name] for kind, name in names.items() if name in self.weights}

    def _require(self, layer: str) -> Weights:
        if not (found := self._find(layer)):
            raise SlothError(
                f"The weights in {self.spec.folder} do not fit its config: {layer}.weight is missing."
            )
        return found

    def _output_for(self, task: TaskSpec) -> tuple[TaskSpec, Tensor] | None:
        """The output layer in this task's terms, with its bias as a last column, if it answers this task."""
        spec, output = self.spec, self._require(self.spec.output_name or "")
        weight = output["weight"].float()
        if len(weight) != len(spec.labels):
            raise SlothError(f"{spec.folder} has {len(spec.labels)} labels, and a head for {len(weight)}.")
        layer = torch.column_stack([weight, output.get("bias", torch.zeros(len(weight))).float()])
        return adopt_output_layer(task, layer, spec.labels, spec.is_regression)


def read_checkpoint(folder: Path) -> Weights:
    """A folder's tensors, without the model's prefix and the old names of LayerNorm's parameters."""
    weights: Weights = {}
    for file in (folder / name for name in weight_files(folder)):
        try:
            if file.suffix == ".safetensors":
                weights |= safetensors.torch.load_file(file)
            else:
                weights |= torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # each format has errors of its own
            raise SlothError(
                f"The weights in {folder} are damaged ({error}). Download them again."
            ) from error
    prefix = next((found[1] for name in weights if (found := re.match(r"(\w+\.)embeddings\.", name))), "")
    return {
        name.removeprefix(prefix).replace(".gamma", ".weight").replace(".beta", ".bias"): tensor
        for name, tensor in weights.items()
    }
