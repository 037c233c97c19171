"""Finding texts that are nearly the same, at a cost that is close to linear in their total length.

Two texts are as similar as their sets of byte 5-grams (the Jaccard index). That is estimated by
one-permutation MinHash, which hashes each n-gram once, and only texts that agree on a band of their
signatures are compared. It is written in NumPy because datasketch hashes every n-gram in Python.
A text that is contained in another counts as its near-duplicate too.
"""

import re
from collections.abc import Hashable, Sequence

import numpy as np

from sloth.data.examples import plain
from sloth.data.splits.containment import contained_pairs

NGRAM_BYTES = 5
COMPARED_BYTES = 2000  # unrelated texts share more of their n-grams the longer they are
BIN_BITS = 6
BINS = 2**BIN_BITS
BINS_PER_BAND = 4  # a band is read as one 64-bit number
EMPTY_BIN = np.iinfo(np.uint16).max
TEXTS_AT_ONCE = 2000
PAIRS_AT_ONCE = 50_000

# Texts count as near-duplicates from the first similarity on. The stricter ones break up templates.
SIMILARITIES = (0.65, 0.8, 0.95)
CONTAINED_SIMILARITY = SIMILARITIES[1]  # what a text counts as beside one that contains it
TEMPLATE_MIN_ROWS = 10
TEMPLATE_SHARE_OF_ROWS = 0.1
TEMPLATE_SHARE_OF_STRATUM = 0.5

# What passing a text on adds to it: "RT", "Fwd:", the names of accounts, and links.
FORWARDING_MARKS = re.compile(r"^(?:\s*(?:rt\b|(?:re|fwd?):))+|(?<!\w)@\w+|https?://\S+", re.IGNORECASE)


def comparable(text: str) -> str:
    """Return a text without case, punctuation or the marks of forwarding, unless it has nothing else."""
    stripped = FORWARDING_MARKS.sub(" ", text)
    if stripped != text and not any(character.isalnum() for character in stripped):
        return plain(text)
    return plain(stripped)


def cluster_near_duplicates(texts: Sequence[str], strata: Sequence[Hashable] | None = None) -> np.ndarray:
    """Give the same number to texts that are linked by a chain of near-duplicates.

    A cluster that holds much of the data, or most of a stratum, is a template that all those texts were
    written from. It could not be held out, so only its closest texts stay together.

    Args:
        texts: The texts. Copies always get the same number.
        strata: For each text, its class or band of scores.

    Returns:
        A cluster number for each text.
    """
    index_of: dict[str, int] = {}
    text_indices = np.array(
        [index_of.setdefault(comparable(text), len(index_of)) for text in texts], dtype=int
    )
    pairs, similarities = _similar_pairs(_signatures(list(index_of)))
    contained = contained_pairs(list(index_of))
    pairs = np.concatenate([pairs, contained])
    similarities = np.concatenate([similarities, np.full(len(contained), CONTAINED_SIMILARITY)])

    is_linked = np.ones(len(pairs), dtype=bool)
    clusters = connected_components(pairs, len(index_of))
    for stricter in (*SIMILARITIES[1:], np.inf):
        is_template = _find_templates(clusters[text_indices], strata)
        if not is_template.any():
            break
        is_linked &= ~is_template[clusters[pairs[:, 0]]] | (similarities >= stricter)
        clusters = connected_components(pairs[is_linked], len(index_of))
    return clusters[text_indices]


def connected_components(links: np.ndarray, size: int) -> np.ndarray:
    """Return the component of each of `size` nodes, given an array of links of shape [links, 2]."""
    from scipy import sparse

    graph = sparse.coo_array(
        (np.ones(len(links), dtype=bool), (links[:, 0], links[:, 1])), shape=(size, size)
    )
    return sparse.csgraph.connected_components(graph, directed=False)[1].astype(int)


