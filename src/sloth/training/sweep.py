"""Running a sweep's jobs, with one folder for each distinct model, and ranking them at the end."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from sloth.config.composing import make_settings, parsed_values
from sloth.config.keys import with_values
from sloth.config.own_code import code_checksums
from sloth.config.settings import Settings, fingerprint
from sloth.console import log, shell_word, stdout
from sloth.errors import SlothError
from sloth.models.backbones.architecture import STATIC
from sloth.models.planning.idle_keys import IdleKeysError
from sloth.models.planning.plan import without_data
from sloth.models.store.hub import AUTO
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run
from sloth.reports.runs.replacing import latest_run
from sloth.reports.runs.settings import describe
from sloth.reports.summary import sweep_table
from sloth.reports.wording import clip, one_line, without_folders
from sloth.training.ledger import ENDINGS, Event, Ledger
from sloth.training.parallel import SharedMachine
from sloth.training.pruning import MILESTONES, milestone_scores, score_when_stopped, stop_if_behind
from sloth.training.run import Job
from sloth.training.worker import launch

MAX_WANDB_NAME_LENGTH = 128


def run_job(config: dict[str, Any], sweep_dir: Path, overrides: Sequence[str] = ()) -> float:
    """Train one job of a sweep, or continue it, or find that it has finished already.

    Args:
        config: The job's config, as plain data.
        sweep_dir: The sweep's folder, in which the job gets its own.
        overrides: The job's overrides, from which it gets its name.

    Returns:
        The overall dev score, for a sweeper to maximise. A failed job gives 0, so that the others go on.
        One that `prune` has stopped gives its score minus 1, which ranks it below every finished job.

    Raises:
        Interrupted: If a signal stops the sweep.
    """
    ledger = Ledger.current()
    if ledger is None:
        raise SlothError("A sweep needs the callback in hydra.callbacks.ledger. Leave that key as it is.")
    swept = {key: value for key, value in parsed_values(overrides).items() if key in ledger.swept_keys}
    log.info(f"\n=== {one_line(_job_name(swept)) or 'The only job'} ===")

    # A job that SLURM has put back in the queue has overwritten the earlier run already.
    overwrites = config["overwrite"] and not int(os.environ.get("SLURM_RESTART_COUNT", 0))
    config = config | {"output_dir": str(sweep_dir), "overwrite": overwrites, "resume": not overwrites}
    if SharedMachine.current():  # the bars of several jobs would draw over each other
        config = with_values(config, {"trainer.enable_progress_bar": False})

    while True:
        try:
            return _train(_with_wandb_names(config, sweep_dir, swept), sweep_dir, ledger)
        except IdleKeysError as idle:
            # With those keys at their defaults, the jobs that differ only in them share one folder.
            log.info(str(idle))
            config = with_values(config, idle.defaults)
            swept = {key: value for key, value in swept.items() if key not in idle.defaults}


def later_rounds() -> Iterator[Path]:
    """Start a further round of a grid for each milestone at which `prune` has paused some of its jobs.

    Yields:
        The sweep's folder, in which the caller must have Hydra launch the same jobs again.
    """
    for number, milestone in enumerate(MILESTONES, start=2):
        ledger = Ledger.current()
        if ledger is None or not ledger.has_paused_jobs:
            return
        log.info(f"\nComparing the jobs at {milestone}%, and continuing those that are not clearly behind.")
        ledger.start_round(number)
        yield ledger.path.parent


def drop_shared_results() -> None:
    """Delete what a sweep's jobs have left for each other. It can be large, and no later command reads it."""
    ledger = Ledger.current()
    if ledger:
        shutil.rmtree(ledger.shared_results, ignore_errors=True)


def finish_sweep() -> None:
    """Print the ranked table of this command's jobs, if it was a sweep.

    Raises:
        SlothError: If any job neither finished nor was stopped by `prune`.
    """
    ledger = Ledger.current()
    if ledger is None:
        return
    events_by_job = ledger.events()
    ledger.close()
    all_events = {event for events in events_by_job.values() for event in events}
    if not all_events or ("followed" in all_events and "failed" not in all_events):
        return  # torchrun or SLURM gave the same command to a first process, which prints the table

    sweep_dir = ledger.path.parent
    folders = [latest_run(RunFolder(sweep_dir / job)) for job in sorted(events_by_job)]
    # A job that failed to replace an earlier run is listed as failed, under its own folder's name.
    runs = [replace(Run.read(folder.path), folder=folder.final_path) for folder in folders]
    stdout.print(sweep_table(runs))
    log.info(f"Which differences hold? sloth compare {shell_word(sweep_dir)}")

    unfinished = [job for job, events in events_by_job.items() if not events & {"finished", "stopped"}]
    if unfinished:
        raise SlothError(
            f"{len(unfinished)} of {len(events_by_job)} jobs did not finish. To try only those again, "
            f"repeat the command with hydra.sweep.dir={shell_word(sweep_dir)}"
        )


