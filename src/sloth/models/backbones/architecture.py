"""Reading a checkpoint's config.json, and refusing models that are not text encoders."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError, model_validator

from sloth.config.settings import describe
from sloth.errors import SlothError
from sloth.files import damage_explained

STATIC = "static"  # the model type of a table that sloth distils. `static:NAME` is the table of NAME

# These families count positions from just after their padding id.
OFFSET_POSITION_TYPES = {"roberta", "xlm-roberta", "camembert", "mpnet", "longformer", "data2vec-text"}
OFFSET_POSITION_TYPES |= {"ibert", "roberta-prelayernorm", "xlm-roberta-xl", "xmod", "luke", "esm"}

# These are known to be encoders without asking Transformers, which takes seconds to import.
KNOWN_ENCODER_TYPES = {"bert", "roberta", "xlm-roberta", "camembert", "distilbert", "modernbert", "mpnet"}
KNOWN_ENCODER_TYPES |= {
    "deberta",
    "deberta-v2",
    "electra",
    "albert",
    "splinter",
    "bert-generation",
    "markuplm",
}

REMOTE_KERNEL_TYPES = {"mra", "yoso"}  # these download code from the hub while they are built

# BERT's keys, and what other families call them.
KEY_SYNONYMS = {"hidden_size": ("dim", "d_model", "emb_dim"), "num_hidden_layers": ("n_layers", "n_layer")}

# Keys that say where a checkpoint came from, describe its head, or could name code to download and run.
DROPPED_KEY_PREFIXES = (
    *("_", "architectures", "id2label", "label2id", "num_labels", "problem_type", "finetuning_"),
    *("sbert_", "sentence_transformers", "transformers_version", "torch_dtype", "dtype"),
    *("attn_implementation", "experts_implementation", "auto_map", "custom_pipelines", "quantization_config"),
)

SUPPORTED_MODELS_HINT = "sloth takes BERT-like text encoders, such as RoBERTa, MPNet or ModernBERT."


class Architecture(BaseModel):
    """A text encoder's config. The keys that all families share are fields, and the rest are kept too."""

    model_config = ConfigDict(frozen=True, extra="allow")

    model_type: str = "bert"  # the oldest checkpoints name none
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    max_position_embeddings: PositiveInt
    pad_token_id: int | None = None

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, config: Any) -> Any:
        if not isinstance(config, dict):
            return config
        renamed = {}
        for key, synonyms in KEY_SYNONYMS.items():
            for synonym in synonyms:
                if synonym in config:
                    renamed[key] = config[synonym]
        return renamed | _keep_encoder_keys(config)

    def get(self, key: str, default: Any = None) -> Any:
        """Return the value of any key of the config, or `default` if it has no such key."""
        return getattr(self, key, default)

    @property
    def first_position(self) -> int:
        """The row of the position embeddings that a sequence's first token uses."""
        if self.model_type not in OFFSET_POSITION_TYPES:
            return 0
        padding_id = 1 if self.pad_token_id is None else self.pad_token_id
        return padding_id + 1

    @property
    def max_length(self) -> int:
        """The most tokens that one sequence can have."""
        return self.max_position_embeddings - self.first_position

    @property
    def has_segments(self) -> bool:
        """Whether the model has segment embeddings, which tell the two texts of a pair apart."""
        default_count = 2 if self.model_type == "bert" else 0
        return self.get("type_vocab_size", default_count) > 1


def _keep_encoder_keys(config: dict[Any, Any]) -> dict[Any, Any]:
    kept = {}
    for key, value in config.items():
        if str(key).startswith(DROPPED_KEY_PREFIXES):
            continue
        if isinstance(value, dict):
            value = _keep_encoder_keys(value)
        kept[key] = value
    return kept


def check_is_encoder(config: dict[str, Any], name: str) -> None:
    """Raise SlothError unless the config is of a text encoder that is built into Transformers.

    Call it before Transformers builds the model: other kinds import and download what their configs name.
    """
    model_type = config.get("model_type", "bert")
    if model_type in KNOWN_ENCODER_TYPES:
        return
    from transformers import CONFIG_MAPPING
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    if model_type not in CONFIG_MAPPING or model_type in REMOTE_KERNEL_TYPES:
        raise SlothError(
            f"{name} is a {model_type} model, which needs code that is not part of Transformers, and sloth "
            "runs no remote code. If a newer Transformers has it, upgrade that."
        )
    is_composite = any(config.get(key) for key in CONFIG_MAPPING[model_type].sub_configs)
    if is_composite or model_type not in MODEL_FOR_MASKED_LM_MAPPING_NAMES:
        raise SlothError(f"{name} is a {model_type} model, which sloth cannot run. {SUPPORTED_MODELS_HINT}")


def read_json(path: Path, absent: Any = None) -> Any:
    """Read one of a checkpoint's JSON files. If `absent` is given, it is returned for a missing file."""
    if absent is not None and not path.is_file():
        return absent
    with damage_explained(path, cure="Download it again"):
        return json.loads(path.read_bytes())


def read_architecture(folder: Path, name: str | None = None) -> Architecture:
    """Read and check the config.json of a Hugging Face checkpoint.

    Args:
        folder: The checkpoint's folder.
        name: What messages call the checkpoint. The default is the folder's path.

    Raises:
        SlothError: If there is no config, or the model is not a text encoder that sloth can run.
    """
    name = name or str(folder)
    config = read_json(folder / "config.json", absent=[])
    if not isinstance(config, dict):
        raise SlothError(
            f"The backbone {name} has no readable config.json. Give a Hugging Face checkpoint; "
            "to continue from a sloth run, use init_from."
        )
    if _generates_text(config):
        model_type = config.get("model_type", "bert")
        raise SlothError(f"{name} is a {model_type} model that generates text. {SUPPORTED_MODELS_HINT}")
    check_is_encoder(config, name)
    if config.get("quantization_config"):
        raise SlothError(f"{name} is quantised. Give the checkpoint that it was made from.")
    try:
        return Architecture.model_validate(config)
    except ValidationError as error:
        raise SlothError(f"The config.json of {name} is not a text encoder's:\n{describe(error)}") from None


def _generates_text(config: dict[str, Any]) -> bool:
    class_names = config.get("architectures") or []
    if any(class_name.endswith(("CausalLM", "LMHeadModel")) for class_name in class_names):
        return True
    return any(config.get(key) for key in ("is_decoder", "is_encoder_decoder", "is_causal"))
