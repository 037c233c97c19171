"""Reading a checkpoint's tokenizer without Transformers, which takes seconds to import and imports torch.

`AutoTokenizer` combines tokenizer.json with the options and tokens in several other files. Where those files
only repeat what tokenizer.json says, reading it directly gives the same ids.
"""

from pathlib import Path
from typing import Any

import tokenizers
from tokenizers.models import WordPiece
from tokenizers.normalizers import BertNormalizer
from tokenizers.pre_tokenizers import BertPreTokenizer

from sloth.models.backbones.architecture import Architecture, read_json
from sloth.models.store.tokenizer_files import read_tokenizer
from sloth.runtime.tokenizer import Tokenizer

BERT_CLASSES = ("BertTokenizer", "BertTokenizerFast")
GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # which take tokenizer.json as it is
BERT_SPECIAL_TOKENS = {
    "unk_token": "[UNK]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "cls_token": "[CLS]",
    "mask_token": "[MASK]",
}
TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized")

# The options that have no bearing on the ids, or that this module checks.
KNOWN_OPTIONS = {
    *("tokenizer_class", "backend", "name_or_path", "special_tokens_map_file", "tokenizer_file", "is_local"),
    *("local_files_only", "clean_up_tokenization_spaces", "do_basic_tokenize", "model_input_names"),
    *("model_max_length", "max_len", "max_length", "stride", "truncation_side", "truncation_strategy"),
    *("padding_side", "pad_to_multiple_of", "pad_token_type_id"),
    *("do_lower_case", "strip_accents", "tokenize_chinese_chars"),
    *("added_tokens_decoder", "bos_token", "eos_token", *BERT_SPECIAL_TOKENS),
}


def plain_tokenizer(folder: Path, architecture: Architecture, max_length: int) -> Tokenizer | None:
    """Read a checkpoint's tokenizer directly, if that is sure to give the ids of `AutoTokenizer`.

    Args:
        folder: The checkpoint's folder.
        architecture: Its config.
        max_length: The most tokens in a sequence.

    Returns:
        The tokenizer, or None if only Transformers can tell how it is meant to work.

    Raises:
        SlothError: If one of its files is damaged.
    """
    options = read_json(folder / "tokenizer_config.json", absent={})
    special_tokens = read_json(folder / "special_tokens_map.json", absent={})
    is_set = {key for key, value in (options | special_tokens).items() if value not in (None, [], {})}
    if not is_set <= KNOWN_OPTIONS or read_json(folder / "added_tokens.json", absent={}):
        return None

    default_class = BERT_CLASSES[0] if architecture.model_type == "bert" else None
    class_name = options.get("tokenizer_class") or architecture.get("tokenizer_class") or default_class
    is_berts = class_name in BERT_CLASSES
    has_json = (folder / "tokenizer.json").is_file()
    if not (is_berts or class_name in GENERIC_CLASSES):
        return None
    if not (has_json or (is_berts and (folder / "vocab.txt").is_file())):
        return None

    tokenizer = read_tokenizer(folder, max_length)
    backend = tokenizer.backend
    options |= special_tokens
    if is_berts:
        options = BERT_SPECIAL_TOKENS | {"model_input_names": ["token_type_ids"]} | options
        if not _is_berts_pipeline(backend, options):
            return None
    uses_segments = architecture.has_segments and "token_type_ids" in options.get("model_input_names", [])
    if any(backend.encode("a", "b").type_ids) and not uses_segments:
        return None
    if not _has_the_named_tokens(backend, options, may_have_more=not is_berts):
        return None
    return tokenizer


def _is_berts_pipeline(backend: tokenizers.Tokenizer, options: dict[str, Any]) -> bool:
    """Tell whether a tokenizer is what `BertTokenizer` would build from its vocabulary and options."""
    normalizer = backend.normalizer
    model = backend.model
    probe = backend.encode("", "")
    return (
        isinstance(model, WordPiece)
        and (model.unk_token, model.continuing_subword_prefix) == (options["unk_token"], "##")
        and model.max_input_chars_per_word == 100
        and isinstance(backend.pre_tokenizer, BertPreTokenizer)
        and isinstance(normalizer, BertNormalizer)
        and normalizer.clean_text
        and normalizer.lowercase == options.get("do_lower_case", True)
        and normalizer.strip_accents == options.get("strip_accents")
        and normalizer.handle_chinese_chars == options.get("tokenize_chinese_chars", True)
        and probe.tokens == [options["cls_token"], options["sep_token"], options["sep_token"]]
        and probe.type_ids == [0, 0, 1]
    )


def _has_the_named_tokens(
    backend: tokenizers.Tokenizer, options: dict[str, Any], may_have_more: bool
) -> bool:
    """Tell whether every token that the options name is an added token, and is matched as they say."""
    added = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    named = [value for key, value in options.items() if key.endswith("_token") and value]
    named += (options.get("added_tokens_decoder") or {}).values()
    descriptions = [token if isinstance(token, dict) else {"content": token} for token in named]
    contents = {description.get("content") for description in descriptions}
    if contents - added.keys() or (added.keys() - contents and not may_have_more):
        return False
    return all(
        getattr(added[description["content"]], flag) == description[flag]
        for description in descriptions
        for flag in TOKEN_FLAGS
        if flag in description
    )
