"""Running a BERT-family checkpoint without torch, by giving its arrays the names of a sloth model's."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError

from sloth.errors import SlothError
from sloth.models.spec import ModelSpec
from sloth.models.store.hub import weight_files
from sloth.models.store.plain_tokenizer import plain_tokenizer
from sloth.models.store.pretrained_spec import PretrainedSpec
from sloth.models.store.saved import Arrays, Precision, SavedModel
from sloth.models.store.weight_names import with_plain_names
from sloth.runtime.decoding import TOP_SCORE
from sloth.runtime.engine import read_weights, supports
from sloth.runtime.engine.bert_config import rename_checkpoint

if TYPE_CHECKING:
    from sloth.models.encoders import Encoder


class CheckpointModel(SavedModel):
    """A checkpoint that runs without torch.

    Attributes:
        checkpoint: Where its folder has each part.
    """

    checkpoint: PretrainedSpec

    @property
    def encoder(self) -> "Encoder":
        """The network as torch modules, built as for training so that a stored index recognises it."""
        if self._encoder is None and self.checkpoint.folder.is_dir():  # a pickled copy may have no folder
            from sloth.models.store.checkpoint_encoder import open_with_torch

            self._encoder = open_with_torch(self.checkpoint, (), "cpu", "fp32").encoder
        return super().encoder


def open_without_torch(checkpoint: PretrainedSpec, precision: Precision) -> SavedModel | None:
    """Open a pre-trained checkpoint for prediction on a CPU, or return None if it needs torch.

    Args:
        checkpoint: A sentence encoder, a classifier or a reranker.
        precision: fp32 or int8.

    Returns:
        The model, or None if it needs torch or Transformers. That includes a damaged checkpoint, for which
        `open_with_torch` gives the error.
    """
    is_usual = checkpoint.similarity == "cosine" and not (checkpoint.source or checkpoint.lowercase)
    spec = ModelSpec.model_validate(dict(checkpoint))
    if not (is_usual and supports(spec.network_settings())):
        return None
    try:
        tokenizer = plain_tokenizer(checkpoint.folder, spec.architecture, spec.max_length)
        if tokenizer is None or tokenizer.backend.get_vocab_size() > spec.architecture.vocab_size:
            return None
        weights = _renamed_weights(checkpoint)
        model = CheckpointModel.from_weights(weights, checkpoint.folder, spec, tokenizer, "cpu", precision)
    except (SlothError, SafetensorError, OSError, LookupError, TypeError, ValueError):
        return None  # such as weights in a pickle, or in bfloat16, which NumPy lacks
    model.checkpoint = checkpoint
    return model


def _renamed_weights(checkpoint: PretrainedSpec) -> Arrays:
    """Read a checkpoint's backbone, pooler, neck and head under their state-dict names in an `Encoder`."""
    arrays = _read_arrays(checkpoint.folder)
    layer_names = [name for name in (checkpoint.output_name, *checkpoint.neck_names) if name]
    for subfolder in {name.rpartition("/")[0] for name in layer_names} - {""}:
        if weight_files(checkpoint.folder / subfolder):  # a Normalize module has none
            module_arrays = _read_arrays(checkpoint.folder / subfolder)
            arrays |= {f"{subfolder}/{name}": array for name, array in module_arrays.items()}

    def layer(name: str, new_name: str) -> Arrays:
        kinds = [kind for kind in ("weight", "bias") if f"{name}.{kind}" in arrays]
        return {f"{new_name}.{kind}": arrays[f"{name}.{kind}"] for kind in kinds}

    weights = rename_checkpoint(checkpoint.architecture.model_dump(), arrays)
    weights |= layer(checkpoint.pooler_name or "pooler.dense", "backbone.pooler")
    if checkpoint.head.pooling != "pooler":  # then it is never read, but an `Encoder` has one
        width = checkpoint.architecture.hidden_size
        weights.setdefault("backbone.pooler.weight", np.zeros((width, width), np.float32))
        weights.setdefault("backbone.pooler.bias", np.zeros(width, np.float32))
    for index, name in enumerate(checkpoint.neck_names):
        weights |= layer(name, f"neck.{index}")

    head = _cosine_head() if checkpoint.has_vectors else _output_layer(checkpoint, arrays)
    for task in checkpoint.tasks:
        weights |= {f"heads.{task.name}.{name}": array for name, array in head.items()}
    return weights


def _cosine_head() -> Arrays:
    """Return the weights of a cosine head whose predicted score, from -1 to 1, is the cosine itself."""
    return {"scale": np.array(TOP_SCORE / 2, np.float32), "boundary": np.array(-1, np.float32)}


def _output_layer(checkpoint: PretrainedSpec, arrays: Arrays) -> Arrays:
    weight = arrays[f"{checkpoint.output_name}.weight"].astype(np.float32)
    bias = arrays.get(f"{checkpoint.output_name}.bias", np.zeros(len(weight))).astype(np.float32)
    if len(weight) != len(checkpoint.labels):
        raise ValueError("The head does not fit the labels.")
    if len(weight) == 2:  # two classes share one logit, which is the difference of theirs
        weight = np.diff(weight, axis=0)
        bias = np.diff(bias)
    return {"output.weight": weight, "output.bias": bias}


def _read_arrays(folder: Path) -> Arrays:
    arrays: Arrays = {}
    for name in weight_files(folder):
        arrays |= read_weights(folder / name)
    return with_plain_names(arrays)
