"""How much of a model's score survives typos, changes of case and dropped words."""

import random
import re
from collections.abc import Callable, Iterable, Sequence

from sloth.data.examples import Examples
from sloth.data.scores import RANKING_METRICS, Scores
from sloth.data.tables.names import LONG_WORD
from sloth.inference.ensemble import Ensemble
from sloth.reports.intervals import Scorer, changes_from_first, scorer
from sloth.runtime.rows import RowWithFeatures, Texts, cells_of

SHARE = 0.1  # of a text's words that are changed. At least one always is


def with_typos(text: str, generator: random.Random) -> str:
    """Put a typo into some of a text's long words: two letters swapped, one left out or one doubled."""
    for word in _sample_words(LONG_WORD.finditer(text), generator):
        position = generator.randrange(word.start() + 1, word.end() - 1)
        first = text[position]
        second = text[position + 1]
        typo = generator.choice([second + first, second, first + first + second])
        text = text[:position] + typo + text[position + 2 :]
    return text


def in_another_case(text: str, generator: random.Random) -> str:
    """Rewrite a text in upper, lower or title case, choosing among those that change it."""
    variants = [variant for variant in (text.upper(), text.lower(), text.title()) if variant != text]
    return generator.choice(variants or [text])


def with_words_dropped(text: str, generator: random.Random) -> str:
    """Remove some of a text's words, unless it has only one."""
    words = list(re.finditer(r"\S+\s*", text))
    if len(words) > 1:
        for word in _sample_words(words, generator):
            text = text[: word.start()] + text[word.end() :]
    return text.strip()


NOISES: dict[str, Callable[[str, random.Random], str]] = {
    "typos": with_typos,
    "case": in_another_case,
    "dropped_words": with_words_dropped,
}


def noisy(rows: Sequence[Texts], noise: str) -> list[Texts]:
    """Add one kind of noise to the rows' texts. Each text is its own seed, so every model gets the same.

    Args:
        rows: The clean rows.
        noise: A name in `NOISES`.

    Returns:
        The noisy rows, with their other cells unchanged.
    """
    add_noise = NOISES[noise]
    return [
        RowWithFeatures.of((add_noise(text, random.Random(text)) for text in row), cells_of(row))
        for row in rows
    ]


def _sample_words(words: Iterable[re.Match[str]], generator: random.Random) -> list[re.Match[str]]:
    """Draw the words to change. The last comes first, so that changing one does not move the others."""
    candidates = list(words)
    count = max(round(SHARE * len(candidates)), 1)
    chosen = generator.sample(candidates, min(count, len(candidates)))
    return sorted(chosen, key=lambda word: -word.start())


def scorers_under_noise(ensemble: Ensemble, examples: Examples) -> list[Scorer]:
    """Run a model on clean and noisy texts, and build a bootstrap scorer of its main metric for each.

    Args:
        ensemble: The model.
        examples: Labelled rows.

    Returns:
        The scorer of the clean texts, and then one for each of `NOISES`.
    """
    label_kind = ensemble.task.label_kind
    y_true = label_kind.y_true(examples.labels or [])

    def scorer_on(rows: list[Texts]) -> Scorer:
        estimates = ensemble.estimate(rows).estimates
        answers = estimates
        if label_kind.metric not in RANKING_METRICS:
            answers = ensemble.decoder.predict_indices(estimates, ensemble.threshold)
        return scorer(label_kind.metric, y_true, answers, estimates.shape[1], is_binary=label_kind.is_binary)

    return [scorer_on(examples.texts), *(scorer_on(noisy(examples.texts, noise)) for noise in NOISES)]


def measure_robustness(ensemble: Ensemble, examples: Examples) -> dict[str, Scores]:
    """Measure how much each kind of noise costs a model's main score.

    Args:
        ensemble: The model.
        examples: Labelled rows.

    Returns:
        For each noise the `score`, its `change` from the clean score, and the change's paired `interval`.
    """
    scorers = scorers_under_noise(ensemble, examples)
    (clean_score, *scores), intervals = changes_from_first(scorers, len(examples), examples.group_ids)
    return {
        noise: {"score": score, "change": score - clean_score, "interval": interval}
        for noise, score, interval in zip(NOISES, scores, intervals, strict=True)
    }
