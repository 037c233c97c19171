"""Finding a pre-trained checkpoint and telling what it is, without importing torch."""

import json
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ConfigDict, PositiveInt, ValidationError

from sloth.errors import SlothError
from sloth.files import conf_dir
from sloth.settings import describe

FAMILIES = ("bert", "roberta", "xlm-roberta")
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
VOCABULARY_FILES = ("tokenizer.json", "vocab.txt", "vocab.json", "sentencepiece.bpe.model")
TOKENIZER_FILES = (*VOCABULARY_FILES, "merges.txt", "tokenizer_config.json", "special_tokens_map.json")


class Architecture(BaseModel):
    """The shape of a backbone, under the names that its config.json uses."""

    model_config = ConfigDict(frozen=True)

    model_type: Literal["bert", "roberta", "xlm-roberta"] = "bert"  # the oldest checkpoints name none
    vocab_size: PositiveInt
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    intermediate_size: PositiveInt
    max_position_embeddings: PositiveInt
    type_vocab_size: PositiveInt = 2
    hidden_act: Literal["gelu", "gelu_new", "gelu_pytorch_tanh", "relu"] = "gelu"
    hidden_dropout_prob: float = 0.1
    attention_probs_dropout_prob: float = 0.1
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = None
    position_embedding_type: Literal["absolute"] = "absolute"
    is_decoder: Literal[False] = False

    @property
    def first_position(self) -> int:
        """RoBERTa counts positions from just after its padding id."""
        if self.model_type == "bert":
            return 0
        return 1 + (1 if self.pad_token_id is None else self.pad_token_id)

    @property
    def max_length(self) -> int:
        return self.max_position_embeddings - self.first_position


def read_architecture(folder: Path, name: str | None = None) -> Architecture:
    name = name or str(folder)
    try:
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        family = config.get("model_type", "bert")
    except (OSError, ValueError, AttributeError) as error:
        raise SlothError(
            f"The backbone {name} has no readable config.json. Give a Hugging Face checkpoint; "
            "to continue from a sloth run, use init_from."
        ) from error
    if family not in FAMILIES:
        raise SlothError(f"The backbone {name} is a {family} model. sloth loads {', '.join(FAMILIES)}.")
    try:
        return Architecture.model_validate(config)
    except ValidationError as error:
        raise SlothError(f"The backbone {name} is not a plain {family} encoder:\n{describe(error)}") from None


def presets() -> dict[str, str]:
    """The checkpoint of each preset in conf/backbone."""
    files = sorted((conf_dir() / "backbone").glob("*.yaml"))
    return {file.stem: yaml.safe_load(file.read_text(encoding="utf-8"))["name"] for file in files}


def locate(name: str) -> Path:
    """The folder of a checkpoint, given as a folder or as a hub id, which is downloaded on first use."""
    folder = Path(name).expanduser()
    if not folder.is_dir():
        folder = _from_hub(name)
    read_architecture(folder, name)
    if missing := _missing(folder):
        raise SlothError(f"The backbone {name} has no {missing}.")
    return folder


def _missing(folder: Path) -> str | None:
    needs = {"config": ("config.json",), "weights": WEIGHT_FILES, "vocabulary": VOCABULARY_FILES}
    for what, files in needs.items():
        if not any((folder / file).is_file() for file in files):
            return f"{what}: it needs {' or '.join(files)}"
    return None


def _from_hub(name: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, LocalEntryNotFoundError

    def fetch(file: str) -> bool:
        try:
            return bool(hf_hub_download(name, file))
        except LocalEntryNotFoundError as error:
            # Usually the network is missing, but a mirror's bare 404 for a missing file ends here too.
            cause = error.__cause__
            if isinstance(cause, HfHubHTTPError) and cause.response.status_code == HTTPStatus.NOT_FOUND:
                return False
            raise
        except EntryNotFoundError:
            return False

    # A complete copy in the cache is used as it is, so that a run starts at once, and offline.
    with suppress(ValueError):
        cached = try_to_load_from_cache(name, "config.json")
        if isinstance(cached, str) and not _missing(Path(cached).parent):
            return Path(cached).parent
    try:
        folder = Path(hf_hub_download(name, "config.json")).parent
        read_architecture(folder, name)  # refuse before downloading weights
        for file in TOKENIZER_FILES:
            fetch(file)
        any(map(fetch, WEIGHT_FILES))
    except (ValueError, OSError, EntryNotFoundError, HfHubHTTPError) as error:
        raise SlothError(
            f"The backbone {name} is not a folder, and could not be fetched from the Hugging Face hub "
            f"({type(error).__name__}). Check the name and the network, or give a folder as backbone.name."
        ) from error
    return folder
