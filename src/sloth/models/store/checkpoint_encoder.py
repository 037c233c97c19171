"""Loading a pre-trained checkpoint's weights into an encoder, for prediction or to start a run from."""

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
from sloth.models.store.checkpoint_files import weight_files
from sloth.models.store.foreign_heads import adopt_output_layer
from sloth.models.store.pretrained_spec import PretrainedSpec
from sloth.models.store.saved import Precision, SavedModel
from sloth.models.store.static_table import distil
from sloth.models.store.tokenizer_files import auto_tokenizer
from sloth.models.store.weight_names import with_plain_names
from sloth.models.threads import within_quota
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.task_spec import TaskSpec

# Each family's names for a masked-language head's dense layer, its norm, and the bias of its logits.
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
    """Load a checkpoint into torch, as a model with only those tasks that it answers without training.

    Args:
        spec: The checkpoint.
        tasks: The tasks to try its head on. If there are none, the checkpoint's own are used.
        device: Where to run it.
        precision: What to compute in.
    """
    encoder = _reproducible_encoder(spec.replace(tasks=tasks or spec.tasks))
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
def _reproducible_encoder(spec: PretrainedSpec) -> Encoder:
    """Load a checkpoint with seeded weights for the layers that it lacks, so that its checksum is stable."""
    return Pretrained(spec).encoder()


class Pretrained:
    """The weights of a pre-trained checkpoint, from which an encoder can be built.

    Args:
        spec: The checkpoint's description. Its tasks and its head may be a run's, and not the checkpoint's.

    Attributes:
        weights: The tensors by name. Those of a sentence-transformers module have its folder in front.
        pooler: The weight and bias of the checkpoint's pooler. It is empty if there is none.

    Raises:
        SlothError: If the weights are damaged.
    """

    def __init__(self, spec: PretrainedSpec) -> None:
        self.spec = spec
        if spec.source:
            self.weights = {"embeddings.weight": distil(_reproducible_encoder(spec.source))}
        else:
            self.weights = read_checkpoint(spec.folder)

        layer_names = [name for name in (spec.output_name, *spec.neck_names) if name]
        module_folders = {name.rpartition("/")[0] for name in layer_names} - {""}
        for module_folder in module_folders:
            for name, tensor in read_checkpoint(spec.folder / module_folder).items():
                self.weights[f"{module_folder}/{name}"] = tensor
        self.pooler = self._find_layer(spec.pooler_name or "pooler.dense") or self._find_layer("pooler")

    def encoder(self) -> Encoder:
        """Build the encoder that the spec describes, with all of the checkpoint's weights that fit it.

        Returns:
            The encoder. Its `kept` lists the tasks that the checkpoint already answers.

        Raises:
            SlothError: If the weights or the tokenizer do not fit the checkpoint's config.
        """
        spec = self.spec
        tokenizer = auto_tokenizer(spec.folder, spec.max_length, spec.lowercase)
        if tokenizer.backend.get_vocab_size() > spec.architecture.vocab_size:
            raise SlothError(f"The tokenizer in {spec.folder} has more tokens than its model has embeddings.")

        has_linear_heads = not spec.head.has_layers and not spec.head.prototypes
        tasks = list(spec.tasks)
        output_layers = {}
        if spec.output_name and has_linear_heads:
            for index, task in enumerate(spec.tasks):
                adopted = self._output_layer_for(task)
                if adopted:
                    tasks[index], output_layers[task.name] = adopted

        encoder = build(ModelSpec.model_validate(dict(spec, tasks=tasks)), tokenizer, self.weights)
        self._load_pooler_and_neck(encoder)
        for name in encoder.tasks:
            head = encoder.head(name)
            if name in output_layers and isinstance(head, DenseHead):
                layer = output_layers[name]
                weights = {"weight": layer[:, :-1], "bias": layer[:, -1]}
                load_parameters(head.output, weights, "The checkpoint's classifier")
                encoder.kept.append(name)
            elif spec.has_vectors and has_linear_heads and isinstance(head, CosineHead):
                encoder.kept.append(name)
        return encoder

    def mlm_head(self) -> Weights | None:
        """Return the checkpoint's masked-language head under sloth's names, or None if it has none.

        The word embeddings, to which the head's output layer is tied, are not included.
        """
        for dense, norm, bias in MLM_HEADS:
            if not {f"{dense}.weight", f"{norm}.weight", bias} <= self.weights.keys():
                continue
            head = {"bias": self.weights[bias]}
            for name, hf_name in (("transform", dense), ("norm", norm)):
                weight = self.weights[f"{hf_name}.weight"]
                head[f"{name}.weight"] = weight
                head[f"{name}.bias"] = self.weights.get(f"{hf_name}.bias", torch.zeros(len(weight)))
            return head
        return None

    def _load_pooler_and_neck(self, encoder: Encoder) -> None:
        if self.pooler and self.pooler["weight"].shape == encoder.backbone.pooler.weight.shape:
            load_parameters(encoder.backbone.pooler, self.pooler, "The checkpoint's pooler")
        elif self.spec.pooler_name:
            self._require_layer(self.spec.pooler_name)
        for name, layer in zip(self.spec.neck_names, encoder.neck, strict=True):
            if hasattr(layer, "weight"):
                load_parameters(layer, self._require_layer(name), f"The checkpoint's {name}")

    def _find_layer(self, layer: str) -> Weights:
        """Return a layer's "weight" and "bias", or as many of the two as the checkpoint has."""
        names = {"weight": f"{layer}.weight", "bias": f"{layer}.bias"}
        return {kind: self.weights[name] for kind, name in names.items() if name in self.weights}

    def _require_layer(self, layer: str) -> Weights:
        weights = self._find_layer(layer)
        if not weights:
            raise SlothError(
                f"The weights in {self.spec.folder} do not fit its config: {layer}.weight is missing."
            )
        return weights

    def _output_layer_for(self, task: TaskSpec) -> tuple[TaskSpec, Tensor] | None:
        """Convert the checkpoint's last linear layer into the output layer of a task's head."""
        spec = self.spec
        output = self._require_layer(spec.output_name or "")
        weight = output["weight"].float()  # [labels, inputs]
        if len(weight) != len(spec.labels):
            raise SlothError(f"{spec.folder} has {len(spec.labels)} labels, and a head for {len(weight)}.")
        bias = output.get("bias", torch.zeros(len(weight))).float()
        return adopt_output_layer(task, torch.column_stack([weight, bias]), spec.labels, spec.is_regression)


def read_checkpoint(folder: Path) -> Weights:
    """Read all the tensors of a Hugging Face checkpoint.

    Args:
        folder: The folder of the checkpoint, or of one of its modules.

    Returns:
        The tensors by name, without a model prefix such as `bert.`. LayerNorm's old `gamma` and `beta`
        become `weight` and `bias`.

    Raises:
        SlothError: If a file is damaged.
    """
    weights: Weights = {}
    for name in weight_files(folder):
        try:
            if name.endswith(".safetensors"):
                weights |= safetensors.torch.load_file(folder / name)
            else:
                weights |= torch.load(folder / name, map_location="cpu", weights_only=True)
        except Exception as error:  # each format has errors of its own
            raise SlothError(
                f"The weights in {folder} are damaged ({error}). Download them again."
            ) from error
    return with_plain_names(weights)
