"""A sweep's jobs: a folder for each distinct model, and a ranked table at the end."""

import math
from pathlib import Path
from typing import Any

from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from sloth.analysis.ranking import ranked_table
from sloth.analysis.runs import find_runs
from sloth.config import make_settings
from sloth.console import notice, shell_word, stdout
from sloth.errors import SlothError
from sloth.settings import fingerprint
from sloth.training.folder import RunFolder
from sloth.training.job import Job, record_failed_start
from sloth.training.worker import launch


def run_job(config: dict[str, Any], sweep_dir: Path) -> float:
    """The overall dev score, for a sweeper to maximise; NaN if the job failed, so that the others go on."""
    config = config | {"output_dir": str(sweep_dir), "resume": not config["overwrite"]}
    config["wandb"] = config["wandb"] | {"group": config["wandb"]["group"] or sweep_dir.resolve().name}
    name = f"{config['dataset']['name']}-{config['model']['name']}-seed{config['seed']}"
    try:
        settings = make_settings(config)
    except SlothError as error:
        del config["recipes"]
        # Under the name that a second try finds again, however its sweep folder is spelt.
        folder = RunFolder(sweep_dir / f"{name}-{fingerprint(config | {'output_dir': None})}")
        record_failed_start(folder, config, error)
        return _failed(folder, error)

    # Named by what decides the result: equal jobs meet in one folder, and a grown grid reuses the old ones.
    folder = RunFolder(sweep_dir / f"{name}-{fingerprint(settings.recipe())}")
    try:
        launch(Job(settings.model_copy(update={"output_dir": str(folder.path)}), in_sweep=True))
    except SlothError as error:
        return _failed(folder, error)
    return folder.metrics.get("overall", math.nan)


def _failed(folder: RunFolder, error: SlothError) -> float:
    notice(f"error: {folder.path} failed: {error}")
    Summary.failures += 1
    return math.nan


class Summary(Callback):
    """Hydra calls this in the process that launched the sweep, wherever its jobs ran."""

    sweep_dir: Path | None = None
    failures = 0  # seen in this process; those of remote jobs show in their folders

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        Summary.sweep_dir, Summary.failures = Path(config.hydra.sweep.dir), 0


def finish_sweep(sweep_dir: Path) -> None:
    runs = find_runs([sweep_dir])
    stdout.print(ranked_table(runs))
    notice(f"Which differences hold? sloth compare {shell_word(sweep_dir)}")
    if unfinished := max(sum(run.status != "finished" for run in runs), min(Summary.failures, len(runs))):
        raise SlothError(
            f"{unfinished} of {len(runs)} jobs did not finish. The same command tries only those again."
        )
