"""The closest pairs among the texts of one column, or between those of two files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from sloth.console import log
from sloth.data.examples import Examples
from sloth.data.splitting import Groups
from sloth.data.tables import count_of, write_table
from sloth.data.tables.names import folded
from sloth.inference.search.approximate import NARROW, Approximate, should_use_ann
from sloth.inference.search.neighbours import closest_pairs
from sloth.inference.search.scorers import Embedder, Reranker
from sloth.runtime.rows import Texts

Sides = tuple[Examples, Examples]  # where the first and the second text of each pair are

CANDIDATES = 5  # pairs that a cross-encoder reads for each one that is kept


class Pair(NamedTuple):
    rows: tuple[int, int]
    copies: tuple[int, int]  # the number of rows that hold each text
    similarity: float
    score: float | None = None
    truncated: bool = False  # whether a number is from only the start of a text


class Distinct(NamedTuple):
    """The different texts of a file."""

    groups: Groups  # the rows of each
    keys: list[str]
    are_cut: np.ndarray


def find_duplicates(
    embedder: Embedder,
    examples: Examples,
    top: int,
    *,
    judge: Reranker | None = None,
    copies: bool = True,
    exact: bool = False,
) -> list[Pair]:
    """The `top` closest pairs. All copies of a text count as one text, and make one pair among themselves."""
    groups = group_copies(examples)
    repeated = sorted((group for group in groups if len(group) > 1), key=len, reverse=True)
    log.info(f"{count_of(len(groups), 'different text')}, {len(repeated):,} of them in more than one row.")
    wanted = top * CANDIDATES if judge else top
    pairs = [Pair((rows[0], rows[1]), (len(rows), len(rows)), 1.0) for rows in repeated if copies][:wanted]
    if copies and len(repeated) >= top:
        log.info("Copies alone can fill the list. To see other pairs, add --no-copies or raise --top.")
    if len(pairs) < wanted and len(groups) > 1:
        vectors, texts = encode_distinct(embedder, examples, groups, "different texts")
        log.info(f"Comparing {count_of(len(groups) * (len(groups) - 1) // 2, 'pair')}.")
        pairs += _as_pairs(*_closest(vectors, wanted - len(pairs), None, exact), texts, texts)
    return _rescore(judge, (examples, examples), pairs)[:top] if judge else pairs


def find_matches(
    embedder: Embedder,
    sides: Sides,
    top: int,
    *,
    judge: Reranker | None = None,
    copies: bool = True,
    exact: bool = False,
) -> list[Pair]:
    """The `top` closest pairs of a text of the first file and one of the second."""
    ours, theirs = map(group_copies, sides)
    log.info(f"Comparing {count_of(len(ours), 'different text')} with {len(theirs):,}.")
    (vectors, firsts), (others, seconds) = (
        encode_distinct(embedder, side, groups, f"different texts of the {name} file")
        for side, groups, name in zip(sides, (ours, theirs), ("first", "second"), strict=True)
    )
    shared = 0 if copies else len({*firsts.keys} & {*seconds.keys})
    found = _closest(vectors, (top * CANDIDATES if judge else top) + shared, others, exact)
    pairs = _as_pairs(*found, firsts, seconds, copies)
    return (_rescore(judge, sides, pairs) if judge else pairs)[:top]


def are_many(queries: Tensor, vectors: Tensor) -> bool:
    return should_use_ann(len(vectors)) and should_use_ann(5 * len(queries))


def _closest(vectors: Tensor, count: int, others: Tensor | None, exact: bool) -> tuple[Tensor, Tensor]:
    if exact or not are_many(vectors, searched := vectors if others is None else others):
        return closest_pairs(vectors, count, others)
    return Approximate(searched, NARROW).closest_pairs(vectors, count)


def _as_pairs(
    cosines: Tensor, places: Tensor, firsts: Distinct, seconds: Distinct, copies: bool = True
) -> list[Pair]:
    pairs = []
    for cosine, (a, b) in zip(cosines.tolist(), places.tolist(), strict=True):
        ours, theirs, are_copies = firsts.groups[a], seconds.groups[b], firsts.keys[a] == seconds.keys[b]
        if copies or not are_copies:
            is_cut = bool(firsts.are_cut[a] or seconds.are_cut[b]) and not are_copies
            pairs.append(Pair((ours[0], theirs[0]), (len(ours), len(theirs)), min(cosine, 1.0), None, is_cut))
    return pairs


def write_pairs(path: Path | None, sides: Sides, pairs: Sequence[Pair], *, scored: bool) -> None:
    scores = ["similarity", "score"] if scored else ["similarity"]
    rows = (
        [
            *(side.ids[row] for side, row in zip(sides, pair.rows, strict=True)),
            *_texts(sides, pair),
            *(round(getattr(pair, name), 6) for name in scores),
            *pair.copies,
            pair.truncated,
        ]
        for pair in pairs
    )
    write_table(path, ["id1", "id2", "text1", "text2", *scores, "copies1", "copies2", "truncated"], rows)
    if cut := sum(pair.truncated for pair in pairs):
        log.info(
            f"{count_of(cut, 'pair')} may differ after the cut, however alike; see the column truncated."
        )
    log.info(f"Listed {count_of(len(pairs), 'pair')}, the closest first.")


def group_copies(examples: Examples) -> Groups:
    """The rows of each text, ignoring case and spacing. Punctuation counts: C++ is no copy of C#."""
    groups: dict[str, list[int]] = {}
    for row, (text,) in enumerate(examples.texts):
        groups.setdefault(_copy_key(text), []).append(row)
    if empty := groups.pop("", None):
        log.info(f"Left out {count_of(len(empty), 'row')} with no text.")
    return list(groups.values())


def _copy_key(text: str) -> str:
    return " ".join(folded(text).split())


def encode_distinct(
    embedder: Embedder, examples: Examples, groups: Groups, plural: str
) -> tuple[Tensor, Distinct]:
    texts = [examples.texts[rows[0]][0] for rows in groups]
    embedder = embedder.reading(in_windows=embedder.reads_all)  # or texts that begin alike would be copies
    embedder.similarity = "cosine"  # by a dot product, a text need not be closest to itself
    embedder.tell_of_cut_texts(are_cut := embedder.are_cut(texts), plural)
    return embedder.directions(texts), Distinct(groups, list(map(_copy_key, texts)), are_cut)


def _texts(sides: Sides, pair: Pair) -> Texts:
    return tuple(side.texts[row][0] for side, row in zip(sides, pair.rows, strict=True))


def _rescore(judge: Reranker, sides: Sides, pairs: list[Pair]) -> list[Pair]:
    spec = judge.spec
    meaning = (
        f"the probability of {spec.classes[1]}" if spec.classes else f"from {spec.low:g} to {spec.high:g}"
    )
    meaning = "the model's own" if spec.activation == "identity" else meaning
    log.info(f"Re-scoring {count_of(len(pairs), 'pair')} for {spec.label_column}; the score is {meaning}.")
    scores, are_cut, _ = judge.ensemble.estimate([_texts(sides, pair) for pair in pairs])
    scored = sorted(zip(scores[:, -1].tolist(), pairs, are_cut, strict=True), key=lambda each: -each[0])
    return [pair._replace(score=score, truncated=pair.truncated or cut) for score, pair, cut in scored]
