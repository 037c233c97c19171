"""How much of a score survives typos, changes of case and dropped words."""

import numpy as np

from sloth.analysis.intervals import Scorer, resampled, scorer
from sloth.data.examples import Examples, Texts
from sloth.data.scores import RANKING_METRICS, Scores
from sloth.inference.ensemble import Ensemble
from sloth.inference.evaluation import scored_choices
from sloth.inference.noise import NOISES, noisy


def scorers_under_noise(ensemble: Ensemble, examples: Examples) -> list[Scorer]:
    """Of the main metric: on the texts as they are, then under each of NOISES."""
    task, labels = ensemble.task, examples.labels or []
    targets = task.targets(labels).numpy() if task.spec.classes else np.array(labels, dtype=float)

    def scorer_on(rows: list[Texts]) -> Scorer:
        estimates = ensemble.estimate(rows).estimates
        answers = estimates if task.metric in RANKING_METRICS else scored_choices(ensemble, estimates)
        return scorer(task.metric, targets, answers.numpy(), estimates.shape[1])

    return [scorer_on(examples.texts), *(scorer_on(noisy(examples.texts, noise)) for noise in NOISES)]


def measure_robustness(ensemble: Ensemble, examples: Examples) -> dict[str, Scores]:
    """For each noise the main score, and its change from the clean one, with an interval paired by row."""
    scorers = scorers_under_noise(ensemble, examples)
    clean, *scores = (float(np.nan_to_num(each(np.ones((1, len(examples)))))[0]) for each in scorers)
    draws = np.nan_to_num(resampled(scorers, len(examples)))
    ends = np.percentile(draws[:, 1:] - draws[:, :1], [2.5, 97.5], axis=0).T.tolist()
    return {
        noise: {"score": score, "change": score - clean, "interval": interval}
        for noise, score, interval in zip(NOISES, scores, ends, strict=True)
    }