def _train(config: dict[str, Any], sweep_dir: Path, ledger: Ledger) -> float:
    """Train a job in the folder that its settings lead to, and return its score."""
    stem = f"{config['dataset']['name']}-{config['model']['name']}-seed{config['seed']}"
    try:
        settings = make_settings(config)
        planned = without_data(settings)
        folder = RunFolder(sweep_dir / f"{stem}-{_result_fingerprint(settings, planned)}")
    except SlothError as error:
        folder = RunFolder(sweep_dir / f"{stem}-{fingerprint(config | {'output_dir': None})}")
        _record_failure(folder, _without(config, ("recipes", "typed", "repeats", "prune")), error, ledger)
        return 0.0

    name = folder.path.name
    location = {"output_dir": str(folder.path)}
    with _turn_on_machine(name, settings) as environment:
        events = ledger.events_of(name)  # from an earlier round, or an equivalent job that came first
        if "stopped" in events:
            log.info(f"It is stopped already, in {folder.path}.")
        elif events & ENDINGS:
            log.info(f"Nothing is left to train: the job with these settings is in {folder.path}.")
        else:
            ledger.record(name, "started")
            job = Job(settings.model_copy(update=location), in_sweep=True)
            if "paused" in events:
                job = _resumed(job)
            try:
                ledger.record(name, _advance(job, environment, ledger))
            except IdleKeysError:
                ledger.forget(name)
                raise
            except SlothError as error:
                _record_failure(folder, planned.as_dict() | location, error, ledger)
    return _score_for_sweeper(folder, ledger.events_of(name))


def _advance(job: Job, environment: Mapping[str, str], ledger: Ledger) -> Event:
    """Train a job to its end or, with `prune`, until it has to wait for the next round or is behind."""
    folder = RunFolder(job.settings.output_dir)
    recorded = {}
    if not job.settings.overwrite:
        recorded = latest_run(folder).metrics
    if not job.settings.prune or recorded.get("status") == "finished":
        _launch(job, environment, ledger)
        return "finished"
    if recorded.get("is_behind"):
        log.info(f"It is stopped already. {recorded['error']}")
        return "stopped"

    reached = milestone_scores(recorded)
    for round_number, milestone in enumerate(MILESTONES, start=1):
        if milestone not in reached:
            _launch(replace(job, pause_at=milestone), environment, ledger)
            if milestone not in milestone_scores(latest_run(folder).metrics):
                return "finished"  # it ended before the milestone, or has no dev set to be judged on
        if ledger.round == round_number:
            if milestone in reached:
                log.info(f"It has reached {milestone}% of its steps already.")
            return "paused"
        has_gone_on = any(later > milestone for later in reached)
        if not has_gone_on and stop_if_behind(folder, ledger.events().keys()):
            return "stopped"
        job = _resumed(job)
    _launch(job, environment, ledger)
    return "finished"


def _launch(job: Job, environment: Mapping[str, str], ledger: Ledger) -> None:
    is_first_process = launch(job, environment)
    if not is_first_process:
        ledger.record(Path(job.settings.output_dir).name, "followed")


def _resumed(job: Job) -> Job:
    return replace(job, settings=job.settings.model_copy(update={"resume": True, "overwrite": False}))


def _score_for_sweeper(folder: RunFolder, events: Collection[str]) -> float:
    if "failed" in events:
        return 0.0
    if "stopped" in events:
        return score_when_stopped(latest_run(folder).metrics) - 1
    return folder.metrics.get("overall", 0.0)


def _result_fingerprint(settings: Settings, planned: Settings) -> str:
    """Hash what decides a job's result, so that equal jobs share a folder, even across commands."""
    recipe = planned.recipe()
    if settings.dataset.is_users and settings.backbone.name == AUTO:  # the data will decide the backbone
        recipe["backbone"]["name"] = STATIC if settings.backbone.static else AUTO
    return fingerprint(recipe | code_checksums(planned))


def _turn_on_machine(job: str, settings: Settings) -> AbstractContextManager[dict[str, str]]:
    """Hold this job's share of the machine if jobs run side by side, and give its environment variables."""
    machine = SharedMachine.current()
    if machine is None:
        return nullcontext({})
    return machine.turn(job, settings.trainer.devices)


def _record_failure(folder: RunFolder, config: dict[str, Any], error: SlothError, ledger: Ledger) -> None:
    log.info(f"error: {folder.path} failed: {error}")
    # The table must show a job that never trained, but not at the cost of an earlier attempt's record.
    if not (folder.path / "config.yaml").exists():
        folder.write_config(config)
        folder.record_end(error)
    ledger.record(folder.path.name, "failed")


def _with_wandb_names(config: dict[str, Any], sweep_dir: Path, swept: Mapping[str, Any]) -> dict[str, Any]:
    """Name the job by its swept keys, and group it with its other seeds, unless the user chose names."""
    wandb = config["wandb"]
    name = clip(_job_name(swept), MAX_WANDB_NAME_LENGTH) or None
    setting = _job_name(_without(swept, ("seed",)))
    group = clip(f"{sweep_dir.resolve().name} {setting}", MAX_WANDB_NAME_LENGTH)
    return with_values(config, {"wandb.name": wandb["name"] or name, "wandb.group": wandb["group"] or group})


def _job_name(swept: Mapping[str, Any]) -> str:
    return without_folders(describe(dict(swept)))


def _without(values: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key not in keys}
