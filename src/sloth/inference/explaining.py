"""Why a model answers as it does: what its answer loses when each word or cell is left out."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import regex

from sloth.inference.ensemble import Ensemble
from sloth.runtime.labels import JOINER
from sloth.runtime.rows import RowWithFeatures, Texts, Value, cells_of
from sloth.runtime.task_spec import TaskSpec
from sloth.runtime.words import LETTER, UNSPACED

# A word with any apostrophes inside it, one character of a script without spaces, or a symbol.
WORD = regex.compile(
    rf"{LETTER}(?:[{LETTER}\p{{M}}]|['’](?={LETTER}))*|{UNSPACED}\p{{M}}*|\p{{So}}", regex.V1
)
SHOWN_REASONS = 5  # in the column `because`
ROWS_AT_ONCE = 32
SMALLEST_WEIGHT = 1e-6

# Each trial costs a pass through the model. So the distinct words of a long row are first left out in
# GROUP_COUNT groups, and only the strongest groups are split further.
MOST_SINGLE_WORDS = 48
GROUP_COUNT = 16
GROUPS_SPLIT = 4

# A pass over a very long text is itself slow, so the trials are made on its most telling passages.
LONG_TEXT_WORDS = 1000
PASSAGE_WORDS = 100
PASSAGES_KEPT = 4


class Part(NamedTuple):
    """A word or a cell of a row, which is left out to measure its effect on the prediction.

    A word is left out wherever it stands in one text.
    """

    column: str
    word: str
    is_cell: bool = False


class Reason(NamedTuple):
    """A word or cell of a row, and how much the prediction's log-odds or score falls without it."""

    part: Part
    weight: float


def explain(ensemble: Ensemble, rows: Sequence[Texts]) -> Iterator[list[Reason]]:
    """Find the words and cells that most affect each row's prediction, by leaving them out in turn.

    Args:
        ensemble: The models that answer.
        rows: Rows that the task's schema has read.

    Yields:
        Each row's reasons, the strongest first. For a class, they are only what speaks for it.
    """
    for start in range(0, len(rows), ROWS_AT_ONCE):
        yield from _explain_together(ensemble, rows[start : start + ROWS_AT_ONCE])


def because(reasons: Sequence[Reason]) -> str:
    """Join the words and cells that most affected a prediction into one cell of a prediction file."""
    names = []
    for part, _ in reasons:
        name = f"{part.column}={part.word}" if part.is_cell else part.word
        names.append(name.replace(JOINER, " "))
    return JOINER.join(list(dict.fromkeys(names))[:SHOWN_REASONS])


def _explain_together(ensemble: Ensemble, rows: Sequence[Texts]) -> list[list[Reason]]:
    spec = ensemble.spec
    estimates = _estimate(ensemble, rows)
    y_pred = ensemble.decoder.predict_indices(estimates, ensemble.threshold)
    if any(member.spec.has_windows for member in ensemble.members):
        rows = [_telling_passages(ensemble, row, answer) for row, answer in zip(rows, y_pred, strict=True)]
        estimates = _estimate(ensemble, rows)
    full_support = _support(ensemble, estimates, y_pred)

    reasons: list[list[Reason]] = [[] for _ in rows]
    untested = {index: _parts(row, spec) for index, row in enumerate(rows)}
    while any(untested.values()):
        trials = [(index, group) for index, parts in untested.items() for group in _groups(parts)]
        indices = [index for index, _ in trials]
        shortened = [_without(rows[index], spec, set(group)) for index, group in trials]
        weights = full_support[indices] - _support(ensemble, _estimate(ensemble, shortened), y_pred[indices])
        strengths = weights if spec.classes else abs(weights)

        untested = {index: [] for index in indices}
        groups_split = dict.fromkeys(indices, 0)
        for trial in np.argsort(-strengths, kind="stable"):
            index, group = trials[trial]
            if len(group) == 1 and strengths[trial] > SMALLEST_WEIGHT:
                reasons[index].append(Reason(group[0], float(weights[trial])))
            elif len(group) > 1 and groups_split[index] < GROUPS_SPLIT:
                groups_split[index] += 1
                untested[index] += group
    return [sorted(row_reasons, key=lambda reason: -abs(reason.weight)) for row_reasons in reasons]


