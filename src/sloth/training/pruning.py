"""The rule by which `prune` stops the jobs of a sweep that are clearly behind.

This is one step of successive halving, with a margin for noise. A job pauses at a milestone early in its
training, as `pausing.py` does it, and leaves its dev score in its folder. The process that launched it then
compares that score with the other jobs', and either resumes the job or leaves it stopped.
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

MILESTONE_PERCENT = 20  # of each job's steps
KEPT_SHARE = 0.25  # the best settings go on, however far they trail the very best


class Paused(Exception):
    """Ends a job's fit at the milestone, after its checkpoint and its score have been saved."""


def milestone_score(run: Run) -> dict[str, Any] | None:
    """Return what a job recorded at the milestone, or None if it has not paused there.

    Args:
        run: The job.

    Returns:
        The job's `overall` dev score, its `standard_error`, and in `scored_on` a hash of the dev rows and
        the metrics.
    """
    return run.metrics.get("milestone")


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
    """Compare a job that has paused at the milestone with its sweep's others, and stop it if it is behind.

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
    """Say why a job should stop at the milestone, or return None if it should go on.

    Settings are judged by their mean over seeds, and all seeds of a setting share its fate. Stopping only
    the unlucky seeds would flatter the mean of the rest.

    Args:
        job: A job that has paused at the milestone.
        others: The sweep's other jobs. Only those with the same dev rows and metrics are compared with it.
    """
    setting = _setting_key(job)
    other_seeds = [run for run in others if _setting_key(run) == setting]
    if any(run.status == "finished" for run in other_seeds):
        return None
    if any(run.is_behind for run in other_seeds):
        return "Another seed of its setting is behind."

    own_score = milestone_score(job)
    if own_score is None:
        return None
    scores_by_setting: dict[str, list[float]] = {}
    for run in [job, *others]:
        score = milestone_score(run)
        if score and score["scored_on"] == own_score["scored_on"]:
            scores_by_setting.setdefault(_setting_key(run), []).append(score["overall"])

    means = sorted(map(fmean, scores_by_setting.values()), reverse=True)
    own_mean = fmean(scores_by_setting[setting])
    kept_count = math.ceil(KEPT_SHARE * len(means))
    is_among_the_best = own_mean >= means[kept_count - 1]
    is_within_noise = own_mean >= means[0] - own_score["standard_error"]
    if is_among_the_best or is_within_noise:
        return None
    return (
        f"After {MILESTONE_PERCENT}% of the steps its setting scored {points(own_mean)} overall, "
        f"and the best scored {points(means[0])}."
    )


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
