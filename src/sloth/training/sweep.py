"""A sweep's jobs: a folder for each distinct model, and a ranked table at the end."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser

from sloth.config.composing import make_settings
from sloth.config.own_code import code_checksums
from sloth.config.settings import fingerprint
from sloth.console import log, shell_word, stdout
from sloth.errors import SlothError
from sloth.files import write_text
from sloth.models.backbones.architecture import STATIC
from sloth.models.planning.plan import without_data
from sloth.models.store.hub import AUTO
from sloth.reports.groups import describe
from sloth.reports.runs.folder import RunFolder
from sloth.reports.runs.reading import Run
from sloth.reports.runs.replacing import latest_run
from sloth.reports.summary import sweep_table
from sloth.reports.wording import clip, one_line, without_folders
from sloth.training.run import Job
from sloth.training.worker import launch

# Names the folder where this command's jobs, wherever they run, leave files that say how they went.
# The sweep's folder alone would not do: other commands may have used it, or be using it now.
LEDGER = "SLOTH_SWEEP_LEDGER"


SWEPT = "SLOTH_SWEEP_KEYS"
NAME_LENGTH = 128  # W&B's limit


def job_name(overrides: Sequence[str], without: str = "") -> str:
    """Those of a job's overrides that its sweep varies."""
    swept = set(os.environ.get(SWEPT, "").split()) - {without}
    parsed = OverridesParser.create().parse_overrides(list(overrides))
    return without_folders(
        describe({each.key_or_group: each.value() for each in parsed if each.key_or_group in swept})
    )


def run_job(config: dict[str, Any], sweep_dir: Path, overrides: Sequence[str] = ()) -> float:
    """The overall dev score, for a sweeper to maximise; if the job failed 0, so that the others go on."""
    # A job that SLURM has put back in the queue has overwritten already.
    overwrites = config["overwrite"] and not int(os.environ.get("SLURM_RESTART_COUNT", 0))
    config = config | {"output_dir": str(sweep_dir), "overwrite": overwrites, "resume": not overwrites}
    name, group = job_name(overrides), f"{sweep_dir.resolve().name} {job_name(overrides, without='seed')}"
    named = {"name": clip(name, NAME_LENGTH) or None, "group": clip(group, NAME_LENGTH)}
    config["wandb"] = config["wandb"] | {key: config["wandb"][key] or value for key, value in named.items()}
    log.info(f"\n=== {one_line(name) or 'The only job'} ===")
    stem = f"{config['dataset']['name']}-{config['model']['name']}-seed{config['seed']}"
    folder = RunFolder(sweep_dir / f"{stem}-{fingerprint(config | {'output_dir': None})}")
    recorded = {key: value for key, value in config.items() if key not in ("recipes", "typed")}
    try:
        settings = make_settings(config)
        filled = without_data(settings)
        # Named by what decides the result: equal jobs meet in one folder, and a grown grid reuses old ones.
        recipe = filled.recipe()
        if settings.dataset.is_users and settings.backbone.name == AUTO:  # the data will decide
            recipe["backbone"]["name"] = STATIC if settings.backbone.static else AUTO
        folder = RunFolder(sweep_dir / f"{stem}-{fingerprint(recipe | code_checksums(filled))}")
        _note(folder, "started")
        place = {"output_dir": str(folder.path)}
        recorded = filled.as_dict() | place
        is_first = launch(Job(settings.model_copy(update=place), in_sweep=True))
    except SlothError as error:
        log.info(f"error: {folder.path} failed: {error}")
        # The table must show a job that never trained, but not at the cost of an earlier attempt's record.
        if not (folder.path / "config.yaml").exists():
            folder.write_config(recorded)
            folder.record_end(error)
        _note(folder, "failed")
        return 0.0
    _note(folder, "finished" if is_first else "followed")
    return folder.metrics.get("overall", 0.0)


def finish_sweep() -> None:
    """Rank this command's jobs, if it was a sweep, and fail if any did."""
    if LEDGER not in os.environ or not (ledger := Path(os.environ.pop(LEDGER))).is_dir():
        return
    outcomes = {job.name: {note.name for note in job.iterdir()} for job in ledger.iterdir()}
    shutil.rmtree(ledger)
    if all(notes == {"started", "followed"} for notes in outcomes.values()):
        return  # torchrun or SLURM gave the same command to a first process, which prints the table
    folders = [latest_run(RunFolder(ledger.parent / name)) for name in sorted(outcomes)]
    # A job that failed to replace an earlier run is listed as failed, under its own folder's name.
    runs = [replace(Run.read(folder.path), folder=folder.final_path) for folder in folders]
    stdout.print(sweep_table(runs))
    log.info(f"Which differences hold? sloth compare {shell_word(ledger.parent)}")
    if unfinished := sum("finished" not in notes for notes in outcomes.values()):
        raise SlothError(
            f"{unfinished} of {len(outcomes)} jobs did not finish. To try only those again, "
            f"repeat the command with hydra.sweep.dir={shell_word(ledger.parent)}"
        )


def _note(folder: RunFolder, outcome: str) -> None:
    if LEDGER in os.environ:
        write_text(Path(os.environ[LEDGER]) / folder.path.name / outcome, "")
