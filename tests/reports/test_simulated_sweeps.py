"""Sweeps whose true gains are known. `pytest -s` prints the figures in docs/reference-comparisons.md.

A model is right on an example when its skill beats the example's difficulty. The difficulty is partly
shared by all models, partly the setting's own and partly the seed's own; the seed also shifts the skill.
Every simulated sweep draws new dev rows and new seeds.
"""

import numpy as np
import pytest
from scipy import stats

from sloth.reports import intervals
from sloth.reports.comparison.significance import SeedScores, difference, holm, verdict
from sloth.reports.intervals import resampled, scorer

ROWS = 400
SHARED, OWN_SETTING, OWN_SEED = 0.92, 0.25, 0.3  # standard deviations of the parts of the difficulty


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 150)


def true_score(metric, skill, seed_noise):
    difficulty = np.linalg.norm([SHARED, OWN_SETTING, OWN_SEED])
    if metric == "accuracy":
        return stats.norm.cdf(skill / np.hypot(difficulty, seed_noise))
    shifts, weights = np.polynomial.hermite_e.hermegauss(20)
    return np.average(1 / np.hypot(1, difficulty * np.exp(-skill - seed_noise * shifts)), weights=weights)


def sweep(random, skills, seeds, seed_noise, metric="accuracy", luck=0.0) -> list[SeedScores]:
    """`luck` is what each seed adds to the skill of every setting alike."""
    shared, labels = SHARED * random.normal(size=ROWS), random.normal(size=ROWS)
    scorers = []
    for skill, count in zip(skills, seeds, strict=True):
        of_setting = shared + OWN_SETTING * random.normal(size=ROWS)
        for own_skill in skill + luck + seed_noise * random.normal(size=count):
            difficulty = of_setting + OWN_SEED * random.normal(size=ROWS)
            if metric == "accuracy":
                scorers.append(scorer(metric, np.ones(ROWS), difficulty < own_skill))
            else:
                scorers.append(scorer(metric, labels, labels + difficulty * np.exp(-own_skill)))
    observed = np.array([score(np.ones((1, ROWS)))[0] for score in scorers])
    draws = resampled(scorers, ROWS, seed=random.integers(2**32))
    return [
        SeedScores(observed[runs], draws[:, runs])
        for runs in np.split(range(sum(seeds)), np.cumsum(seeds)[:-1])
    ]


def verdicts(baseline, *settings) -> list[str]:
    found = [difference(setting, baseline) for setting in settings]
    return list(map(verdict, found, holm([each.p for each in found])))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("metric", "seeds", "seed_noise"),
    [
        ("accuracy", (3, 3), 0.0),
        ("accuracy", (3, 3), 0.05),
        ("accuracy", (3, 3), 0.3),
        ("accuracy", (2, 2), 0.05),
        ("accuracy", (3, 1), 0.05),
        ("pearson", (3, 3), 0.05),
    ],
)
def test_the_interval_covers_the_true_gain_about_95_times_in_100(metric, seeds, seed_noise):
    random = np.random.default_rng(0)
    truth = true_score(metric, 0.4, seed_noise) - true_score(metric, 0.3, seed_noise)
    found = [difference(*sweep(random, (0.4, 0.3), seeds, seed_noise, metric)) for _ in range(1000)]
    coverage = np.mean([each.low <= truth <= each.high for each in found])
    print(f"\n{metric}, seeds {seeds}, seed noise {seed_noise}: covers {coverage:.1%}")
    assert 0.93 <= coverage <= 0.98


@pytest.mark.slow
@pytest.mark.parametrize("shared_noise", [0.0, 0.3])
def test_pairing_seeds_covers_as_often_and_is_sharper_where_they_share_their_luck(shared_noise):
    random, seed_noise = np.random.default_rng(4), 0.05
    noise = np.hypot(seed_noise, shared_noise)
    truth = true_score("accuracy", 0.4, noise) - true_score("accuracy", 0.3, noise)
    sweeps = [
        sweep(random, (0.4, 0.3), (3, 3), seed_noise, luck=shared_noise * random.normal(size=3))
        for _ in range(1000)
    ]
    paired, apart = ([difference(*each, pairing) for each in sweeps] for pairing in (True, False))
    coverage = np.mean([each.low <= truth <= each.high for each in paired])
    width = np.median(
        [(ours.high - ours.low) / (other.high - other.low) for ours, other in zip(paired, apart, strict=True)]
    )
    print(f"\npaired, shared seed noise {shared_noise}: covers {coverage:.1%}, {width:.2f} as wide")
    assert 0.93 <= coverage <= 0.98
    assert (width < 0.5) == bool(shared_noise)


@pytest.mark.slow
@pytest.mark.parametrize(("settings", "seed_noise"), [(2, 0.05), (2, 0.3), (8, 0.05)])
def test_equal_settings_are_called_different_at_most_about_5_times_in_100(settings, seed_noise):
    random = np.random.default_rng(1)
    sweeps = [verdicts(*sweep(random, [0.3] * settings, [3] * settings, seed_noise)) for _ in range(1000)]
    alarms = np.mean([bool({"better", "worse"} & set(each)) for each in sweeps])
    uncorrected = np.mean([set(each) != {"within noise"} for each in sweeps])
    print(f"\n{settings} equal, seed noise {seed_noise}: {alarms:.1%} alarms, {uncorrected:.1%} uncorrected")
    assert alarms <= 0.06


@pytest.mark.slow
def test_a_planted_gain_is_found_among_equal_settings():
    random = np.random.default_rng(2)
    sweeps = [verdicts(*sweep(random, [0.3, 0.6, 0.3, 0.3], [3] * 4, 0.05)) for _ in range(300)]
    power = np.mean([each[0] == "better" for each in sweeps])
    gain = true_score("accuracy", 0.6, 0.05) - true_score("accuracy", 0.3, 0.05)
    print(f"\na gain of {100 * gain:.1f} points is found {power:.1%} of the time")
    assert power >= 0.8


@pytest.mark.slow
def test_one_seed_on_each_side_never_gives_a_winner():
    random = np.random.default_rng(3)
    found = [verdicts(*sweep(random, [0.3, 0.3], [1, 1], 0.3))[0] for _ in range(300)]
    print(
        f"\none seed: dev noise alone calls {found.count('needs seeds') / 300:.1%} of equal pairs different"
    )
    assert set(found) == {"within noise", "needs seeds"}


def test_holm_steps_down():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])


def test_with_no_example_noise_it_is_welchs_test():
    ours, theirs = np.array([0.80, 0.83, 0.81]), np.array([0.70, 0.78, 0.75, 0.77])
    found = difference(*(SeedScores(scores, np.tile(scores, (5, 1))) for scores in (ours, theirs)))
    welch = stats.ttest_ind(ours, theirs, equal_var=False)
    assert (found.low, found.high, found.p) == pytest.approx((*welch.confidence_interval(), welch.pvalue))


def test_paired_and_with_no_example_noise_it_is_the_paired_t_test():
    ours, theirs = np.array([0.80, 0.83, 0.81]), np.array([0.70, 0.78, 0.75])
    found = difference(
        *(SeedScores(scores, np.tile(scores, (5, 1))) for scores in (ours, theirs)), paired=True
    )
    student = stats.ttest_rel(ours, theirs)
    assert (found.low, found.high, found.p) == pytest.approx((*student.confidence_interval(), student.pvalue))
