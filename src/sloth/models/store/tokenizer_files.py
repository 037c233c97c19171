"""Reading the tokenizer of a saved model or of a pre-trained checkpoint."""

import json
from collections.abc import Callable, Hashable
from functools import lru_cache
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers.processors import TemplateProcessing

from sloth.errors import SlothError
from sloth.models.backbones.architecture import read_architecture, read_json
from sloth.runtime.tokenizer import Tokenizer

SPECIAL_TOKEN_COUNT = 5  # what Transformers makes up when it finds no vocabulary


def read_tokenizer(folder: Path, max_length: int) -> Tokenizer:
    """Read a folder's tokenizer quickly, which in the common cases does not import Transformers.

    The result is exact for a saved model. For a checkpoint it is only good enough to count tokens with.

    Args:
        folder: The folder of a saved model or of a checkpoint.
        max_length: The most tokens in one sequence.

    Raises:
        SlothError: If the tokenizer's files are missing or damaged.
    """
    return _read_and_check(lambda: _quick_backend(folder), folder, max_length)


def auto_tokenizer(folder: Path, max_length: int, lowercase: bool = False) -> Tokenizer:
    """Read a checkpoint's tokenizer exactly as Transformers' `AutoTokenizer` does.

    Its tokenizer.json alone may lack added tokens and options.

    Args:
        folder: The checkpoint's folder.
        max_length: The most tokens in one sequence.
        lowercase: Whether to lower-case texts first, as sentence-transformers' `do_lower_case` does.

    Raises:
        SlothError: If the tokenizer's files are missing or damaged, or it is not a fast tokenizer.
    """
    return _read_and_check(lambda: _auto_backend(folder, lowercase), folder, max_length)


def _read_and_check(read: Callable[[], tokenizers.Tokenizer], folder: Path, max_length: int) -> Tokenizer:
    try:
        backend = read()
    except SlothError:
        raise
    except Exception as error:  # the library raises nothing more specific
        raise SlothError(f"The tokenizer in {folder} is missing or damaged ({error}).") from error
    if backend.get_vocab_size() <= SPECIAL_TOKEN_COUNT:
        raise SlothError(f"The tokenizer in {folder} has only special tokens: its vocabulary is missing.")
    return Tokenizer(backend, max_length)


def _quick_backend(folder: Path) -> tokenizers.Tokenizer:
    """Read tokenizer.json or BERT's vocab.txt directly, because importing Transformers takes seconds."""
    if (folder / "tokenizer.json").is_file():
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))

    options = read_json(folder / "tokenizer_config.json", absent={})
    is_bert_tokenizer = options.get("tokenizer_class", "BertTokenizer").startswith("BertTok")
    if not (is_bert_tokenizer and (folder / "vocab.txt").is_file()):
        return _auto_backend(folder, lowercase=False)

    wordpiece = tokenizers.BertWordPieceTokenizer(
        str(folder / "vocab.txt"),
        lowercase=options.get("do_lower_case", True),
        strip_accents=options.get("strip_accents"),
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
    )
    return tokenizers.Tokenizer.from_str(wordpiece.to_str())


def _auto_backend(folder: Path, lowercase: bool) -> tokenizers.Tokenizer:
    statuses = {file.name: file.stat() for file in folder.iterdir() if file.is_file()}
    versions = frozenset((name, status.st_mtime_ns, status.st_size) for name, status in statuses.items())
    return tokenizers.Tokenizer.from_str(_auto_definition(folder.resolve(), lowercase, versions))


@lru_cache(maxsize=1)  # a run loads its checkpoint again for its baselines and for each fold
def _auto_definition(folder: Path, lowercase: bool, file_versions: Hashable) -> str:
    """Return the JSON of `AutoTokenizer`'s tokenizer. `file_versions` tells the cache when a file changes."""
    from transformers import AutoConfig, AutoTokenizer

    _check_is_fast_tokenizer(folder)
    architecture = read_architecture(folder)
    config = AutoConfig.for_model(architecture.model_type)  # the oldest checkpoints do not name their type
    hf_tokenizer = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)

    definition = json.loads(hf_tokenizer.backend_tokenizer.to_str())
    if lowercase:
        normalizers = [{"type": "Lowercase"}]
        if definition["normalizer"]:
            normalizers.append(definition["normalizer"])
        definition["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    if not (architecture.has_segments and "token_type_ids" in hf_tokenizer.model_input_names):
        definition["post_processor"] = _without_segments(definition["post_processor"])
    return json.dumps(definition)


def _check_is_fast_tokenizer(folder: Path) -> None:
    """Raise `SlothError` if a checkpoint names a class that is not one of Transformers' fast tokenizers.

    AutoTokenizer calls whichever class is named, and some offer to run remote code.
    """
    from transformers import PreTrainedTokenizerFast
    from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

    name = read_json(folder / "tokenizer_config.json", absent={}).get("tokenizer_class")
    if not name:
        return
    tokenizer_class = tokenizer_class_from_name(name)
    if not (isinstance(tokenizer_class, type) and issubclass(tokenizer_class, PreTrainedTokenizerFast)):
        raise SlothError(
            f"The tokenizer in {folder} names the class {name}, and sloth runs only the fast tokenizers "
            "of Transformers. Use another checkpoint."
        )


def _without_segments(processor: Any) -> Any:
    """Return a copy of a post-processor's JSON in which every token has the segment id 0."""
    if isinstance(processor, list):
        return [_without_segments(part) for part in processor]
    if not isinstance(processor, dict):
        return processor

    if processor.get("type") == "BertProcessing":  # its segment ids are fixed, so a template replaces it
        cls, cls_id = processor["cls"]
        sep, sep_id = processor["sep"]
        template = TemplateProcessing(
            single=f"{cls} $A {sep}",
            pair=f"{cls} $A {sep} $B:0 {sep}",
            special_tokens=[(cls, cls_id), (sep, sep_id)],
        )
        return json.loads(template.__getstate__())

    copy = {key: _without_segments(value) for key, value in processor.items()}
    if "type_id" in copy:
        copy["type_id"] = 0
    return copy
