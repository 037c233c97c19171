"""The closest pairs among the texts of one column, or between those of two files."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from sloth.analysis.wording import count
from sloth.console import notice
from sloth.data.examples import Examples, Texts
from sloth.data.splitting import Groups
from sloth.data.tables import write_table
from sloth.inference.neighbours import closest_pairs
from sloth.inference.search.scorers import Embedder, Reranker

Sides = tuple[Examples, Examples]  # where the first and the second text of each pair are

CANDIDATES = 5  # pairs that a cross-encoder reads for each one that is kept


class Pair(NamedTuple):
    rows: tuple[int, int]
    copies: tuple[int, int]  # the number of rows that hold each text
    similarity: float
    score: float | None = None


def find_duplicates(
    embedder: Embedder, examples: Examples, top: int, *, judge: Reranker | None = None, copies: bool = True
) -> list[Pair]:
    """The `top` closest pairs. All copies of a text count as one text, and make one pair among themselves."""
    groups = _group_copies(examples)
    repeated = sorted((group for group in groups if len(group) > 1), key=len, reverse=True)
    notice(f"{count(len(groups), 'different text')}, {len(repeated):,} of them in more than one row.")
    wanted = top * CANDIDATES if judge else top
    pairs = [Pair((rows[0], rows[1]), (len(rows), len(rows)), 1.0) for rows in repeated if copies][:wanted]
    if copies and len(repeated) >= top:
        notice("Copies alone can fill the list. To see other pairs, add --no-copies or raise --top.")
    if len(pairs) < wanted and len(groups) > 1:
        vectors = _encode(embedder, examples, groups)
        notice(f"Comparing {count(len(groups) * (len(groups) - 1) // 2, 'pair')}.")
        pairs += _as_pairs(*closest_pairs(vectors, wanted - len(pairs)), groups, groups)
    return _rescore(judge, (examples, examples), pairs)[:top] if judge else pairs


def find_matches(
    embedder: Embedder, sides: Sides, top: int, *, judge: Reranker | None = None, copies: bool = True
) -> list[Pair]:
    """The `top` closest pairs of a text of the first file and one of the second."""
    ours, theirs = map(_group_copies, sides)
    notice(f"Comparing {count(len(ours), 'different text')} with {len(theirs):,}.")
    keys = [
        [_copy_key(side.texts[rows[0]][0]) for rows in own]
        for side, own in zip(sides, (ours, theirs), strict=True)
    ]
    wanted = (top * CANDIDATES if judge else top) + (0 if copies else len({*keys[0]} & {*keys[1]}))
    found = closest_pairs(_encode(embedder, sides[0], ours), wanted, _encode(embedder, sides[1], theirs))
    pairs = [
        pair
        for pair, (a, b) in zip(_as_pairs(*found, ours, theirs), found[1].tolist(), strict=True)
        if copies or keys[0][a] != keys[1][b]
    ]
    return (_rescore(judge, sides, pairs) if judge else pairs)[:top]


def _as_pairs(cosines: Tensor, places: Tensor, firsts: Groups, seconds: Groups) -> list[Pair]:
    return [
        Pair((firsts[a][0], seconds[b][0]), (len(firsts[a]), len(seconds[b])), min(cosine, 1.0))
        for cosine, (a, b) in zip(cosines.tolist(), places.tolist(), strict=True)
    ]


def write_pairs(path: Path | None, sides: Sides, pairs: Sequence[Pair], *, scored: bool) -> None:
    scores = ["similarity", "score"] if scored else ["similarity"]
    rows = (
        [
            *(side.ids[row] for side, row in zip(sides, pair.rows, strict=True)),
            *_texts(sides, pair),
            *(round(getattr(pair, name), 6) for name in scores),
            *pair.copies,
        ]
        for pair in pairs
    )
    write_table(path, ["id1", "id2", "text1", "text2", *scores, "copies1", "copies2"], rows)


def _group_copies(examples: Examples) -> Groups:
    """The rows of each text, ignoring case and spacing. Punctuation counts: C++ is no copy of C#."""
    groups: dict[str, list[int]] = {}
    for row, (text,) in enumerate(examples.texts):
        groups.setdefault(_copy_key(text), []).append(row)
    if empty := groups.pop("", None):
        notice(f"Left out {count(len(empty), 'row')} with no text.")
    return list(groups.values())


def _copy_key(text: str) -> str:
    return " ".join(text.casefold().split())


def _encode(embedder: Embedder, examples: Examples, groups: Groups) -> Tensor:
    return embedder.directions([examples.texts[rows[0]][0] for rows in groups])


def _texts(sides: Sides, pair: Pair) -> Texts:
    return tuple(side.texts[row][0] for side, row in zip(sides, pair.rows, strict=True))


def _rescore(judge: Reranker, sides: Sides, pairs: list[Pair]) -> list[Pair]:
    spec = judge.ensemble.task.spec
    meaning = (
        f"the probability of {spec.classes[1]}" if spec.classes else f"from {spec.low:g} to {spec.high:g}"
    )
    meaning = "the model's own" if spec.activation == "identity" else meaning
    notice(f"Re-scoring {count(len(pairs), 'pair')} for {spec.label_column}; the score is {meaning}.")
    scores = judge.score([_texts(sides, pair) for pair in pairs]).tolist()
    scored = sorted(zip(scores, pairs, strict=True), key=lambda each: -each[0])
    return [pair._replace(score=score) for score, pair in scored]
