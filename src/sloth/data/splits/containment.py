"""Finding texts that occur whole inside longer ones, as a message does in a copy with a signature.

A text can only be inside those that have all its windows of 16 bytes. So each text is looked for in the few
that share its rarest window, and the cost is that of sorting the windows.
"""

from collections.abc import Sequence

import numpy as np

WINDOW_BYTES = 16  # read as two 64-bit numbers. A shorter text is never looked for
INDEXED_BYTES = 2000
TEXTS_AT_ONCE = 2000
MAX_CANDIDATES = 50  # for one text, so that a window that is everywhere costs no more
# A short phrase turns up in unrelated texts, so it counts only where it is a fair part of the longer one.
DISTINCTIVE_BYTES = 60
MIN_SHARE_OF_CONTAINER = 0.25

FIRST_BYTE_OF_WIDE_CHARACTER = 0xE0  # in UTF-8. The scripts without spaces have such characters
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def contained_pairs(texts: Sequence[str]) -> np.ndarray:
    """Find the texts that are part of another.

    Args:
        texts: Distinct texts, with single spaces between their words.

    Returns:
        The indices of each such text and of one that contains it, [pairs, 2].
    """
    encoded = [text.encode(errors="replace") for text in texts]
    lengths = np.array([len(text) for text in encoded], dtype=int)
    owners, hashes = _hash_windows(encoded)

    # Texts with the same window become neighbours, from the shortest to the longest.
    order = np.lexsort((lengths[owners], hashes))
    owners = owners[order]
    hashes = hashes[order]
    positions = np.arange(len(owners))
    later_sharers = np.searchsorted(hashes, hashes, side="right") - positions - 1

    # Choose the window of each text that the fewest longer texts have.
    by_rarity = np.lexsort((later_sharers, owners))
    _, firsts = np.unique(owners[by_rarity], return_index=True)
    rarest = by_rarity[firsts]

    pairs = []
    for position in rarest[later_sharers[rarest] > 0]:
        part = int(owners[position])
        count = min(later_sharers[position], MAX_CANDIDATES)
        for whole in owners[position + 1 : position + 1 + count].tolist():
            if _is_copied_in(encoded[part], encoded[whole]):
                pairs.append((part, whole))
    return np.array(pairs, dtype=int).reshape(-1, 2)


def _is_copied_in(part: bytes, whole: bytes) -> bool:
    if len(part) >= len(whole):
        return False
    if len(part) < min(DISTINCTIVE_BYTES, MIN_SHARE_OF_CONTAINER * len(whole)):
        return False
    return whole.find(part, 0, len(part) + INDEXED_BYTES) >= 0


def _hash_windows(texts: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """Return, for every window that begins with a word, the index of its text and its hash."""
    all_owners = [np.zeros(0, dtype=np.int32)]
    all_hashes = [np.zeros(0, dtype=np.uint64)]
    for first in range(0, len(texts), TEXTS_AT_ONCE):
        chunk = [b" " + text[:INDEXED_BYTES] for text in texts[first : first + TEXTS_AT_ONCE]]
        stream = np.frombuffer(b"".join(chunk), dtype=np.uint8)
        owners = np.repeat(np.arange(len(chunk), dtype=np.int32), [len(text) for text in chunk])

        begins_word = (stream[:-1] == ord(" ")) | (stream[1:] >= FIRST_BYTE_OF_WIDE_CHARACTER)
        starts = np.flatnonzero(begins_word) + 1
        starts = starts[starts + WINDOW_BYTES <= len(stream)]
        starts = starts[owners[starts - 1] == owners[starts + WINDOW_BYTES - 1]]
        if not len(starts):
            continue

        windows = np.lib.stride_tricks.sliding_window_view(stream, WINDOW_BYTES)[starts]
        halves = windows.view("<u8")  # [windows, 2]
        all_owners.append(first + owners[starts])
        all_hashes.append(halves[:, 0] * HASH_MULTIPLIER + halves[:, 1])
    return np.concatenate(all_owners), np.concatenate(all_hashes)
