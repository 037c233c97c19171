"""What kind of encoder a checkpoint holds, from its config.json."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from sloth.config.settings import describe
from sloth.errors import SlothError
from sloth.files import damage_explained

# These count positions from just after their padding id.
OFFSET_POSITIONS = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text", "ibert"}
OFFSET_POSITIONS |= {"roberta-prelayernorm", "xlm-roberta-xl", "xmod", "luke", "esm"}
SYNONYMS = {"hidden_size": ("dim", "d_model", "emb_dim"), "num_hidden_layers": ("n_layers", "n_layer")}
# They say where a checkpoint came from, describe its head, or could name code to download and run.
NOT_THE_ENCODERS = (
    *("_", "architectures", "id2label", "label2id", "num_labels", "problem_type", "finetuning_"),
    *("sbert_", "sentence_transformers", "transformers_version", "torch_dtype", "dtype"),
    *("attn_implementation", "experts_implementation", "auto_map", "custom_pipelines", "quantization_config"),
)
# Known to be encoders, without asking Transformers, which takes seconds to import.
FAMILIAR = {"bert", "roberta", "xlm-roberta", "camembert", "distilbert", "modernbert"}
FAMILIAR |= {"mpnet", "deberta", "deberta-v2", "electra", "albert", "splinter", "bert-generation", "markuplm"}
STATIC = "static"  # the type of a table that sloth distils. `static:NAME` is that of the checkpoint NAME
FETCH_KERNELS = {"mra", "yoso"}  # from the hub, as they are built
TAKES = "sloth takes BERT-like text encoders, such as RoBERTa, MPNet or ModernBERT."


class Architecture(BaseModel):
    """The keys that every encoder has, and beside them the rest of its config."""

    model_config = ConfigDict(frozen=True, extra="allow")

    model_type: str = "bert"  # the oldest checkpoints name none
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    max_position_embeddings: PositiveInt
    pad_token_id: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_berts_words(cls, config: Any) -> Any:
        if not isinstance(config, dict):
            return config
        found = {name: config[each] for name, others in SYNONYMS.items() for each in others if each in config}
        return found | _the_encoders(config)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)

    @property
    def first_position(self) -> int:
        if self.model_type not in OFFSET_POSITIONS:
            return 0
        return 1 + (1 if self.pad_token_id is None else self.pad_token_id)

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.first_position

    @property
    def has_segments(self) -> bool:
        return self.get("type_vocab_size", 2 if self.model_type == "bert" else 0) > 1


def _the_encoders(config: dict[Any, Any]) -> dict[Any, Any]:
    return {
        key: _the_encoders(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if not str(key).startswith(NOT_THE_ENCODERS)
    }


def check_is_encoder(config: dict[str, Any], name: str) -> None:
    """Before Transformers builds it: other kinds of model import and download what their configs name."""
    if (family := config.get("model_type", "bert")) in FAMILIAR:
        return
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES as ENCODERS

    if family not in CONFIG_MAPPING or family in FETCH_KERNELS:
        raise SlothError(
            f"{name} is a {family} model, which needs code that is not part of Transformers, and sloth runs "
            "no remote code. If a newer Transformers has it, upgrade that."
        )
    if family not in ENCODERS or any(map(config.get, CONFIG_MAPPING[family].sub_configs)):
        raise SlothError(f"{name} is a {family} model, which sloth cannot run. {TAKES}")


def read_json(path: Path, absent: Any = None) -> Any:
    """One of a checkpoint's files. With `absent`, it is optional."""
    if absent is not None and not path.is_file():
        return absent
    with damage_explained(path, cure="Download it again"):
        return json.loads(path.read_bytes())


def read_architecture(folder: Path, name: str | None = None) -> Architecture:
    name = name or str(folder)
    config = read_json(folder / "config.json", absent=[])
    if not isinstance(config, dict):
        raise SlothError(
            f"The backbone {name} has no readable config.json. Give a Hugging Face checkpoint; "
            "to continue from a sloth run, use init_from."
        )
    generates = any(each.endswith(("CausalLM", "LMHeadModel")) for each in config.get("architectures") or [])
    if generates or any(map(config.get, ("is_decoder", "is_encoder_decoder", "is_causal"))):
        raise SlothError(f"{name} is a {config.get('model_type', 'bert')} model that generates text. {TAKES}")
    check_is_encoder(config, name)
    if config.get("quantization_config"):
        raise SlothError(f"{name} is quantised. Give the checkpoint that it was made from.")
    try:
        return Architecture.model_validate(config)
    except ValidationError as error:
        raise SlothError(f"The config.json of {name} is not a text encoder's:\n{describe(error)}") from None
