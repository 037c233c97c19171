"""Turning texts into token ids, and fitting those into the backbone's window.

Each text is tokenised once, alone and without special tokens. So a pair can be joined in either order, and a
long text can be cut or split into windows later.
"""

import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np
import tokenizers

from .errors import SlothError
from .rows import Texts

TokenRow = tuple[np.ndarray, ...]  # the ids of each text of a row, without special tokens
Item = TypeVar("Item")

# The most items and characters that are worked on at a time. Encodings are far larger than their texts.
CHUNK = 4096
CHUNK_CHARACTERS = 1_000_000

REMEMBERED_CHARACTERS = 1_000_000  # the size of the cache of words
FEW_CHARACTERS = 1000  # take less time to tokenise than the library's threads take to wake

# A plain word is printable ASCII without the brackets that special tokens have. BERT's normalizer can only
# change its case, and BERT's pre-tokenizer splits it into runs of letters and digits and single other marks.
PLAIN_WORD = re.compile(r"[!-;=-Z\\-~]*")
PLAIN_WORD_PARTS = re.compile(r"[A-Za-z0-9]+|.")


def in_chunks(items: Iterable[Item], characters: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Group a stream of items into lists that are bounded both in items and in characters.

    Args:
        items: Texts, rows or anything else.
        characters: Gives an item's size.

    Yields:
        Consecutive items. No list is empty.
    """
    chunk = []
    size = 0
    for item in items:
        chunk.append(item)
        size += characters(item)
        if len(chunk) >= CHUNK or size >= CHUNK_CHARACTERS:
            yield chunk
            chunk = []
            size = 0
    if chunk:
        yield chunk


def characters_in(row: Texts) -> int:
    """Count the characters of a row's texts."""
    return sum(map(len, row))


class Joined(NamedTuple):
    """One sequence as the backbone reads it.

    Attributes:
        ids: The token ids, with the special tokens in place.
        second_segment: Where the second segment starts, or the length if there is none.
    """

    ids: np.ndarray
    second_segment: int


class Tokenizer:
    """A checkpoint's tokenizer, with its template of special tokens and the model's limit on length.

    Args:
        backend: The tokenizer of the `tokenizers` library. Its own padding and truncation are turned off.
        max_length: The most tokens in a sequence, counting the special ones.

    Attributes:
        prompt: What is put before each text by default.
        unknown_id: The id of the unknown token, or -1 if the vocabulary has none.

    Raises:
        SlothError: If the tokenizer puts no special token before a text.
    """

    def __init__(self, backend: tokenizers.Tokenizer, max_length: int) -> None:
        backend.no_padding()
        backend.no_truncation()
        self.backend = backend
        self.max_length = max_length
        self.prompt = ""
        self.forget()

        unknown_id = self._id_of_any("[UNK]", "<unk>")
        self.unknown_id = -1 if unknown_id is None else unknown_id
        added_tokens = [token.content for token in backend.get_added_tokens_decoder().values()]
        self._splits_at_spaces = (
            isinstance(backend.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
            and isinstance(backend.normalizer, tokenizers.normalizers.BertNormalizer)
            and not any(" " in token for token in added_tokens)
        )
        has_only_bracketed_tokens = all("[" in token or "<" in token for token in added_tokens)
        self._reads_plain_words = self._splits_at_spaces and has_only_bracketed_tokens

        # Learn the checkpoint's template, [CLS] a [SEP] b [SEP] or <s> a </s></s> b </s>, from a probe.
        probe = backend.encode("a", "b")
        first = [index for index, side in enumerate(probe.sequence_ids) if side == 0]
        second = [index for index, side in enumerate(probe.sequence_ids) if side == 1]
        ids = np.array(probe.ids, dtype=np.int32)
        self._start = ids[: first[0]]
        self._middle = ids[first[-1] + 1 : second[0]]
        self._end = ids[second[-1] + 1 :]
        self._has_segments = any(probe.type_ids)
        if len(self._start) == 0:
            raise SlothError("This tokenizer puts no [CLS] or <s> before a text, so it is not a BERT's.")

    @property
    def mask_id(self) -> int:
        """The id of the mask token. It raises `SlothError` if the vocabulary has none."""
        mask_id = self._id_of_any("[MASK]", "<mask>")
        if mask_id is None:
            raise SlothError("objective=mlm needs a mask token, and this backbone's tokenizer has none.")
        return mask_id

    def _id_of_any(self, *tokens: str) -> int | None:
        ids = map(self.backend.token_to_id, tokens)
        return next((token_id for token_id in ids if token_id is not None), None)

    # From texts to ids

    def tokenize(self, rows: Sequence[Texts], prompt: str | None = None) -> list[TokenRow]:
        """Turn each text of each row into token ids, without special tokens or truncation.

        Args:
            rows: Tuples of texts.
            prompt: What to put before each text. None uses the default prompt.

        Returns:
            A tuple of arrays for each row. A text that recurs shares one array.
        """
        if prompt is None:
            prompt = self.prompt
        texts = list(dict.fromkeys(chain.from_iterable(rows)))
        ids: dict[str, np.ndarray] = {}
        for chunk in in_chunks(texts, len):
            prompted = [prompt + text for text in chunk]
            if self._splits_at_spaces:
                encoded = self._by_word(prompted)
            else:
                encoded = self._by_text(prompted)
            ids.update(zip(chunk, encoded, strict=True))
        return [tuple(map(ids.__getitem__, row)) for row in rows]

    def pieces(self, words: Iterable[str]) -> dict[str, Sequence[int]]:
        """Return the token ids of each word, as it would be tokenised in lower case inside a text."""
        space = "" if self._splits_at_spaces else " "
        spellings = {word: space + word.lower() for word in words}
        ids = self._ids_by_word(spellings.values())
        return {word: array("i", ids[spelling]) for word, spelling in spellings.items()}

    def without_whole_words(self, words: Iterable[str]) -> list[str]:
        """Drop the ASCII words that are a single token of the vocabulary.

        This is much faster than finding it out through `pieces`.
        """
        if not self._reads_plain_words:
            return list(words)
        token_to_id = self.backend.token_to_id
        return [
            word
            for word in words
            if not (word.isascii() and word.isalpha()) or token_to_id(word.lower()) is None
        ]

    def forget(self) -> None:
        """Empty the cache of words."""
        self._words: dict[str, bytes] = {}
        self._remembered = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_words": {}, "_remembered": 0}  # a pickle must hold nobody's words

    def _by_text(self, texts: list[str]) -> list[np.ndarray]:
        return [np.array(encoding.ids, dtype=np.int32) for encoding in self._encode(texts)]

    def _by_word(self, texts: list[str]) -> list[np.ndarray]:
        """Tokenise texts by looking up each word. That is several times faster, since most words recur."""
        split_texts = [text.split(" ") for text in texts]
        ids_of = self._ids_by_word(chain.from_iterable(split_texts)).__getitem__
        return [np.frombuffer(b"".join(map(ids_of, words)), np.int32) for words in split_texts]

    def _ids_by_word(self, words: Iterable[str]) -> dict[str, bytes]:
        """Add words to the cache, and return it. It holds each word's ids as the bytes of an int32 array."""
        if self._remembered > REMEMBERED_CHARACTERS:
            self.forget()
        cache = self._words  # which another thread may replace, but never empties
        new_words = set(words).difference(cache)
        if not new_words:
            return cache
        self._remembered += sum(map(len, new_words))

        if self._reads_plain_words:
            plain_words = list(filter(PLAIN_WORD.fullmatch, new_words))
            self._add_plain_words(plain_words, cache)
            new_words.difference_update(plain_words)
        if not new_words:
            return cache
        other_words = list(new_words)
        for word, encoding in zip(other_words, self._encode(other_words), strict=True):
            cache[word] = array("i", encoding.ids).tobytes()
        return cache

    def _add_plain_words(self, words: list[str], cache: dict[str, bytes]) -> None:
        """Tokenise plain words into the cache quickly, by skipping the normaliser and the pre-tokenizer."""
        tokenize = self.backend.model.tokenize
        is_uncased = self.backend.normalizer.lowercase
        for word in words:
            spelling = word.lower() if is_uncased else word
            parts = [spelling] if spelling.isalnum() else PLAIN_WORD_PARTS.findall(spelling)
            ids = []
            for part in parts:  # each is a word too, so `card`, `Card` and `card?` are tokenised once
                if part not in cache:
                    cache[part] = array("i", [token.id for token in tokenize(part)]).tobytes()
                ids.append(cache[part])
            cache[word] = b"".join(ids)

    def _encode(self, texts: list[str]) -> list[tokenizers.Encoding]:
        encode = self.backend.encode_batch_fast
        if sum(map(len, texts)) >= FEW_CHARACTERS:
            return encode(texts, add_special_tokens=False)
        return [encode([text], add_special_tokens=False)[0] for text in texts]

    # Fitting a row into the window

    def length(self, row: TokenRow) -> int:
        """Count the tokens of a row once it is joined, before any truncation."""
        return sum(map(len, row)) + self._special_count(len(row))

    def all_fit(self, rows: Sequence[TokenRow]) -> bool:
        """Quickly tell whether no row needs truncation. For pairs, it may say False although all do fit."""
        longest_text = max(map(len, chain.from_iterable(rows)), default=0)
        text_count = max(map(len, rows), default=1)
        return text_count * longest_text + self._special_count(text_count) <= self.max_length

    def cut(self, row: TokenRow, from_left: bool = False) -> TokenRow:
        """Truncate a row to `max_length`, taking tokens from its longer text first.

        Args:
            row: A text or a pair.
            from_left: Whether to drop the start of a text, rather than its end.

        Returns:
            The row itself if it fits. Otherwise copies, which do not keep a long text alive.
        """
        if self.length(row) <= self.max_length:
            return row
        texts = []
        for ids, room in zip(row, self._room_for_each(row), strict=True):
            start = max(len(ids) - room, 0) if from_left else 0
            texts.append(ids[start : start + room].copy())
        return tuple(texts)

    def window_count(self, row: TokenRow) -> int:
        """Count the windows into which `windows` splits a row."""
        if self.length(row) <= self.max_length:
            return 1
        side = _longer_side(row)
        return math.ceil(len(row[side]) / self._room_for_each(row)[side])

    def windows(self, rows: Sequence[TokenRow]) -> tuple[list[TokenRow], np.ndarray]:
        """Split each row into equal windows that fit.

        Of a pair, the longer text is split, and the other stands beside each of its parts.

        Args:
            rows: Texts or pairs.

        Returns:
            The windows of all rows, and the index at which each row's windows start, then their total.
        """
        counts = list(map(self.window_count, rows))
        windows = []
        for row, count in zip(rows, counts, strict=True):
            fitted = self.cut(row)
            if count == 1:
                windows.append(fitted)
                continue
            side = _longer_side(row)
            for part in np.array_split(row[side], count):
                windows.append((*fitted[:side], part, *fitted[side + 1 :]))
        return windows, np.cumsum([0, *counts])

    def stretch(self, row: TokenRow, windows: int, random: "np.random.Generator") -> TokenRow:
        """Crop each long text of a row to a random span that fills so many `windows`, for training."""
        size = windows * (self.max_length - self._special_count(1))
        starts = [random.integers(max(len(ids) - size, 0) + 1) for ids in row]
        return tuple(ids[start : start + size] for ids, start in zip(row, starts, strict=True))

    def is_truncated(self, row: TokenRow, in_windows: bool) -> bool:
        """Tell whether some of a row's tokens go unread. In windows, only a pair's shorter text can."""
        if not in_windows:
            return self.length(row) > self.max_length
        if len(row) == 1:
            return False
        shorter = 1 - _longer_side(row)
        return len(row[shorter]) > self._room_for_each(row)[shorter]

    def join(self, row: TokenRow) -> Joined:
        """Cut a text or a pair to `max_length`, and add the special tokens."""
        room = self._room_for_each(row)
        first = row[0][: room[0]]
        if len(row) == 1:
            ids = np.concatenate([self._start, first, self._end])
            return Joined(ids, len(ids))

        second = row[1][: room[1]]
        ids = np.concatenate([self._start, first, self._middle, second, self._end])
        if not self._has_segments:
            return Joined(ids, len(ids))
        return Joined(ids, len(ids) - len(second) - len(self._end))

    def _room_for_each(self, row: TokenRow) -> list[int]:
        """Divide the length limit among a row's texts. The shorter gets all it needs, up to a half."""
        room = self.max_length - self._special_count(len(row))
        if len(row) == 1:
            return [room]
        first, second = map(len, row)
        for_shorter = min(first, second, room // 2)
        if first <= second:
            return [for_shorter, room - for_shorter]
        return [room - for_shorter, for_shorter]

    def _special_count(self, text_count: int) -> int:
        return len(self._start) + len(self._middle) * (text_count - 1) + len(self._end)


def _longer_side(row: TokenRow) -> int:
    return 1 if len(row[-1]) > len(row[0]) else 0