def _find_templates(clusters: np.ndarray, strata: Sequence[Hashable] | None) -> np.ndarray:
    """Flag the clusters of near-duplicates so large that they are a template, not copies of one text."""
    sizes = np.bincount(clusters)
    is_large = sizes > TEMPLATE_SHARE_OF_ROWS * len(clusters)
    if strata is not None:
        number_of: dict[Hashable, int] = {}
        numbers = np.array([number_of.setdefault(stratum, len(number_of)) for stratum in strata], dtype=int)
        cells, counts = np.unique(clusters * len(number_of) + numbers, return_counts=True)
        cell_clusters, cell_strata = np.divmod(cells, len(number_of))
        fills_stratum = counts > TEMPLATE_SHARE_OF_STRATUM * np.bincount(numbers)[cell_strata]
        is_large[cell_clusters[fills_stratum]] = True
    return is_large & (sizes > TEMPLATE_MIN_ROWS)


def _signatures(texts: Sequence[str]) -> np.ndarray:
    """Compute each text's MinHash signature, [texts, BINS]: the least hash of its n-grams in each bin."""
    signatures = np.full((len(texts), BINS), EMPTY_BIN, dtype=np.uint16)
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        chunk = texts[start : start + TEXTS_AT_ONCE]
        owners, hashes = _hash_ngrams(chunk)
        bins = (hashes >> np.uint64(64 - BIN_BITS)).astype(int)
        values = (hashes >> np.uint64(32)).astype(np.uint16)
        np.minimum.at(signatures.reshape(-1), (start + owners) * BINS + bins, values)
    return signatures


def _hash_ngrams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return, for every n-gram of the texts, the index of its text and its hash."""
    encoded = [f" {text} ".encode(errors="replace")[:COMPARED_BYTES].ljust(NGRAM_BYTES) for text in texts]
    stream = np.frombuffer(b"".join(encoded), dtype=np.uint8)
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in encoded])

    count = len(stream) - NGRAM_BYTES + 1
    ngrams = np.zeros(count, dtype=np.uint64)
    for offset in range(NGRAM_BYTES):
        ngrams <<= np.uint64(8)
        ngrams |= stream[offset : offset + count]
    is_within_a_text = owners[:count] == owners[NGRAM_BYTES - 1 :]
    return owners[:count][is_within_a_text], _mix(ngrams[is_within_a_text])


def _mix(numbers: np.ndarray) -> np.ndarray:
    """Hash 64-bit numbers as SplitMix64 does, which gives the same result on every machine."""
    numbers = (numbers ^ (numbers >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    numbers = (numbers ^ (numbers >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return numbers ^ (numbers >> np.uint64(31))


def _similar_pairs(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the near-duplicates as indices of shape [pairs, 2], and the similarity of each pair."""
    candidates = _candidate_pairs(signatures)
    similarities = np.zeros(len(candidates), dtype=np.float32)
    for start in range(0, len(candidates), PAIRS_AT_ONCE):
        block = slice(start, start + PAIRS_AT_ONCE)
        first = signatures[candidates[block, 0]]
        second = signatures[candidates[block, 1]]
        is_filled = np.minimum(first, second) != EMPTY_BIN
        matches = np.count_nonzero((first == second) & is_filled, axis=1)
        similarities[block] = matches / np.count_nonzero(is_filled, axis=1).clip(1)
    is_similar = similarities >= SIMILARITIES[0]
    return candidates[is_similar], similarities[is_similar]


def _candidate_pairs(signatures: np.ndarray) -> np.ndarray:
    """Find the pairs of texts that may be near-duplicates, as they share a band of their signatures.

    A text is paired only with the next one that has the same band, so that a crowded band costs no more.
    """
    bands = signatures.view("<u8")  # [texts, BINS // BINS_PER_BAND]
    pairs = []
    for band in range(BINS // BINS_PER_BAND):
        # Texts that also agree on the two bands before this one become neighbours.
        keys = _mix(bands[:, band]) << np.uint64(32)
        keys |= (_mix(bands[:, band - 1]) >> np.uint64(48)) << np.uint64(16)
        keys |= _mix(bands[:, band - 2]) >> np.uint64(48)
        order = np.argsort(keys, kind="stable")
        in_order = bands[order, band]
        is_shared = in_order[:-1] == in_order[1:]
        pairs.append(np.column_stack([order[:-1][is_shared], order[1:][is_shared]]).astype(np.int32))
    return np.concatenate(pairs)
