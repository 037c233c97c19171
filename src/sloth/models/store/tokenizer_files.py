"""Reading a folder's tokenizer."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tokenizers
from tokenizers.processors import TemplateProcessing

from sloth.errors import SlothError
from sloth.models.backbones.architecture import read_architecture, read_json
from sloth.runtime.tokenizer import Tokenizer


def read_tokenizer(folder: Path, max_length: int) -> Tokenizer:
    """A saved model's. Of a checkpoint it is quick, and near enough to count tokens with."""
    return _checked(lambda: _quick_backend(folder), folder, max_length)


def auto_tokenizer(folder: Path, max_length: int, lowercase: bool = False) -> Tokenizer:
    """A checkpoint's, as `AutoTokenizer` has it: tokenizer.json alone may lack added tokens and options."""
    return _checked(lambda: _auto_backend(folder, lowercase), folder, max_length)


def _checked(read: Callable[[], tokenizers.Tokenizer], folder: Path, max_length: int) -> Tokenizer:
    try:
        backend = read()
    except SlothError:
        raise
    except Exception as error:  # the library raises nothing more specific
        raise SlothError(f"The tokenizer in {folder} is missing or damaged ({error}).") from error
    if backend.get_vocab_size() <= 5:
        raise SlothError(f"The tokenizer in {folder} has only special tokens: its vocabulary is missing.")
    return Tokenizer(backend, max_length)


def _quick_backend(folder: Path) -> tokenizers.Tokenizer:
    """The common cases, built directly: importing transformers takes seconds."""
    if (folder / "tokenizer.json").is_file():
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    options = read_json(folder / "tokenizer_config.json", absent={})
    is_berts = options.get("tokenizer_class", "BertTokenizer").startswith("BertTok")
    if not (is_berts and (folder / "vocab.txt").is_file()):
        return _auto_backend(folder, lowercase=False)
    wordpiece = tokenizers.BertWordPieceTokenizer(
        str(folder / "vocab.txt"),
        lowercase=options.get("do_lower_case", True),
        strip_accents=options.get("strip_accents"),
        handle_chinese_chars=options.get("tokenize_chinese_chars", True),
    )
    return tokenizers.Tokenizer.from_str(wordpiece.to_str())


def _auto_backend(folder: Path, lowercase: bool) -> tokenizers.Tokenizer:
    from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast
    from transformers.models.auto.tokenization_auto import tokenizer_class_from_name

    # AutoTokenizer calls any class of Transformers by this name, and some of those offer to run remote code.
    if named := read_json(folder / "tokenizer_config.json", absent={}).get("tokenizer_class"):
        found = tokenizer_class_from_name(named)
        if not (isinstance(found, type) and issubclass(found, PreTrainedTokenizerFast)):
            raise SlothError(
                f"The tokenizer in {folder} names the class {named}, and sloth runs only the fast tokenizers "
                "of Transformers. Use another checkpoint."
            )
    architecture = read_architecture(folder)
    config = AutoConfig.for_model(architecture.model_type)  # which the oldest checkpoints do not name
    theirs = AutoTokenizer.from_pretrained(folder, config=config, trust_remote_code=False)
    content = json.loads(theirs.backend_tokenizer.to_str())
    if lowercase:
        content["normalizer"] = {
            "type": "Sequence",
            "normalizers": [{"type": "Lowercase"}, *filter(None, [content["normalizer"]])],
        }
    if not (architecture.has_segments and "token_type_ids" in theirs.model_input_names):
        content["post_processor"] = _in_one_segment(content["post_processor"])
    return tokenizers.Tokenizer.from_str(json.dumps(content))


def _in_one_segment(processor: Any) -> Any:
    if isinstance(processor, list):
        return list(map(_in_one_segment, processor))
    if not isinstance(processor, dict):
        return processor
    if processor.get("type") == "BertProcessing":  # whose segments are fixed
        (cls, cls_id), (sep, sep_id) = processor["cls"], processor["sep"]
        template = TemplateProcessing(
            f"{cls} $A {sep}", f"{cls} $A {sep} $B:0 {sep}", [(cls, cls_id), (sep, sep_id)]
        )
        return json.loads(template.__getstate__())
    return {key: 0 if key == "type_id" else _in_one_segment(value) for key, value in processor.items()}
