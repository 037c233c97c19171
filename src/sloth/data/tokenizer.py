"""Texts to token ids. Each text is tokenised once, alone, so pairs can be rejoined in any order."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import tokenizers
from tokenizers.processors import TemplateProcessing

from sloth.data.examples import Texts
from sloth.errors import SlothError
from sloth.nn.architecture import read_architecture, read_json

TokenRow = tuple[np.ndarray, ...]  # the ids of each text of a row, without special tokens
CHUNK = 4096  # texts tokenised at a time; the library's encodings are far larger than their ids
FEW_CHARACTERS = 1000  # take less time to tokenise than the library's threads take to wake


class Joined(NamedTuple):
    """One sequence as the backbone reads it."""

    ids: np.ndarray
    second_segment: int  # where it starts; the length if there is none


class Tokenizer:
    def __init__(self, backend: tokenizers.Tokenizer, max_length: int) -> None:
        backend.no_padding()
        backend.no_truncation()
        self.backend = backend
        self.max_length = max_length
        self.prompt = ""  # put before each text

        # Learn the checkpoint's own layout, [CLS] a [SEP] b [SEP] or <s> a </s></s> b </s>, from a probe.
        probe = backend.encode("a", "b")
        first, second = ([at for at, side in enumerate(probe.sequence_ids) if side == s] for s in (0, 1))
        ids = np.array(probe.ids, dtype=np.int32)
        self._start, self._middle, self._end = (
            ids[: first[0]],
            ids[first[-1] + 1 : second[0]],
            ids[second[-1] + 1 :],
        )
        self._has_segments = any(probe.type_ids)
        if not len(self._start):
            raise SlothError("This tokenizer puts no [CLS] or <s> before a text, so it is not a BERT's.")

    @classmethod
    def load(cls, folder: Path, max_length: int) -> Self:
        """A saved model's. Of a checkpoint it is quick, and near enough to count tokens with."""
        return cls._checked(_read_backend, folder, max_length)

    @classmethod
    def of_checkpoint(
        cls, folder: Path, max_length: int, has_segments: bool, lowercase: bool = False
    ) -> Self:
        """As `AutoTokenizer` has it: tokenizer.json alone may lack added tokens and options."""
        return cls._checked(
            partial(_auto_backend, has_segments=has_segments, lowercase=lowercase), folder, max_length
        )

    @classmethod
    def _checked(cls, read: Callable[[Path], tokenizers.Tokenizer], folder: Path, max_length: int) -> Self:
        try:
            backend = read(folder)
        except SlothError:
            raise
        except Exception as error:  # the library raises nothing more specific
            raise SlothError(f"The tokenizer in {folder} is missing or damaged ({error}).") from error
        if backend.get_vocab_size() <= 5:
            raise SlothError(f"The tokenizer in {folder} has only special tokens: its vocabulary is missing.")
        return cls(backend, max_length)

    def tokenize(self, rows: Sequence[Texts], prompt: str | None = None) -> list[TokenRow]:
        prompt = self.prompt if prompt is None else prompt
        texts = list(dict.fromkeys(text for row in rows for text in row))
        ids: dict[str, np.ndarray] = {}
        for start in range(0, len(texts), CHUNK):
            chunk = texts[start : start + CHUNK]
            encodings = self._encode([prompt + text for text in chunk])
            ids.update(zip(chunk, (np.array(each.ids, dtype=np.int32) for each in encodings), strict=True))
        return [tuple(ids[text] for text in row) for row in rows]

    def _encode(self, texts: list[str]) -> list[tokenizers.Encoding]:
        is_short = sum(map(len, texts)) < FEW_CHARACTERS
        batches = [[text] for text in texts] if is_short else [texts]
        return [
            each
            for batch in batches
            for each in self.backend.encode_batch_fast(batch, add_special_tokens=False)
        ]

    def length(self, row: TokenRow) -> int:
        """Of the joined row, before truncation."""
        return sum(map(len, row)) + self._special_count(row)

    def kept(self, row: TokenRow) -> list[int]:
        """How many tokens of each text fit in `max_length`. The longer is cut first."""
        room = self.max_length - self._special_count(row)
        if len(row) == 1:
            return [room]
        a, b = map(len, row)
        keep_shorter = min(a, b, room // 2)
        keep_a = keep_shorter if a <= b else room - keep_shorter
        return [keep_a, room - keep_a]

    def join(self, row: TokenRow) -> Joined:
        """Add the special tokens, and cut to `max_length`."""
        a, *second = (text[:count] for text, count in zip(row, self.kept(row), strict=True))
        if not second:
            ids = np.concatenate([self._start, a, self._end])
            return Joined(ids, len(ids))
        ids = np.concatenate([self._start, a, self._middle, *second, self._end])
        return Joined(ids, len(ids) - len(second[0]) - len(self._end) if self._has_segments else len(ids))

    @property
    def mask_id(self) -> int:
        for token in ("[MASK]", "<mask>"):
            if (found := self.backend.token_to_id(token)) is not None:
                return found
        raise SlothError("objective=mlm needs a mask token, and this backbone's tokenizer has none.")

    def _special_count(self, row: TokenRow) -> int:
        return len(self._start) + len(self._middle) * (len(row) - 1) + len(self._end)


def _read_backend(folder: Path) -> tokenizers.Tokenizer:
    if (folder / "tokenizer.json").is_file():
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    options_file = folder / "tokenizer_config.json"
    options = json.loads(options_file.read_text(encoding="utf-8")) if options_file.is_file() else {}
    if (folder / "vocab.txt").is_file() and options.get("tokenizer_class", "BertTokenizer").startswith(
        "BertTok"
    ):
        # The common case, built directly: importing transformers takes seconds.
        wordpiece = tokenizers.BertWordPieceTokenizer(
            str(folder / "vocab.txt"),
            lowercase=options.get("do_lower_case", True),
            strip_accents=options.get("strip_accents"),
            handle_chinese_chars=options.get("tokenize_chinese_chars", True),
        )
        return tokenizers.Tokenizer.from_str(wordpiece.to_str())
    return _auto_backend(folder, has_segments=True, lowercase=False)


def _auto_backend(folder: Path, has_segments: bool, lowercase: bool) -> tokenizers.Tokenizer:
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
    model_type = read_architecture(folder).model_type  # which the oldest checkpoints do not name
    theirs = AutoTokenizer.from_pretrained(
        folder, config=AutoConfig.for_model(model_type), trust_remote_code=False
    )
    content = json.loads(theirs.backend_tokenizer.to_str())
    if lowercase:
        content["normalizer"] = {
            "type": "Sequence",
            "normalizers": [{"type": "Lowercase"}, *filter(None, [content["normalizer"]])],
        }
    if not (has_segments and "token_type_ids" in theirs.model_input_names):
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
