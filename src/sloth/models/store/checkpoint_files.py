"""The files of a Hugging Face checkpoint, and checks that a folder has those that are needed."""

from pathlib import Path, PurePosixPath

from sloth.errors import SlothError
from sloth.models.backbones.architecture import read_json

# In order of preference. An index lists the shards of a large checkpoint.
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
VOCABULARY_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "sentencepiece.bpe.model",
    "spiece.model",
    "spm.model",
)
EXTRA_TOKENIZER_FILES = ("merges.txt", "special_tokens_map.json", "added_tokens.json")
# A checkpoint loads without these, but may then give other results.
OPTION_FILES = ("tokenizer_config.json", "modules.json")
SENTENCE_TRANSFORMERS_FILES = ("sentence_bert_config.json", "config_sentence_transformers.json")
# Parts that other libraries add to a checkpoint, and the files that reveal them. None is ever opened.
ADD_ONS = {
    "its SetFit head": ("config_setfit.json", "model_head.pkl"),
    "its PEFT adapter": ("adapter_config.json",),
}


def weight_files(folder: Path) -> list[str]:
    """List the files that hold a checkpoint's weights: one file, the shards of an index, or none."""
    for name in WEIGHT_FILES:
        if not (folder / name).is_file():
            continue
        if not name.endswith(".json"):
            return [name]
        shards = set(read_json(folder / name).get("weight_map", {}).values())
        return sorted(checked_relative_path(shard) for shard in shards)
    return []


def checked_relative_path(path: str) -> str:
    """Return a path that one of a checkpoint's files names, after checking that it stays in the folder.

    Raises:
        SlothError: If the path is absolute, or goes through `..`.
    """
    parsed = PurePosixPath(path)
    if parsed.is_absolute() or ".." in parsed.parts:
        raise SlothError(f"The checkpoint names {path}, which is outside its folder.")
    return path


def missing_part(folder: Path) -> str | None:
    """Describe the first essential part that a checkpoint lacks, or return None if it can be loaded."""
    weights = weight_files(folder)
    if not weights:
        return "weights: it needs model.safetensors or pytorch_model.bin, whole or in shards"
    if not any((folder / file).is_file() for file in VOCABULARY_FILES):
        return f"vocabulary: it needs {' or '.join(VOCABULARY_FILES)}"
    for file in weights:
        if not (folder / file).is_file():
            return file
    return None
