"""What the families that minBERT runs call their sizes and their weights."""

import re
from typing import Literal, Self

from pydantic import AliasChoices, BaseModel, Field, NonNegativeInt, PositiveInt, ValidationError

from sloth.errors import SlothError
from sloth.nn.architecture import Architecture
from sloth.nn.weights import TheirNames
from sloth.settings import describe

FAMILIES = ("bert", "roberta", "xlm-roberta", "camembert", "distilbert")
EMBEDDINGS = {
    "words": "word_embeddings",
    "segments": "token_type_embeddings",
    "positions": "position_embeddings",
    "norm": "LayerNorm",
}
BERT_LAYER = {
    "qkv": ["attention.self.query", "attention.self.key", "attention.self.value"],
    "attention_out": ["attention.output.dense"],
    "attention_norm": ["attention.output.LayerNorm"],
    "up": ["intermediate.dense"],
    "down": ["output.dense"],
    "norm": ["output.LayerNorm"],
}
DISTILBERT_LAYER = {
    "qkv": ["attention.q_lin", "attention.k_lin", "attention.v_lin"],
    "attention_out": ["attention.out_lin"],
    "attention_norm": ["sa_layer_norm"],
    "up": ["ffn.lin1"],
    "down": ["ffn.lin2"],
    "norm": ["output_layer_norm"],
}


class BertShape(BaseModel):
    """Each under BERT's name or DistilBERT's."""

    heads: PositiveInt = Field(validation_alias=AliasChoices("num_attention_heads", "n_heads"))
    inner_size: PositiveInt = Field(validation_alias=AliasChoices("intermediate_size", "hidden_dim"))
    segments: NonNegativeInt = Field(2, validation_alias="type_vocab_size")
    activation: str = Field("gelu", validation_alias=AliasChoices("hidden_act", "activation"))
    dropout: float = Field(0.1, validation_alias=AliasChoices("hidden_dropout_prob", "dropout"))
    attention_dropout: float = Field(
        0.1, validation_alias=AliasChoices("attention_probs_dropout_prob", "attention_dropout")
    )
    norm_eps: float = Field(1e-12, validation_alias="layer_norm_eps")
    position_embedding_type: Literal["absolute"] = "absolute"  # Transformers 5 runs no other either

    @classmethod
    def of(cls, architecture: Architecture) -> Self:
        lacks = {"type_vocab_size": 0} if architecture.model_type == "distilbert" else {}
        try:
            return cls.model_validate(architecture.model_dump() | lacks)
        except ValidationError as error:
            raise SlothError(
                f"The backbone is not a plain {architecture.model_type}:\n{describe(error)}"
            ) from None


def their_names(architecture: Architecture) -> TheirNames:
    is_distilled = architecture.model_type == "distilbert"
    stack, parts = ("transformer", DISTILBERT_LAYER) if is_distilled else ("encoder", BERT_LAYER)

    def names(module: str) -> list[str]:
        if layer := re.fullmatch(r"layers\.(\d+)\.(\w+)", module):
            return [f"{stack}.layer.{layer[1]}.{part}" for part in parts[layer[2]]]
        return [f"embeddings.{EMBEDDINGS[module.removeprefix('embeddings.')]}"]

    return names
