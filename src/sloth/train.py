"""`python -m sloth.train OVERRIDES`"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from sloth.config.composing import make_settings, to_plain
from sloth.config.mistakes import check_flags, hydra_errors
from sloth.config.overrides import protect
from sloth.console import speak_as_a_command
from sloth.errors import user_errors
from sloth.files import conf_dir
from sloth.reports.runs.folder import RunFolder
from sloth.reports.summary import print_summary
from sloth.training.process import reuse_freed_memory
from sloth.training.run import Job
from sloth.training.sweep import finish_sweep, run_job
from sloth.training.worker import launch


def train(config: DictConfig) -> float | None:
    """One run, or one job of a sweep."""
    runtime = HydraConfig.get()
    plain = to_plain(config, runtime)
    if runtime.mode == RunMode.MULTIRUN:
        return run_job(plain, Path(runtime.sweep.dir), runtime.overrides.task)
    with user_errors():  # here too, or Hydra would add a line of its own
        settings = make_settings(plain)
        reuse_freed_memory()
        is_first = launch(Job(settings))
    if is_first:
        print_summary(RunFolder(settings.output_dir).path)
    return None


def main(arguments: Sequence[str]) -> None:
    arguments = ["trust_code=true" if word == "--trust-code" else word for word in arguments]
    is_sweep = bool({"-m", "--multirun", "hydra.mode=MULTIRUN"} & set(arguments))
    # Hydra's parser wants the overrides in one stretch, with no flag among them.
    in_order = sorted(
        arguments, key=lambda word: word.startswith("-") or not ("=" in word or word.startswith("~"))
    )
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra prints errors itself, in its own words
    with user_errors(), hydra_errors():
        check_flags(arguments)
        sys.argv[1:] = protect(in_order, is_sweep=is_sweep)
        hydra.main(str(conf_dir()), "config", version_base="1.3")(train)()
        finish_sweep()


if __name__ == "__main__":
    speak_as_a_command()
    main(sys.argv[1:])
