"""Texts to token ids. Each text is tokenised once, alone, so pairs can be rejoined in any order."""

from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import tokenizers

from .errors import SlothError
from .rows import Texts

TokenRow = tuple[np.ndarray, ...]  # the ids of each text of a row, without special tokens
Item = TypeVar("Item")

CHUNK, CHUNK_CHARACTERS = 4096, 1_000_000  # held at a time: encodings are far larger than their texts
MANY_TEXTS, REMEMBERED_CHARACTERS = 64, 1_000_000
FEW_CHARACTERS = 1000  # take less time to tokenise than the library's threads take to wake


def in_chunks(items: Iterable[Item], characters: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Of bounded size, however long the texts."""
    chunk, size = [], 0
    for item in items:
        chunk.append(item)
        size += characters(item)
        if len(chunk) >= CHUNK or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def characters_in(row: Texts) -> int:
    return sum(map(len, row))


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
        self.forget()

        unknown = (backend.token_to_id(token) for token in ("[UNK]", "<unk>"))
        self.unknown_id = next((found for found in unknown if found is not None), -1)
        self._splits_at_spaces = (
            isinstance(backend.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
            and isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer)
            and not any(" " in each.content for each in backend.get_added_tokens_decoder().values())
        )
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

    def tokenize(self, rows: Sequence[Texts], prompt: str | None = None) -> list[TokenRow]:
        prompt = self.prompt if prompt is None else prompt
        texts = list(dict.fromkeys(chain.from_iterable(rows)))
        ids: dict[str, np.ndarray] = {}
        for chunk in in_chunks(texts, len):
            read = self._by_word if self._splits_at_spaces and len(chunk) >= MANY_TEXTS else self._by_text
            ids.update(zip(chunk, read([prompt + text for text in chunk]), strict=True))
        return [tuple(map(ids.__getitem__, row)) for row in rows]

    def _by_text(self, texts: list[str]) -> list[np.ndarray]:
        return [np.array(each.ids, dtype=np.int32) for each in self._encode(texts)]

    def _by_word(self, texts: list[str]) -> list[np.ndarray]:
        """The same ids, several times faster, since most words recur."""
        rows = [text.split(" ") for text in texts]
        ids_of = self._ids_by_word(chain.from_iterable(rows)).__getitem__
        return [np.frombuffer(b"".join(map(ids_of, row)), np.int32) for row in rows]

    def pieces(self, words: Iterable[str]) -> dict[str, Sequence[int]]:
        """The ids of each word as it stands inside a text, but in lower case."""
        space = "" if self._splits_at_spaces else " "
        spelled = {word: space + word.lower() for word in words}
        known = self._ids_by_word(spelled.values())
        return {word: array("i", known[each]) for word, each in spelled.items()}

    def _ids_by_word(self, words: Iterable[str]) -> dict[str, bytes]:
        """Of these words, and of others that were met lately."""
        if self._remembered > REMEMBERED_CHARACTERS:
            self.forget()
        known = self._words  # which another thread may replace, but never empties
        new = list(set(words).difference(known))
        known.update(zip(new, [array("i", each.ids).tobytes() for each in self._encode(new)], strict=True))
        self._remembered += sum(map(len, new))
        return known

    def forget(self) -> None:
        self._words: dict[str, bytes] = {}
        self._remembered = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_words": {}, "_remembered": 0}  # a pickle must hold nobody's words

    def _encode(self, texts: list[str]) -> list[tokenizers.Encoding]:
        is_short = sum(map(len, texts)) < FEW_CHARACTERS
        batches = [[text] for text in texts] if is_short else [texts]
        encode = partial(self.backend.encode_batch_fast, add_special_tokens=False)
        return list(chain.from_iterable(map(encode, batches)))

    def length(self, row: TokenRow) -> int:
        """Of the joined row, before truncation."""
        return sum(map(len, row)) + self._special_count(row)

    def all_fit(self, rows: Sequence[TokenRow]) -> bool:
        """A quick test, which may say no of pairs that do."""
        longest, texts = max(map(len, chain.from_iterable(rows)), default=0), max(map(len, rows), default=1)
        return (
            texts * longest + len(self._start) + len(self._middle) * (texts - 1) + len(self._end)
            <= self.max_length
        )

    def kept(self, row: TokenRow) -> list[int]:
        """How many tokens of each text fit in `max_length`. The longer is cut first."""
        room = self.max_length - self._special_count(row)
        if len(row) == 1:
            return [room]
        a, b = map(len, row)
        keep_shorter = min(a, b, room // 2)
        keep_a = keep_shorter if a <= b else room - keep_shorter
        return [keep_a, room - keep_a]

    def cut(self, row: TokenRow, from_left: bool = False) -> TokenRow:
        """A copy, so that a long query which comes with many documents is not held for each."""
        if self.length(row) <= self.max_length:
            return row
        kept = zip(row, self.kept(row), strict=True)
        return tuple((text[max(len(text) - n, 0) :] if from_left else text[:n]).copy() for text, n in kept)

    def window_count(self, row: TokenRow) -> int:
        if self.length(row) <= self.max_length:
            return 1
        side = _longer_side(row)
        return -(-len(row[side]) // self.kept(row)[side])

    def windows(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], np.ndarray]:
        """Each row in equal parts that fit, and where each row's parts start, then their total.

        Of a pair, the longer text is split, and the other stands beside each part.
        """
        counts, parts = list(map(self.window_count, rows)), list[TokenRow]()
        for row, count in zip(rows, counts, strict=True):
            fitted, side = self.cut(row), _longer_side(row)
            pieces = np.array_split(row[side], count) if count > 1 else [fitted[side]]
            parts += [(*fitted[:side], piece, *fitted[side + 1 :]) for piece in pieces]
        return parts, np.cumsum([0, *counts])

    def stretch(self, row: TokenRow, windows: int, random: np.random.Generator) -> TokenRow:
        """Of each long text, as many windows' worth from a random place."""
        size = windows * (self.max_length - self._special_count(row[:1]))
        starts = (random.integers(max(len(text) - size, 0) + 1) for text in row)
        return tuple(text[start : start + size] for text, start in zip(row, starts, strict=True))

    def loses_text(self, row: TokenRow, in_windows: bool) -> bool:
        if not in_windows:
            return self.length(row) > self.max_length
        other = 1 - _longer_side(row)
        return len(row) > 1 and len(row[other]) > self.kept(row)[other]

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


def _longer_side(row: TokenRow) -> int:
    return int(len(row[-1]) > len(row[0]))
