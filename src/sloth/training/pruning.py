"""The rule by which `prune` stops the jobs of a sweep that are clearly behind.

This is successive halving, with a margin for noise. A job pauses at each milestone of its training, as
`pausing.py` does it, and leaves its dev score in its folder. The process that launched it then compares that
score with the other jobs' at the same milestone, and either resumes the job or leaves it stopped.
experiments/pruning_rules.py replays the rule on the learning curves of full grids.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from sloth.console import log
from sloth.data.scores import CORRELATIONS, Scores, main_metric, normalized_score
from sloth.errors import SlothError
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run
from sloth.reports.runs.replacing import complete_replacement, latest_run
from sloth.reports.runs.settings import identity, setting_of
from sloth.reports.wording import points

# For each milestone, as a percentage of a job's steps: by how many standard errors a setting may trail the
# best. The first margin is wider, because settings that tie so early may not have begun to learn.
MARGINS = {10: 1.0, 40: 0.5}
MILESTONES = tuple(MARGINS)
KEPT_ONE_IN = 3  # the best third of the settings go on, however far they trail the very best


class Paused(Exception):
    """Ends a job's fit at a milestone, after its checkpoint and its score have been saved."""


def milestone_scores(metrics: Mapping[str, Any]) -> dict[int, dict[str, Any]]:
    """Return what a job has recorded at each milestone that it has reached.

    Args:
        metrics: The contents of the job's metrics.json.

    Returns:
        For each milestone: the job's `overall` dev score, its `standard_error`, and in `scored_on` a hash of
        the dev rows and the metrics.
    """
    return {int(percent): score for percent, score in metrics.get("milestones", {}).items()}


def score_when_stopped(metrics: Mapping[str, Any]) -> float:
    """Return a job's overall dev score at the last milestone that it has reached.

    Args:
        metrics: The contents of the job's metrics.json.
    """
    scores = milestone_scores(metrics)
    return scores[max(scores)]["overall"]


def standard_error(scores_by_task: Mapping[str, Scores]) -> float:
    """Estimate how much an overall score would change with another sample of as many dev rows."""
    variance = 0.0
    for scores in scores_by_task.values():
        score = min(max(normalized_score(scores), 0.0), 1.0)
        row_variance = score * (1 - score)  # as for an accuracy
        if main_metric(scores) in CORRELATIONS:
            row_variance = (2 * row_variance) ** 2  # that is (1 - r²)², on the scale from 0 to 1
        variance += row_variance / scores["rows"]
    return math.sqrt(variance) / len(scores_by_task)


def stop_if_behind(folder: RunFolder, own_jobs: Collection[str]) -> bool:
    """Compare a job that has paused at a milestone with its sweep's others, and stop it if it is behind.

    Args:
        folder: The job's folder, inside the sweep's.
        own_jobs: The folder names of this command's jobs. Another command's job counts only if it has
            finished, since it may never be continued.

    Returns:
        Whether the job is stopped.
    """
    with folder.locked(wait=True):
        latest = latest_run(folder)
        job = Run.read(latest.path)
        if job.status == "finished":  # by another command, in the meantime
            return False

        reason = why_behind(job, _other_jobs(folder.path, own_jobs))
        if reason is None:
            return False
        log.info(f"Stopped. {reason}")
        latest.record_stop(reason, is_behind=True)
        complete_replacement(folder)
    return True


def why_behind(job: Run, others: Sequence[Run]) -> str | None:
    """Say why a job should stop at its latest milestone, or return None if it should go on.

    Settings are judged by their mean over seeds, and all seeds of a setting share its fate. Stopping only
    the unlucky seeds would flatter the mean of the rest.

    Args:
        job: A job that has paused at a milestone.
        others: The sweep's other jobs. Only those that have reached the same milestone, and have the same
            dev rows and metrics, are compared with it.
    """
    setting = _setting_key(job)
    other_seeds = [run for run in others if _setting_key(run) == setting]
    if any(run.status == "finished" for run in other_seeds):
        return None
    if any(run.is_behind for run in other_seeds):
        return "Its setting is behind, and all seeds of a setting stop together."

    own_scores = milestone_scores(job.metrics)
    if not own_scores:
        return None
    milestone = max(own_scores)
    own_score = own_scores[milestone]
    scores_by_setting: dict[str, list[float]] = {}
    for run in [job, *others]:
        score = milestone_scores(run.metrics).get(milestone)
        if score and score["scored_on"] == own_score["scored_on"]:
            scores_by_setting.setdefault(_setting_key(run), []).append(score["overall"])

    means = [fmean(scores) for scores in scores_by_setting.values()]
    own_mean = fmean(scores_by_setting[setting])
    needed_score = score_to_go_on(means, own_score["standard_error"], milestone)
    if own_mean >= needed_score:
        return None
    over_seeds = ""
    if len(scores_by_setting[setting]) > 1:
        over_seeds = " as a mean over seeds"
    return (
        f"After {milestone}% of the steps its setting scored {points(own_mean)} overall{over_seeds}, "
        f"and the best scored {points(max(means))}. It needed {points(needed_score)} to go on."
    )


def score_to_go_on(scores: Sequence[float], noise: float, milestone: int) -> float:
    """Return the lowest score with which a setting goes on: it is among the best, or close to the very best.

    Args:
        scores: The score of each setting that has reached the milestone.
        noise: The standard error of a score.
        milestone: One of `MILESTONES`.
    """
    best_first = sorted(scores, reverse=True)
    kept_count = math.ceil(len(scores) / KEPT_ONE_IN)
    return min(best_first[kept_count - 1], best_first[0] - MARGINS[milestone] * noise)


def _setting_key(run: Run) -> str:
    return identity(setting_of(run))


def _other_jobs(folder: Path, own_jobs: Collection[str]) -> list[Run]:
    """Read the jobs beside the one in `folder` that it can be compared with."""
    jobs = []
    for config_file in sorted(folder.parent.glob("*/config.yaml")):
        other = config_file.parent
        if other == folder:
            continue
        try:
            run = Run.read(latest_run(RunFolder(other)).path)
        except SlothError:  # it is damaged, or its files are being replaced
            continue
        if run.status == "finished" or (other.name in own_jobs and run.status != "failed"):
            jobs.append(run)
    return jobs
