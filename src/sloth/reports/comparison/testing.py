"""Testing each row of a comparison against its baseline, over both the seeds and the choice of rows."""

import zlib
from collections.abc import Sequence

import numpy as np

from sloth.data.scores import from_0_to_1
from sloth.errors import SlothError
from sloth.reports.comparison.groups import Result, ScoredSet
from sloth.reports.comparison.significance import Difference, SeedScores, difference, holm, verdict
from sloth.reports.comparison.table import ComparisonTable, Row
from sloth.reports.intervals import RESAMPLES, resampled

Draws = dict[tuple[Result, str], np.ndarray]  # a result's score in a metric, on each bootstrap resample


def judge_differences(tables: Sequence[ComparisonTable], pair_seeds: bool) -> list[Row]:
    """Test every row that has a baseline, and give it a verdict that is corrected for all of the tests.

    Args:
        tables: Tables whose rows have their baselines. The rows are changed.
        pair_seeds: Whether to take differences seed by seed, where both sides have the same seeds.

    Returns:
        The rows that could be tested.

    Raises:
        SlothError: If two runs' predictions are for different rows, though their checksums agree.
    """
    draws: Draws = {}
    resampled_parts: set[tuple[ScoredSet, str]] = set()
    for table in tables:
        if not table.is_combined and len(table.rows) > 1 and table.can_resample:
            draws |= _resample(table)
            resampled_parts.update(table.metrics.items())

    tests: list[tuple[ComparisonTable, Row, Difference]] = []
    for table in tables:
        # A combined score is resampled through its parts, if those have tables of their own.
        covers_rows = table.can_resample and resampled_parts.issuperset(table.metrics.items())
        if covers_rows:
            scores = {row: _over_rows_and_seeds(table, row, draws) for row in table.rows}
        else:
            scores = {row: _over_seeds(row) for row in table.rows}

        for row in table.rows:
            if row.baseline is None:
                continue
            row_scores = scores[row]
            baseline_scores = scores[row.baseline]
            if not (row_scores and baseline_scores):
                row.verdict = "not tested"
                continue
            row.covers_rows = covers_rows
            row.is_paired = pair_seeds and row.seeds == row.baseline.seeds
            tests.append((table, row, difference(row_scores, baseline_scores, row.is_paired)))

    corrected_p_values = holm([gain.p for _, _, gain in tests])
    for (table, row, gain), corrected_p in zip(tests, corrected_p_values, strict=True):
        row.difference = gain
        row.corrected_p = corrected_p
        row.verdict = verdict(gain, corrected_p, _sign_of_improvement(table))
    return [row for _, row, _ in tests]


def _sign_of_improvement(table: ComparisonTable) -> int:
    if table.lower_is_better:
        return -1
    if table.has_direction:
        return 1
    return 0


def _resample(table: ComparisonTable) -> Draws:
    """Score every run of a table on the same bootstrap resamples of the rows, or of their groups."""
    scorers = {}
    first_run = None
    first_ids = None
    group_ids = None
    for result in table.results():
        predictions = result.run.predictions(result.key, result.split)
        if not predictions:
            continue
        if first_run is None:
            first_run = result.run
            first_ids = predictions.ids
        if predictions.ids != first_ids:
            raise SlothError(
                f"The {table.subject} predictions in {result.run.folder} and {first_run.folder} are for "
                "different examples, though their checksums agree. Restore the one that was edited."
            )
        group_ids = group_ids or predictions.group_ids
        scorer = predictions.scorer(table.metric)
        if scorer:
            scorers[result, table.metric] = scorer
    if not scorers:
        return {}

    # Each set has a seed of its own, so that the parts of a combined score are resampled independently.
    seed = zlib.crc32(table.subject.encode())
    scores = resampled(list(scorers.values()), table.examples, seed, group_ids)  # [resamples, runs]
    return dict(zip(scorers, np.nan_to_num(scores).T, strict=True))


def _over_rows_and_seeds(table: ComparisonTable, row: Row, draws: Draws) -> SeedScores | None:
    """Gather each seed's resampled scores, or return None if a run has no predictions."""
    by_set = []
    for scored_set, metric in table.metrics.items():
        results = row.results[scored_set]
        if any((result, metric) not in draws for result in results):
            return None
        scores = np.column_stack([draws[result, metric] for result in results])  # [resamples, seeds]
        if table.is_overall:
            scores = from_0_to_1(metric, scores)
        by_set.append(scores)
    return SeedScores(np.array(row.scores), np.mean(by_set, axis=0))


def _over_seeds(row: Row) -> SeedScores | None:
    """Gather a row's scores for a test over seeds alone, or return None if it has fewer than two.

    Its resamples are all alike, which makes `difference` Welch's test.
    """
    if len(row.scores) < 2:
        return None
    scores = np.array(row.scores)
    return SeedScores(scores, np.tile(scores, (RESAMPLES, 1)))
