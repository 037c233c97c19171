"""The hyperparameters and the weight names of the BERT family, which torch's and the runtime's BERT share."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from ..errors import SlothError

ROBERTA_TYPES = ("roberta", "xlm-roberta", "camembert")
MODEL_TYPES = ("bert", "distilbert", *ROBERTA_TYPES)
ACTIVATIONS = ("gelu", "gelu_new", "gelu_pytorch_tanh", "relu")

# Transformers' names for our modules. Its three projections of a layer are stacked into our `qkv`.
HF_EMBEDDING_NAMES = {
    "words": "word_embeddings",
    "segments": "token_type_embeddings",
    "positions": "position_embeddings",
    "norm": "LayerNorm",
}
HF_BERT_LAYER_NAMES = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "norm": ["output.LayerNorm"],
}
HF_DISTILBERT_LAYER_NAMES = {
    "qkv": ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    "attention_out": ["attention.out_lin"],
    "attention_norm": ["sa_layer_norm"],
    "up": ["ffn.lin1"],
    "down": ["ffn.lin2"],
    "norm": ["output_layer_norm"],
}
HF_ENCODER_PREFIXES = ("embeddings.", "encoder.", "transformer.")
HF_BUFFERS = {"embeddings.position_ids", "embeddings.token_type_ids"}  # which some checkpoints store


class BertConfig(BaseModel):
    """The hyperparameters of BERT's layers, read from a BERT or a DistilBERT config.json."""

    heads: PositiveInt = Field(validation_alias=AliasChoices("num_attention_heads", "n_heads"))
    intermediate_size: PositiveInt = Field(validation_alias=AliasChoices("intermediate_size", "hidden_dim"))
    segments: NonNegativeInt = Field(2, validation_alias="type_vocab_size")
    activation: str = Field("gelu", validation_alias=AliasChoices("hidden_act", "activation"))
    dropout: float = Field(0.1, validation_alias=AliasChoices("hidden_dropout_prob", "dropout"))
    attention_dropout: float = Field(
        0.1, validation_alias=AliasChoices("attention_probs_dropout_prob", "attention_dropout")
    )
    norm_eps: float = Field(1e-12, validation_alias="layer_norm_eps")
    position_embedding_type: Literal["absolute"] = "absolute"  # Transformers 5 supports no other either

    @classmethod
    def from_architecture(cls, architecture: Mapping[str, Any]) -> Self:
        """Read the hyperparameters from a checkpoint's config, or raise pydantic's ValidationError."""
        config = dict(architecture)
        if config.get("model_type") == "distilbert":
            config["type_vocab_size"] = 0  # DistilBERT has no segment embeddings
        return cls.model_validate(config)


def read_bert_config(architecture: Mapping[str, Any]) -> BertConfig | None:
    """Read a checkpoint's config, or return None unless it describes a plain member of the BERT family."""
    if architecture.get("model_type", "bert") not in MODEL_TYPES:
        return None
    try:
        config = BertConfig.from_architecture(architecture)
    except ValidationError:
        return None
    if config.activation not in ACTIVATIONS:
        return None
    return config


def first_position(architecture: Mapping[str, Any]) -> int:
    """Return the row of the position embeddings that a sequence's first token uses."""
    if architecture.get("model_type") not in ROBERTA_TYPES:
        return 0
    padding_id: int | None = architecture.get("pad_token_id")
    if padding_id is None:
        padding_id = 1
    return padding_id + 1


def hf_module_names(model_type: str, module: str) -> list[str]:
    """Name the Transformers modules whose weights are stacked to make one of ours.

    Args:
        model_type: One of `MODEL_TYPES`.
        module: Our name for it within the backbone, such as `embeddings.words` or `layers.0.qkv`.

    Returns:
        One name, or three for `qkv`.
    """
    if module.startswith("embeddings."):
        return [f"embeddings.{HF_EMBEDDING_NAMES[module.removeprefix('embeddings.')]}"]
    _, depth, name = module.split(".")
    if model_type == "distilbert":
        return [f"transformer.layer.{depth}.{part}" for part in HF_DISTILBERT_LAYER_NAMES[name]]
    return [f"encoder.layer.{depth}.{part}" for part in HF_BERT_LAYER_NAMES[name]]


def rename_checkpoint(
    architecture: Mapping[str, Any], checkpoint: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Give the encoder's weights in a Transformers checkpoint the names that they have in a sloth model.

    Args:
        architecture: The checkpoint's config, as model.json has it.
        checkpoint: Its arrays, without a prefix such as `bert.`. The pooler and any head are ignored.

    Returns:
        The `backbone.*` arrays. Only the stacked attention projections are copies.

    Raises:
        SlothError: If one of the encoder's weights is missing or left over.
    """
    parameters = ["embeddings.words.weight", "embeddings.positions.weight"]
    if BertConfig.from_architecture(architecture).segments:
        parameters.append("embeddings.segments.weight")
    modules = ["embeddings.norm"]
    for depth in range(architecture["num_hidden_layers"]):
        modules += [f"layers.{depth}.{name}" for name in HF_BERT_LAYER_NAMES]
    parameters += [f"{module}.{suffix}" for module in modules for suffix in ("weight", "bias")]

    model_type = architecture.get("model_type", "bert")
    unused = {name for name in checkpoint if name.startswith(HF_ENCODER_PREFIXES)} - HF_BUFFERS
    renamed = {}
    for parameter in parameters:
        module, suffix = parameter.rsplit(".", 1)
        hf_names = [f"{hf_module}.{suffix}" for hf_module in hf_module_names(model_type, module)]
        missing = [hf_name for hf_name in hf_names if hf_name not in checkpoint]
        if missing:
            raise checkpoint_mismatch(missing[0], "is missing")
        if len(hf_names) == 1:
            renamed[f"backbone.{parameter}"] = checkpoint[hf_names[0]]
        else:
            renamed[f"backbone.{parameter}"] = np.concatenate([checkpoint[hf_name] for hf_name in hf_names])
        unused -= set(hf_names)
    if unused:
        raise checkpoint_mismatch(min(unused), "is left over")
    return renamed


def checkpoint_mismatch(weight: str, problem: str) -> SlothError:
    """Build the error for a checkpoint weight that does not agree with the checkpoint's config."""
    return SlothError(f"The backbone's weights do not fit its config.json: {weight} {problem}.")