def _estimate(ensemble: Ensemble, rows: Sequence[Texts]) -> np.ndarray:
    readings = ensemble.read(rows)
    return ensemble.mean_estimate({member: reading.outputs for member, reading in readings.items()})


def _support(ensemble: Ensemble, estimates: np.ndarray, y_pred: np.ndarray) -> np.ndarray:
    """Return the log-odds of each row's given answer, or the score of a task that has no classes."""
    confidence = ensemble.decoder.confidence(estimates, y_pred)
    if confidence is None:
        return estimates[:, 0]
    confidence = confidence.clip(1e-15, 1 - 1e-15)
    return np.log(confidence / (1 - confidence))


def _telling_passages(ensemble: Ensemble, row: Texts, answer: np.ndarray) -> Texts:
    """Shorten each very long text of a row to the passages that best support its prediction alone."""
    spec = ensemble.spec
    texts = _texts(row, spec)
    passages = {name: _passages(text) for name, text in texts.items()}
    long_names = [name for name in texts if len(passages[name]) * PASSAGE_WORDS > LONG_TEXT_WORDS]
    if not long_names:
        return row

    texts |= {name: passages[name][0] for name in long_names}  # until each has had its turn
    for name in long_names:
        trials = [_with_texts(row, spec, texts | {name: passage}) for passage in passages[name]]
        support = _support(ensemble, _estimate(ensemble, trials), np.array([answer] * len(trials)))
        if not spec.classes:  # a score is moved in both directions
            support = abs(support - np.median(support))
        kept = np.sort(np.argsort(-support, kind="stable")[:PASSAGES_KEPT])
        texts[name] = " ".join(passages[name][index] for index in kept)
    return _with_texts(row, spec, texts)


def _passages(text: str) -> list[str]:
    starts = [word.start() for word in WORD.finditer(text)][PASSAGE_WORDS::PASSAGE_WORDS]
    return [text[start:end].strip() for start, end in zip([0, *starts], [*starts, len(text)], strict=True)]


def _texts(row: Texts, spec: TaskSpec) -> dict[str, str]:
    """Return a row's texts and its filled text fields, by column."""
    cells = cells_of(row)
    texts = dict(zip(spec.text_columns, row, strict=True))
    return texts | {
        name: cell for name, cell in cells.items() if name in spec.text_fields and isinstance(cell, str)
    }


def _with_texts(row: Texts, spec: TaskSpec, texts: dict[str, str], dropped: Sequence[str] = ()) -> Texts:
    """Rebuild a row with other texts and text fields, and without the cells of the `dropped` columns."""
    cells = {name: texts.get(name, cell) for name, cell in cells_of(row).items() if name not in dropped}
    return RowWithFeatures.of([texts[name] for name in spec.text_columns], cells)


def _parts(row: Texts, spec: TaskSpec) -> list[Part]:
    texts = _texts(row, spec)
    words = []
    for column, text in texts.items():
        words += [Part(column, word.lower()) for word in WORD.findall(text)]
    cells = [
        _cell_part(name, cell)
        for name, cell in cells_of(row).items()
        if name in spec.fields and name not in texts
    ]
    return [*dict.fromkeys(words), *cells]


def _cell_part(column: str, value: Value) -> Part:
    if isinstance(value, float):
        return Part(column, f"{value:.15g}", is_cell=True)
    return Part(column, value, is_cell=True)


def _groups(parts: list[Part]) -> list[list[Part]]:
    """Group a row's words so that a long text needs fewer ablations. Each cell is a group of its own."""
    words = [part for part in parts if not part.is_cell]
    size = 1
    if len(words) > MOST_SINGLE_WORDS:
        size = math.ceil(len(words) / GROUP_COUNT)
    word_groups = [words[start : start + size] for start in range(0, len(words), size)]
    return word_groups + [[part] for part in parts if part.is_cell]


def _without(row: Texts, spec: TaskSpec, parts: set[Part]) -> Texts:
    def without_words(column: str, text: str) -> str:
        kept = WORD.sub(lambda word: "" if Part(column, word[0].lower()) in parts else word[0], text)
        return regex.sub(" +", " ", kept).strip()

    texts = {column: without_words(column, text) for column, text in _texts(row, spec).items()}
    return _with_texts(row, spec, texts, dropped=[part.column for part in parts if part.is_cell])
