"""The closest pairs among the texts of one column."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from rich.progress import track
from torch import Tensor

from sloth.analysis.wording import count
from sloth.console import notice, stderr
from sloth.data.examples import Examples
from sloth.data.tables import write_table
from sloth.errors import SlothError
from sloth.inference.ensemble import Ensemble
from sloth.inference.model import Model
from sloth.inference.neighbours import closest_pairs
from sloth.inference.predictor import CHUNK, Predictor

CANDIDATES = 5  # pairs that a cross-encoder reads for each one that is kept


class Pair(NamedTuple):
    rows: tuple[int, int]
    copies: tuple[int, int]  # the number of rows that hold each text
    similarity: float
    score: float | None = None


def find_duplicates(
    model: Model,
    examples: Examples,
    top: int,
    *,
    task: str | None = None,
    judge: Ensemble | None = None,
    copies: bool = True,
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
        vectors = _encode(model, [examples.texts[rows[0]][0] for rows in groups], task)
        notice(f"Comparing {count(len(groups) * (len(groups) - 1) // 2, 'pair')}.")
        cosines, places = closest_pairs(vectors, wanted - len(pairs))
        for cosine, (a, b) in zip(cosines.tolist(), places.tolist(), strict=True):
            pairs.append(
                Pair((groups[a][0], groups[b][0]), (len(groups[a]), len(groups[b])), min(cosine, 1.0))
            )
    return _rescore(judge, examples, pairs)[:top] if judge else pairs


def choose_judge(predictors: Sequence[Predictor], task: str | None) -> Ensemble:
    """The task that re-scores: one that says of a pair how alike it is."""
    names = [task] if task else predictors[0].encoder.tasks
    tasks = [Ensemble(predictors, name) for name in names]
    able = [each for each in tasks if each.task.spec.is_pair and each.task.size == 1]
    if not able:
        raise SlothError(
            "--rescore needs a task that gives a pair of texts a score, or a yes or no. "
            f"{' or '.join(each.task.spec.name for each in tasks)} does not. Give a model trained on pairs."
        )
    if len(able) > 1:
        listed = ", ".join(each.task.spec.name for each in able)
        raise SlothError(
            f"The model for --rescore has several tasks: {listed}. Name one with --rescore-task."
        )
    return able[0]


def write_pairs(path: Path | None, examples: Examples, pairs: Sequence[Pair], *, scored: bool) -> None:
    scores = ["similarity", "score"] if scored else ["similarity"]
    rows = (
        [
            *(examples.ids[row] for row in pair.rows),
            *(examples.texts[row][0] for row in pair.rows),
            *(round(getattr(pair, name), 6) for name in scores),
            *pair.copies,
        ]
        for pair in pairs
    )
    write_table(path, ["id1", "id2", "text1", "text2", *scores, "copies1", "copies2"], rows)


def _group_copies(examples: Examples) -> list[list[int]]:
    """The rows of each text, ignoring case and spacing. Punctuation counts: C++ is no copy of C#."""
    groups: dict[str, list[int]] = {}
    for row, (text,) in enumerate(examples.texts):
        groups.setdefault(" ".join(text.casefold().split()), []).append(row)
    if empty := groups.pop("", None):
        notice(f"Left out {count(len(empty), 'row')} with no text.")
    return list(groups.values())


def _encode(model: Model, texts: list[str], task: str | None) -> Tensor:
    vectors = torch.empty(len(texts), model.encode(texts[:1], task).shape[1])
    starts = range(0, len(texts), CHUNK)
    for start in track(starts, "Encoding", console=stderr, transient=True, disable=not stderr.is_terminal):
        chunk = model.encode(texts[start : start + CHUNK], task, normalize=True)
        vectors[start : start + CHUNK] = torch.from_numpy(chunk)
    return vectors


def _rescore(judge: Ensemble, examples: Examples, pairs: list[Pair]) -> list[Pair]:
    spec = judge.task.spec
    meaning = (
        f"the probability of {spec.classes[1]}" if spec.classes else f"from {spec.low:g} to {spec.high:g}"
    )
    meaning = "the model's own" if spec.activation == "identity" else meaning
    notice(f"Re-scoring {count(len(pairs), 'pair')} for {spec.label_column}; the score is {meaning}.")
    texts = [tuple(examples.texts[row][0] for row in pair.rows) for pair in pairs]
    scores = judge.estimate(texts).estimates[:, -1].tolist()
    scored = sorted(zip(scores, pairs, strict=True), key=lambda each: -each[0])
    return [pair._replace(score=score) for score, pair in scored]
