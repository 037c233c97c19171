"""How much of a score survives typos, changes of case and dropped words."""

import random
import re
from collections.abc import Callable, Iterable, Sequence

from sloth.data.examples import Examples
from sloth.data.scores import RANKING_METRICS, Scores
from sloth.data.tables.names import LONG_WORD
from sloth.inference.ensemble import Ensemble
from sloth.models.tasks.thresholds import scored_indices
from sloth.reports.intervals import Scorer, changes_from_first, scorer
from sloth.runtime.rows import RowWithFeatures, Texts, cells_of

SHARE = 0.1  # of a text's words, and one at least


def with_typos(text: str, draw: random.Random) -> str:
    """Two letters swapped, one lost or one doubled."""
    for word in _some(LONG_WORD.finditer(text), draw):
        at = draw.randrange(word.start() + 1, word.end() - 1)
        a, b = text[at], text[at + 1]
        text = text[:at] + draw.choice([b + a, b, a + a + b]) + text[at + 2 :]
    return text


def in_another_case(text: str, draw: random.Random) -> str:
    return draw.choice(
        [each for each in (text.upper(), text.lower(), text.title()) if each != text] or [text]
    )


def with_words_dropped(text: str, draw: random.Random) -> str:
    words = list(re.finditer(r"\S+\s*", text))
    for word in _some(words, draw) if len(words) > 1 else ():
        text = text[: word.start()] + text[word.end() :]
    return text.strip()


NOISES: dict[str, Callable[[str, random.Random], str]] = {
    "typos": with_typos,
    "case": in_another_case,
    "dropped_words": with_words_dropped,
}


def noisy(rows: Sequence[Texts], noise: str) -> list[Texts]:
    """The text alone decides, so that every model meets the same mistakes."""
    return [
        RowWithFeatures.of((NOISES[noise](text, random.Random(text)) for text in row), cells_of(row))
        for row in rows
    ]


def _some(words: Iterable[re.Match[str]], draw: random.Random) -> list[re.Match[str]]:
    """The last first, so that changing one does not move the others."""
    found = list(words)
    chosen = draw.sample(found, min(max(round(SHARE * len(found)), 1), len(found)))
    return sorted(chosen, key=lambda word: -word.start())


def scorers_under_noise(ensemble: Ensemble, examples: Examples) -> list[Scorer]:
    """Of the main metric: on the texts as they are, then under each of NOISES."""
    task = ensemble.task
    y_true = task.label_kind.y_true(examples.labels or [])

    def scorer_on(rows: list[Texts]) -> Scorer:
        estimates = ensemble.estimate(rows).estimates
        choices = scored_indices(task.label_kind, estimates, ensemble.threshold)
        answers = estimates if task.metric in RANKING_METRICS else choices
        return scorer(task.metric, y_true, answers, estimates.shape[1])

    return [scorer_on(examples.texts), *(scorer_on(noisy(examples.texts, noise)) for noise in NOISES)]


def measure_robustness(ensemble: Ensemble, examples: Examples) -> dict[str, Scores]:
    """For each noise the main score, and its change from the clean one, with an interval paired by row."""
    scorers = scorers_under_noise(ensemble, examples)
    (clean, *scores), ends = changes_from_first(scorers, len(examples), examples.group_ids)
    return {
        noise: {"score": score, "change": score - clean, "interval": interval}
        for noise, score, interval in zip(NOISES, scores, ends, strict=True)
    }
