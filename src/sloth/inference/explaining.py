"""Why a model answers as it does: what the answer loses without each word or column, and its internals."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import regex
import torch

from sloth.inference.ensemble import Ensemble
from sloth.models.encoders import Encoder
from sloth.runtime.labels import JOINER
from sloth.runtime.rows import RowWithFeatures, Texts, Value, cells_of
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.tokenizer import TokenRow
from sloth.runtime.words import LETTER, UNSPACED

WORD = regex.compile(
    rf"{LETTER}(?:[{LETTER}\p{{M}}]|['’](?={LETTER}))*|{UNSPACED}\p{{M}}*|\p{{So}}", regex.V1
)
SHOWN = 5
# Of more words than AT_ONCE, whole stretches are left out first, and only the KEPT strongest are split.
AT_ONCE, STRETCHES, KEPT = 48, 16, 4
ROWS = 32


class Part(NamedTuple):
    """A word wherever it stands in one text, or a whole cell."""

    column: str
    word: str
    is_cell: bool = False


class Reason(NamedTuple):
    part: Part
    weight: float  # the log-odds that the answer loses without it; of a score, how far that falls


def explain(ensemble: Ensemble, rows: Sequence[Texts]) -> Iterator[list[Reason]]:
    """For each row, the strongest first. Of a class, only what speaks for it."""
    for start in range(0, len(rows), ROWS):
        yield from _explain(ensemble, rows[start : start + ROWS])


def because(reasons: Sequence[Reason]) -> str:
    names = (f"{part.column}={part.word}" if part.is_cell else part.word for part, _ in reasons)
    return JOINER.join([*dict.fromkeys(name.replace(JOINER, " ") for name in names)][:SHOWN])


@torch.no_grad()
def internals_of(encoder: Encoder, task: str, sequence: TokenRow) -> dict[str, Any]:
    tokens = encoder.pack(task, [encoder.tokenizer.cut(sequence)]).to(encoder.device).tokens
    (inside,) = encoder.backbone.internals(tokens)
    arrays = {name: each.cpu().numpy() for name, each in inside._asdict().items()}
    return {"tokens": list(map(encoder.tokenizer.backend.id_to_token, tokens.ids.tolist())), **arrays}


def _explain(ensemble: Ensemble, rows: Sequence[Texts]) -> list[list[Reason]]:
    task, spec = ensemble.task, ensemble.spec
    estimates = _estimate(ensemble, rows)
    choices = task.decoder.predict_indices(estimates, ensemble.threshold)

    def support(estimates: np.ndarray, choices: np.ndarray) -> np.ndarray:
        confidence = task.decoder.confidence(estimates, choices)
        if confidence is None:
            return estimates[:, 0]
        confidence = confidence.clip(1e-15, 1 - 1e-15)
        return np.log(confidence / (1 - confidence))

    whole, reasons = support(estimates, choices), [list[Reason]() for _ in rows]
    open_parts = {place: parts for place, row in enumerate(rows) if (parts := _parts(row, spec))}
    while open_parts:
        trials = [(place, group) for place, parts in open_parts.items() for group in _groups(parts)]
        owners = [place for place, _ in trials]
        without = _estimate(ensemble, [_without(rows[place], spec, set(group)) for place, group in trials])
        weights = whole[owners] - support(without, choices[owners])
        strength = weights if task.has_classes else abs(weights)
        open_parts, split = {}, dict.fromkeys(owners, 0)
        for trial in np.argsort(-strength, kind="stable"):
            place, group = trials[trial]
            if len(group) == 1 and strength[trial] > 1e-6:
                reasons[place].append(Reason(group[0], float(weights[trial])))
            elif len(group) > 1 and split[place] < KEPT:
                split[place] += 1
                open_parts.setdefault(place, []).extend(group)
    return [sorted(own, key=lambda reason: -abs(reason.weight)) for own in reasons]


def _estimate(ensemble: Ensemble, rows: Sequence[Texts]) -> np.ndarray:
    members = dict.fromkeys(ensemble.members)
    return ensemble.mean_estimate({each: each.read(ensemble.name, rows).outputs for each in members})


def _texts(row: Texts, spec: TaskSpec) -> dict[str, str]:
    cells = cells_of(row)
    return dict(zip(spec.text_columns, row, strict=True)) | {
        name: str(cells[name]) for name in spec.text_fields if name in cells
    }


def _parts(row: Texts, spec: TaskSpec) -> list[Part]:
    words = [
        Part(name, word.lower()) for name, text in _texts(row, spec).items() for word in WORD.findall(text)
    ]
    cells = [_cell_part(name, cell) for name, cell in cells_of(row).items() if name in spec.table_fields]
    return [*dict.fromkeys(words), *cells]


def _cell_part(column: str, value: Value) -> Part:
    if isinstance(value, float):
        return Part(column, f"{value:.15g}", is_cell=True)
    return Part(column, value, is_cell=True)


def _groups(parts: list[Part]) -> list[list[Part]]:
    words, cells = ([part for part in parts if part.is_cell == side] for side in (False, True))
    size = 1 if len(words) <= AT_ONCE else -(-len(words) // STRETCHES)
    return [words[start : start + size] for start in range(0, len(words), size)] + [[cell] for cell in cells]


def _without(row: Texts, spec: TaskSpec, parts: set[Part]) -> Texts:
    def shortened(name: str, text: str) -> str:
        kept = WORD.sub(lambda word: "" if Part(name, word[0].lower()) in parts else word[0], text)
        return regex.sub(" +", " ", kept).strip()

    texts = {name: shortened(name, text) for name, text in _texts(row, spec).items()}
    cells = {
        name: texts.get(name, cell)
        for name, cell in cells_of(row).items()
        if _cell_part(name, cell) not in parts
    }
    return RowWithFeatures.of(map(texts.__getitem__, spec.text_columns), cells)
